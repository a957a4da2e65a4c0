//! The benchmark's operator on kube-runtime, tuned by hand: one thread, a generation predicate, label-selected stores
//! without `managedFields`, streaming lists where the server has them, and no write that would change nothing.

mod common;
mod drift;

use std::{
    hash::{DefaultHasher, Hasher},
    sync::Arc,
};

use futures::{
    FutureExt, Stream,
    future::{BoxFuture, Shared, join3},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use shared::{Census, Passes, Site, SiteStatus, children};

use self::{
    common::{Context, Kind, Result, count, log_errors, retry, workers},
    drift::Satisfies,
};

const HASH: &str = "bench.example.com/hash";

struct Children {
    contents: Store<ConfigMap>,
    deployments: Store<Deployment>,
    services: Store<Service>,
    synced: Shared<BoxFuture<'static, ()>>,
}

async fn serve(site: Arc<Site>, cx: Arc<Context<Children>>) -> Result<Action> {
    cx.passes.add();
    let Children { contents, deployments, services, synced } = &cx.stores;
    synced.clone().await;
    ensure(&cx, contents, &site, children::content(&site)).await?;
    let server = ensure(&cx, deployments, &site, children::deployment(&site)).await?;
    ensure(&cx, services, &site, children::service(&site)).await?;

    let ready_replicas = server.status.as_ref().and_then(|status| status.ready_replicas);
    let status = SiteStatus { observed_generation: site.metadata.generation, ready_replicas };
    if site.status.as_ref() != Some(&status) {
        cx.apply_status(&*site, status).await?;
    }
    Ok(Action::await_change())
}

/// The hash shows a change in what is desired, and the comparison one in what is live.
async fn ensure<K>(cx: &Context<Children>, store: &Store<K>, site: &Site, mut desired: K) -> Result<Arc<K>>
where
    K: Kind + Satisfies,
{
    let mut hasher = DefaultHasher::new();
    hasher.write(&serde_json::to_vec(&desired).map_err(kube::Error::SerdeError)?);
    let hash = format!("{:x}", hasher.finish());

    let current = store.get(&ObjectRef::from_obj(&desired)).filter(|live| {
        live.annotations().get(HASH) == Some(&hash)
            && desired.labels().iter().all(|(key, value)| live.labels().get(key) == Some(value))
            && live.satisfies(&desired)
    });
    if let Some(live) = current {
        return Ok(live);
    }
    desired.annotations_mut().insert(HASH.into(), hash);
    cx.apply(site, desired).await.map(Arc::new)
}

fn cached<K: Kind + Send + Sync>(
    client: &Client,
    selector: Option<&str>,
) -> (Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K>) {
    let mut config = watcher::Config { label_selector: selector.map(Into::into), ..Default::default() };
    if std::env::var_os("BENCH_STREAMING_LISTS").is_some() {
        config = config.streaming_lists();
    }
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), config).default_backoff();
    (store, events.modify(|object| object.meta_mut().managed_fields = None).reflect(writer))
}

fn controller<K: Kind + Send + Sync>(client: &Client) -> Controller<K> {
    let (store, events) = cached::<K>(client, None);
    let edits = events.applied_objects().predicate_filter(predicates::generation, Default::default());
    Controller::for_stream(edits, store).with_config(workers())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let (passes, client) = (Passes::reported(), Client::try_default().await?);
    if shared::takes_census() {
        let (pods, events) = cached::<Pod>(&client, None);
        tokio::spawn(log_errors(events));
        pods.wait_until_ready().await?;

        let censuses = controller::<Census>(&client);
        log_errors(censuses.run(count, retry, Arc::new(Context { client, passes, stores: pods }))).await;
    } else {
        let (contents, content_events) = cached::<ConfigMap>(&client, Some(children::SELECTOR));
        let (deployments, deployment_events) = cached::<Deployment>(&client, Some(children::SELECTOR));
        let (services, service_events) = cached::<Service>(&client, Some(children::SELECTOR));
        let (a, b, c) = (contents.clone(), deployments.clone(), services.clone());
        let synced = async move { _ = join3(a.wait_until_ready(), b.wait_until_ready(), c.wait_until_ready()).await };
        let stores = Children { contents, deployments, services, synced: synced.boxed().shared() };

        let sites = controller::<Site>(&client)
            .owns_stream(content_events.touched_objects())
            .owns_stream(deployment_events.touched_objects())
            .owns_stream(service_events.touched_objects());
        log_errors(sites.run(serve, retry, Arc::new(Context { client, passes, stores }))).await;
    }
    Ok(())
}
