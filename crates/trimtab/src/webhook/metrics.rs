//! The webhooks' series, under controller-runtime's names.

use std::time::Instant;

use http::StatusCode;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::metrics::{Labels, family, labels};

const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub(super) struct WebhookMetrics {
    requests: Family<Labels, Counter>,
    in_flight: Family<Labels, Gauge>,
    latency: Family<Labels, Histogram>,
    pub(super) panics: Counter,
}

/// Counts a request as in flight until it is dropped.
pub(super) struct Stopwatch(Gauge, Histogram, Instant);

impl WebhookMetrics {
    pub(super) fn new(registry: &mut Registry, paths: impl Iterator<Item = String>) -> Self {
        let metrics = Self {
            requests: family(registry, "controller_runtime_webhook_requests", "Webhook requests, by status code"),
            in_flight: family(
                registry,
                "controller_runtime_webhook_requests_in_flight",
                "Webhook requests in progress",
            ),
            latency: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            panics: Counter::default(),
        };
        registry.register("controller_runtime_webhook_latency_seconds", "Time to answer", metrics.latency.clone());
        registry.register("controller_runtime_webhook_panics", "Panics in webhooks", metrics.panics.clone());
        for path in paths {
            metrics.requests(&path, StatusCode::OK);
            metrics.series(&path);
        }
        metrics
    }

    pub(super) fn requests(&self, path: &str, code: StatusCode) -> Counter {
        self.requests.get_or_create_owned(&labels(&[("code", code.as_str()), ("webhook", path)]))
    }

    pub(super) fn time(&self, path: &str) -> Stopwatch {
        let (in_flight, latency) = self.series(path);
        in_flight.inc();
        Stopwatch(in_flight, latency, Instant::now())
    }

    fn series(&self, path: &str) -> (Gauge, Histogram) {
        let labels = labels(&[("webhook", path)]);
        (self.in_flight.get_or_create_owned(&labels), self.latency.get_or_create_owned(&labels))
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.0.dec();
        self.1.observe(self.2.elapsed().as_secs_f64());
    }
}
