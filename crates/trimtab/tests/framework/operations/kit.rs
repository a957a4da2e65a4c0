//! What these tests share.

use std::time::Duration;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Event},
    rbac::v1::{Role, RoleBinding},
};
use kube::{CustomResourceExt, ResourceExt, api::ListParams};
use serde_json::{from_value, json};
use trimtab::{Context, Controller, Done, Operator};
use trimtab_cluster::Cluster;

use crate::support::{Notes, Rig, Running, Widget, config_map, eventually};

/// Longer than any test.
pub(super) const NEVER: Duration = Duration::from_secs(3600);

/// Copies each Widget's value to a ConfigMap, and notes `name=value` for each pass.
pub(super) fn mirror(passes: &Notes) -> Controller<Widget> {
    let passes = passes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(format!("{}={}", widget.name_any(), widget.spec.value));
        cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
        Ok(Done::new())
    };
    Controller::new("mirror", reconcile).owns::<ConfigMap>()
}

pub(super) fn operator<K>(controller: Controller<K>) -> Operator {
    Operator::new("test").controller(controller)
}

/// For faults that would disturb other tests.
pub(super) async fn own_cluster() -> Cluster {
    tokio::task::spawn_blocking(|| Cluster::builder().crd(Widget::crd()).start().unwrap()).await.unwrap()
}

impl Running {
    /// The sum of the series whose name and labels begin with `prefix`, of which there must be one.
    pub(super) fn sum_of(&self, prefix: &str) -> f64 {
        let text = self.monitor.metrics();
        let series = text.lines().filter(|line| line.starts_with(prefix));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {prefix} in {text}"))
    }

    pub(super) async fn until_sum_of(&self, prefix: &str, wanted: f64) {
        eventually(async || self.monitor.readiness()).await;
        eventually(async || Some(self.sum_of(prefix)).filter(|sum| *sum != wanted).map_or(Ok(()), Err)).await;
    }
}

pub(super) async fn until_reconciled(rig: &Rig, name: &str) {
    rig.until(name, |widget: &Widget| widget.reason() == Some("Reconciled")).await;
}

/// Lets `user` do anything with one resource, through a Role and a RoleBinding that bear the resource's name.
pub(super) async fn grant(rig: &Rig, user: &str, resource: &str) {
    let (metadata, rule) =
        (json!({"name": resource}), json!({"apiGroups": ["*"], "resources": [resource], "verbs": ["*"]}));
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": resource},
        "subjects": [{"kind": "User", "name": user}],
    });
    rig.create::<Role>(from_value(json!({"metadata": metadata, "rules": [rule]})).unwrap()).await;
    rig.create::<RoleBinding>(from_value(binding).unwrap()).await;
}

pub(super) async fn events(rig: &Rig) -> Vec<Event> {
    rig.api::<Event>().list(&ListParams::default()).await.unwrap().items
}
