//! The benchmark's operator on trimtab, with default settings.

use std::process::ExitCode;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
};
use shared::{Census, CensusStatus, Passes, Site, children};
use trimtab::{Context, Controller, Done, Filter, Operator, Reconciler, Result};

struct Sites(Passes);

impl Reconciler<Site> for Sites {
    async fn reconcile(&self, site: &Site, cx: &Context<Site>) -> Result<Done> {
        self.0.add();
        cx.apply(children::content(site)).await?;
        let server = cx.apply(children::deployment(site)).await?;
        cx.apply(children::service(site)).await?;

        let ready = server.select(|d| d.status.as_ref()?.ready_replicas);
        cx.status(|status| status.ready_replicas = ready);
        Ok(Done::new())
    }
}

struct Censuses(Passes);

impl Reconciler<Census> for Censuses {
    async fn reconcile(&self, census: &Census, cx: &Context<Census>) -> Result<Done> {
        self.0.add();
        let filter = match &census.spec.namespace {
            Some(namespace) => Filter::new().namespace(namespace),
            None => Filter::new().all_namespaces(),
        };
        let counted = CensusStatus::of(&cx.list::<Pod>(filter).await?);
        cx.status(|status| (status.pods, status.containers) = (counted.pods, counted.containers));
        Ok(Done::new())
    }
}

fn main() -> ExitCode {
    let (operator, passes) = (Operator::new("bench"), Passes::reported());
    if shared::takes_census() {
        operator.controller(Controller::new("censuses", Censuses(passes)).reads::<Pod>()).main()
    } else {
        let sites = Controller::new("sites", Sites(passes)).owns::<ConfigMap>().owns::<Deployment>().owns::<Service>();
        operator.controller(sites).main()
    }
}
