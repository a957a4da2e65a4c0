//! The test kit: each check passes a sound operator, and catches one that has the fault it looks for.

mod checks;
mod settling;

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Controller, Operator, Reconciler, testing::Harness};

use crate::support::{CLUSTER, Widget};

fn harness(controller: impl Fn() -> Controller<Widget> + Send + Sync + 'static) -> Harness {
    Harness::new(move || Operator::new("test").controller(controller())).on(&CLUSTER)
}

/// For a reconciler that owns ConfigMaps.
fn owning(reconcile: impl Reconciler<Widget> + Clone) -> Harness {
    harness(move || Controller::new("test", reconcile.clone()).owns::<ConfigMap>())
}
