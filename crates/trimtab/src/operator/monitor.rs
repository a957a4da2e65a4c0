//! A running operator, seen from outside.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::sync::watch;

use super::{assemble::Assembly, health::Check};

/// How soon [`Monitor::settled`] compares with the server again after finding the caches behind it.
const RECHECK: Duration = Duration::from_millis(20);
/// How long a scrape waits for the engine before it repeats the figures of the last one.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(1);

/// What an operator's probes and metrics say, for a program that embeds it and for tests.
#[derive(Clone)]
pub struct Monitor {
    pub(super) running: watch::Receiver<Option<Arc<Assembly>>>,
}

impl Monitor {
    /// Whether the operator can see: every declared watch has started, has synced and was verified within the last
    /// minute. If not, the error has a line for each that names the kind and the cause. It answers from memory.
    ///
    /// The user's checks count too, and so do [liveness](Self::liveness) and access to the Lease. A standby is ready.
    /// A [`Source`](crate::Source) counts if it fails as a whole, and never for single keys.
    pub fn readiness(&self) -> Result<(), String> {
        let assembly = self.assembly().ok_or("the operator is not running")?;
        let watches = assembly
            .shared
            .watches
            .all()
            .into_iter()
            .filter_map(|watch| Some(format!("{watch}: {}", watch.problem()?)));
        let lease = assembly.elector.iter().filter_map(|elector| Some(format!("{elector}: {}", elector.problem()?)));
        let sources = assembly.sources.problems(assembly.elector.is_some());
        let checks = assembly.readiness_checks.iter().filter_map(Check::problem);
        #[cfg(feature = "webhooks")]
        let checks = checks.chain(assembly.webhooks.as_ref().and_then(|server| server.problem()));
        verdict(watches.chain(sources).chain(lease).chain(checks).chain(self.liveness().err()))
    }

    /// Fails if a restart would help: an internal task is wedged, or one of the user's liveness checks fails. Trouble
    /// with the API server never counts. A task that dies ends [`run`](crate::Operator::run) with an error.
    pub fn liveness(&self) -> Result<(), String> {
        let Some(assembly) = self.assembly() else {
            // The sender goes when `run` ends. Until it begins, there is nothing to restart.
            return self.running.has_changed().map(drop).map_err(|_| "the operator has stopped".into());
        };
        let checks = assembly.liveness_checks.iter().filter_map(Check::problem);
        verdict(assembly.pulses.problems().into_iter().chain(checks))
    }

    /// Whether this replica may write just now. Without leader election, a running operator always may. A
    /// sharded one may while it is one of the group.
    pub fn is_leader(&self) -> bool {
        self.assembly().is_some_and(|assembly| assembly.elector.as_ref().is_none_or(|elector| elector.is_leader()))
    }

    /// Every metric, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        self.assembly().map(|assembly| assembly.shared.metrics.encode(|| assembly.sample())).unwrap_or_default()
    }

    /// Waits until the operator has caught up: its caches equal the server, and no pass is running or in line. Passes
    /// that wait for a time do not count.
    ///
    /// This lists every watched kind, so it is for tests and tools. It never returns if the operator has stopped,
    /// or while it stands by with passes in line or has no shard. It says nothing of other replicas' shards.
    pub async fn settled(&self) {
        let assembly = self.started().await;
        let shared = &*assembly.shared;
        loop {
            let passes = shared.until(|| shared.engine().passes_if_idle()).await;
            // The watches follow a change of namespaces a moment later.
            let follows = shared.extent() == *assembly.extent.borrow();
            let watchers = shared.watches.all();
            let held = assembly.elector.as_ref().and_then(|elector| elector.shards_held());
            let serves_its_shards = held != Some(0) && held == shared.engine().shards_accepted();
            let level = follows
                && serves_its_shards
                && self.readiness().is_ok()
                && join_all(watchers.iter().map(|watch| watch.is_level(shared))).await.into_iter().all(|is| is);
            if level && shared.engine().passes_if_idle() == Some(passes) {
                return;
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    /// Each primary whose last pass did not end ready, and why.
    pub fn unready_primaries(&self) -> Vec<(String, crate::Error)> {
        let Some(assembly) = self.assembly() else { return Vec::new() };
        let engine = assembly.shared.engine();
        let unready = engine.memories().filter_map(|(controller, key, memory)| {
            Some((format!("{} {key}", assembly.plans[controller].primary.kind), *memory.unready.clone()?))
        });
        unready.collect()
    }

    pub(super) async fn started(&self) -> Arc<Assembly> {
        let started = self.running.clone().wait_for(Option::is_some).await.ok().and_then(|running| running.clone());
        match started {
            Some(assembly) => assembly,
            None => std::future::pending().await,
        }
    }

    pub(super) fn assembly(&self) -> Option<Arc<Assembly>> {
        self.running.borrow().clone()
    }
}

#[cfg(feature = "testing")]
impl Monitor {
    /// Waits until no pass is running or in line, however far behind the caches are.
    pub(crate) async fn idle(&self) {
        let shared = &self.started().await.shared;
        shared.until(|| shared.engine().passes_if_idle()).await;
    }

    /// Whether there is a primary that the operator's selectors take in.
    pub(crate) fn serves_any(&self) -> bool {
        let is_left_out = |last: &crate::explain::Summary| last.outcome == crate::explain::Outcome::Skipped;
        let Some(assembly) = self.assembly() else { return false };
        assembly.shared.engine().memories().any(|(.., memory)| !memory.last.as_ref().is_some_and(is_left_out))
    }

    /// Wakes the primaries that are `wanted`, by how their last pass fell short of ready. Returns how many they are.
    pub(crate) fn run_again(&self, wanted: impl Fn(Option<crate::Meaning>) -> bool) -> usize {
        let Some(assembly) = self.assembly() else { return 0 };
        let mut engine = assembly.shared.engine();
        let chosen = engine.memories().filter(|(.., memory)| wanted(memory.unready.as_ref().map(|why| why.meaning)));
        let chosen: Vec<_> = chosen.map(|(controller, key, _)| (controller, key.clone())).collect();
        for (controller, key) in &chosen {
            let itself = crate::kind::Address { kind: assembly.plans[*controller].primary.id, key: key.clone() };
            engine.wake(*controller, key, itself);
        }
        assembly.shared.work.notify_one();
        chosen.len()
    }
}

impl Assembly {
    /// Sets the metrics that are measured on demand.
    fn sample(&self) {
        let shared = &self.shared;
        shared.metrics.requests.in_flight.set(shared.api.in_flight() as i64);
        self.elector.iter().for_each(|elector| elector.sample());
        let watchers = shared.watches.all();
        for watcher in &watchers {
            watcher.metrics.ready.set(watcher.trouble().is_none().into());
            watcher.metrics.staleness.set(watcher.staleness().as_secs_f64());
        }
        self.sources.sample();
        let Some(mut engine) = shared.engine_within(SCRAPE_PATIENCE) else { return };
        for (controller, plan) in self.plans.iter().enumerate() {
            plan.metrics.sample(&engine.load(controller));
        }
        let mut counted = BTreeSet::new();
        for watcher in &watchers {
            // The bodies of a kind are kept together, and count with its first watch.
            let bodies = engine.cache_mut().bodies(watcher.kind_id).filter(|_| counted.insert(watcher.kind_id));
            let bodies = bodies.map_or(0, |bodies| bodies.bytes());
            let objects = engine.cache().store(watcher.id).objects(None);
            let (count, bytes) = objects.fold((0, bodies), |(count, bytes), object| (count + 1, bytes + object.size()));
            watcher.metrics.objects.set(count);
            watcher.metrics.bytes.set(bytes as i64);
        }
    }
}

fn verdict(problems: impl Iterator<Item = String>) -> Result<(), String> {
    let problems: Vec<_> = problems.collect();
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.readiness()).finish()
    }
}
