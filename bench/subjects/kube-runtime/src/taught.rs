//! The benchmark's operator as kube-runtime's documentation teaches: `owns`, and server-side apply on every pass.

mod common;

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use kube::{
    Api, Client,
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use shared::{Census, Passes, Site, SiteStatus, children};

use self::common::{Context, Result, count, log_errors, retry, workers};

async fn serve(site: Arc<Site>, cx: Arc<Context<()>>) -> Result<Action> {
    cx.passes.add();
    cx.apply(&site, children::content(&site)).await?;
    let server = cx.apply(&site, children::deployment(&site)).await?;
    cx.apply(&site, children::service(&site)).await?;

    let ready_replicas = server.status.and_then(|status| status.ready_replicas);
    cx.apply_status(&*site, SiteStatus { observed_generation: site.metadata.generation, ready_replicas }).await?;
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (passes, client) = (Passes::reported(), Client::try_default().await?);
    let everything = watcher::Config::default;
    if shared::takes_census() {
        let (pods, writer) = reflector::store();
        let events = watcher(Api::<Pod>::all(client.clone()), everything()).default_backoff().reflect(writer);
        tokio::spawn(log_errors(events));
        pods.wait_until_ready().await?;

        let censuses = Controller::new(Api::<Census>::all(client.clone()), everything()).with_config(workers());
        log_errors(censuses.run(count, retry, Arc::new(Context { client, passes, stores: pods }))).await;
    } else {
        let sites = Controller::new(Api::<Site>::all(client.clone()), everything())
            .owns(Api::<ConfigMap>::all(client.clone()), everything())
            .owns(Api::<Deployment>::all(client.clone()), everything())
            .owns(Api::<Service>::all(client.clone()), everything())
            .with_config(workers());
        log_errors(sites.run(serve, retry, Arc::new(Context { client, passes, stores: () }))).await;
    }
    Ok(())
}
