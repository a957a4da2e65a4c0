//! The series of each source outside Kubernetes.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, Metrics, Seconds, family, labels};

pub(super) struct SourceFamilies {
    polls: Family<Labels, Counter>,
    keys: Family<Labels, Gauge>,
    failing: Family<Labels, Gauge>,
    lag: Family<Labels, Seconds>,
}

pub(crate) struct SourceMetrics {
    pub(crate) successes: Counter,
    pub(crate) errors: Counter,
    pub(crate) keys: Gauge,
    pub(crate) failing: Gauge,
    pub(crate) lag: Seconds,
}

impl SourceFamilies {
    pub(super) fn new(r: &mut Registry) -> Self {
        Self {
            polls: family(r, "trimtab_source_polls", "Polls and streams that have ended, by result"),
            keys: family(r, "trimtab_source_keys", "Keys that some primary depends on"),
            failing: family(r, "trimtab_source_failing", "Polls whose last attempt failed"),
            lag: family(r, "trimtab_source_lag_seconds", "How long the most overdue poll has waited for its turn"),
        }
    }
}

impl Metrics {
    pub(crate) fn source(&self, name: &str) -> SourceMetrics {
        let (all, source) = (&self.sources, labels(&[("source", name)]));
        let polls = |result| all.polls.get_or_create_owned(&labels(&[("source", name), ("result", result)]));
        SourceMetrics {
            successes: polls("success"),
            errors: polls("error"),
            keys: all.keys.get_or_create_owned(&source),
            failing: all.failing.get_or_create_owned(&source),
            lag: all.lag.get_or_create_owned(&source),
        }
    }
}
