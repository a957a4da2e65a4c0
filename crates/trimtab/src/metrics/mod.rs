//! Prometheus metrics: controller-runtime's under its names, so that existing dashboards work, and our own under
//! `trimtab_`. Every series whose labels are known at the start exists from then on, at zero.

mod controller;
mod process;
mod source;

use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeMetric, prometheus_text},
    metrics::{TypedMetric, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use self::controller::ControllerFamilies;
pub(crate) use self::controller::{ControllerMetrics, PassResult};
pub(crate) use self::source::SourceMetrics;
use crate::kind::Kind;

pub(crate) type Labels = Vec<(&'static str, String)>;
type Seconds = Gauge<f64, AtomicU64>;

pub(crate) struct Metrics {
    registry: Registry,
    controllers: ControllerFamilies,
    watches: WatchFamilies,
    sources: source::SourceFamilies,
    leading: Family<Labels, Gauge>,
    slow_renewals: Family<Labels, Counter>,
    shards: ShardFamilies,
    pub(crate) requests: RequestMetrics,
    pub(crate) events_dropped: Counter,
    /// Keeps two scrapes from storing their samples out of order, which would make a counter fall.
    scraping: Mutex<()>,
}

struct WatchFamilies {
    objects: Family<Labels, Gauge>,
    bytes: Family<Labels, Gauge>,
    staleness: Family<Labels, Seconds>,
    ready: Family<Labels, Gauge>,
    lists: Family<Labels, Counter>,
}

pub(crate) struct WatchMetrics {
    pub(crate) objects: Gauge,
    pub(crate) bytes: Gauge,
    pub(crate) staleness: Seconds,
    pub(crate) ready: Gauge,
    pub(crate) lists: Counter,
}

pub(crate) struct LeaseMetrics {
    pub(crate) leading: Gauge,
    pub(crate) slow_renewals: Counter,
}

struct ShardFamilies {
    held: Family<Labels, Gauge>,
    gained: Family<Labels, Counter>,
    replicas: Family<Labels, Gauge>,
}

pub(crate) struct ShardMetrics {
    pub(crate) held: Gauge,
    pub(crate) gained: Counter,
    pub(crate) replicas: Gauge,
}

#[derive(Clone, Default)]
pub(crate) struct RequestMetrics {
    host: String,
    answers: Family<Labels, Counter>,
    pub(crate) in_flight: Gauge,
}

impl Metrics {
    /// `host` is the API server's, if it is known.
    pub(crate) fn new(host: String) -> Self {
        let mut registry = Registry::default();
        let r = &mut registry;
        r.register_collector(Box::new(process::Process));
        let requests = RequestMetrics {
            host,
            answers: family(r, "rest_client_requests", "Requests to the API server, by status code"),
            in_flight: Gauge::default(),
        };
        r.register("trimtab_requests_in_flight", "Requests that count against the limit", requests.in_flight.clone());
        requests.series(&http::Method::GET, Some(200));
        let events_dropped = Counter::default();
        r.register("trimtab_events_dropped", "Events over the limit, or not stored", events_dropped.clone());
        Self {
            controllers: ControllerFamilies::new(r),
            sources: source::SourceFamilies::new(r),
            watches: WatchFamilies {
                objects: family(r, "trimtab_cache_objects", "Objects in the cache"),
                bytes: family(r, "trimtab_cache_bytes", "Size of the JSON in the cache"),
                staleness: family(r, "trimtab_watch_staleness_seconds", "Time since the watch was last verified"),
                ready: family(r, "trimtab_watch_ready", "Whether the watch passes the readiness probe"),
                lists: family(r, "trimtab_watch_lists", "Complete lists, the first included"),
            },
            leading: family(r, "leader_election_master_status", "Whether this replica holds the Lease"),
            slow_renewals: family(r, "leader_election_slowpath", "Renewals that had to read the Lease again"),
            shards: ShardFamilies {
                held: family(r, "trimtab_shards_held", "Shards in which this replica may write, of 256"),
                gained: family(r, "trimtab_shards_gained", "Shards that have come to this replica"),
                replicas: family(r, "trimtab_shard_replicas", "Replicas that share the work"),
            },
            requests,
            events_dropped,
            registry,
            scraping: Mutex::new(()),
        }
    }

    #[cfg(feature = "webhooks")]
    pub(crate) fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    pub(crate) fn controller(&self, name: &str) -> ControllerMetrics {
        self.controllers.series(name)
    }

    pub(crate) fn watch(&self, kind: &Kind, namespace: Option<&str>) -> WatchMetrics {
        let labels = watch_labels(kind, namespace);
        WatchMetrics {
            objects: self.watches.objects.get_or_create_owned(&labels),
            bytes: self.watches.bytes.get_or_create_owned(&labels),
            staleness: self.watches.staleness.get_or_create_owned(&labels),
            ready: self.watches.ready.get_or_create_owned(&labels),
            lists: self.watches.lists.get_or_create_owned(&labels),
        }
    }

    pub(crate) fn forget_watch(&self, kind: &Kind, namespace: Option<&str>) {
        let (labels, WatchFamilies { objects, bytes, staleness, ready, lists }) =
            (watch_labels(kind, namespace), &self.watches);
        _ = [
            objects.remove(&labels),
            bytes.remove(&labels),
            staleness.remove(&labels),
            ready.remove(&labels),
            lists.remove(&labels),
        ];
    }

    pub(crate) fn lease(&self, name: &str) -> LeaseMetrics {
        let labels = labels(&[("name", name)]);
        LeaseMetrics {
            leading: self.leading.get_or_create_owned(&labels),
            slow_renewals: self.slow_renewals.get_or_create_owned(&labels),
        }
    }

    pub(crate) fn shards(&self, lease: &str) -> ShardMetrics {
        let labels = labels(&[("name", lease)]);
        ShardMetrics {
            held: self.shards.held.get_or_create_owned(&labels),
            gained: self.shards.gained.get_or_create_owned(&labels),
            replicas: self.shards.replicas.get_or_create_owned(&labels),
        }
    }

    /// Every series in Prometheus' text format, once `sample` has set those that are measured on demand.
    pub(crate) fn encode(&self, sample: impl FnOnce()) -> String {
        let (_scraping, mut text) = (self.scraping.lock(), String::new());
        sample();
        // Writing to a string cannot fail.
        _ = prometheus_text::encode(&mut text, &self.registry);
        text
    }
}

impl RequestMetrics {
    /// The same series for another cluster, which is known only by its name.
    pub(crate) fn to(&self, cluster: &str) -> Self {
        Self { host: cluster.into(), ..self.clone() }
    }

    /// `code` is `None` if no answer came.
    pub(crate) fn count(&self, method: &http::Method, code: Option<u16>) {
        self.series(method, code).inc();
    }

    fn series(&self, method: &http::Method, code: Option<u16>) -> Counter {
        let code = code.map_or("<error>".into(), |code| code.to_string());
        self.answers.get_or_create_owned(&labels(&[("code", &code), ("host", &self.host), ("method", method.as_str())]))
    }
}

fn watch_labels(kind: &Kind, namespace: Option<&str>) -> Labels {
    // Prometheus sets `namespace` itself, to that of the operator's Pod.
    let mut all = labels(&[
        ("kind", &kind.resource.kind),
        ("api_version", &kind.resource.api_version),
        ("watched_namespace", namespace.unwrap_or_default()),
    ]);
    all.extend(Some(kind.coverage.to_string()).filter(|text| !text.is_empty()).map(|text| ("coverage", text)));
    all
}

pub(crate) fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

/// A counter's name gains `_total` when it is encoded.
pub(crate) fn family<M>(registry: &mut Registry, name: &str, help: &str) -> Family<Labels, M>
where
    M: EncodeMetric + TypedMetric + Default + std::fmt::Debug + Send + Sync + 'static,
{
    let family = Family::<Labels, M>::default();
    registry.register(name, help, family.clone());
    family
}
