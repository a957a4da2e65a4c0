//! Steps of a kind that the cluster may lack.

use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::{Context, Controller, Done, Watch, workflow::Workflow};
use trimtab_cluster::install_crd;

use super::{ready, summary};
use crate::support::{Notes, Rig, Widget};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "workflows.trimtab.rs", version = "v1", kind = "Route", namespaced)]
struct RouteSpec {
    host: String,
}

#[tokio::test]
async fn a_step_is_inactive_while_the_cluster_lacks_its_kind_and_runs_once_that_is_installed() {
    let (rig, reports) = (Rig::new().await, Notes::default());
    let noted = reports.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        let (served, found) = (cx.is_served::<Route>().await?, cx.get::<Route>("a").await?.is_some());
        let route = async |name: &'static str| cx.apply(Route::new(name, RouteSpec { host: name.into() })).await;
        let mut flow = Workflow::new(cx);
        flow.step("route").active(served).does(async move |()| route("a").await);
        let unwanted = flow.step("unwanted").wanted(false).does(async |()| Ok(()));
        flow.step("below").after(&unwanted).active(served).does(async move |()| route("below").await);
        let report = flow.run().await;
        noted.push(format!("{} found:{found}", summary(&report)));
        report.result().map(|()| Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(Controller::new("routes", reconcile).watch(Watch::<Route>::new().owned().optional())).await;
    assert_eq!(reports.take(), ["route:Inactive unwanted:Removed below:Inactive found:false"]);
    assert_eq!(ready(&rig).await, "Reconciled");

    install_crd(&rig.client, &Route::crd()).await.unwrap();
    rig.until::<Route>("a", |_| true).await;
    assert!(rig.get::<Route>("below").await.is_none());
}
