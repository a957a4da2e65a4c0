//! Prometheus metrics, under controller-runtime's names so that existing dashboards work.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// How a pass counts in `controller_runtime_reconcile_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassResult {
    Success,
    Error,
    Requeue,
    RequeueAfter,
}

const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];

pub(crate) struct Metrics {
    registry: Registry,
    passes: Family<[(&'static str, String); 2], Counter>,
}

/// One controller's series, which exist at zero from the start.
pub(crate) struct ControllerMetrics {
    passes: [Counter; RESULTS.len()],
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (mut registry, passes) = (Registry::default(), Family::default());
        registry.register("controller_runtime_reconcile", "Passes of each controller, by result", passes.clone());
        Self { registry, passes }
    }

    pub(crate) fn controller(&self, name: &str) -> ControllerMetrics {
        let series = |result: &str| [("controller", name.to_owned()), ("result", result.to_owned())];
        ControllerMetrics { passes: RESULTS.map(|result| self.passes.get_or_create(&series(result)).clone()) }
    }

    /// Every series, in the OpenMetrics text format.
    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

impl ControllerMetrics {
    pub(crate) fn count_pass(&self, result: PassResult) {
        self.passes[result as usize].inc();
    }
}
