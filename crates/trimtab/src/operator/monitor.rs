//! A running operator, seen from outside.

use std::{fmt, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::sync::watch;

use super::assemble::Assembly;
use crate::shared::Shared;

/// How soon [`Monitor::settled`] compares with the server again after finding the caches behind it.
const RECHECK: Duration = Duration::from_millis(20);

/// What an operator's probes and metrics say, for a program that embeds it and for tests.
#[derive(Clone)]
pub struct Monitor {
    pub(super) running: watch::Receiver<Option<Arc<Assembly>>>,
}

impl Monitor {
    /// Whether the operator can see: every declared watch has started, has synced and was verified within the last
    /// minute. If not, the error has a line for each that names the kind and the cause. It answers from memory.
    pub fn readiness(&self) -> Result<(), String> {
        let shared = self.shared().ok_or("the operator is not running")?;
        let problems = shared.watchers.iter().filter_map(|watch| Some(format!("{watch}: {}", watch.problem(&shared)?)));
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(()) } else { Err(problems.join("\n")) }
    }

    /// Every metric, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.shared().map(|shared| shared.metrics.encode()).unwrap_or_default()
    }

    /// Waits until the operator has caught up: its caches equal the server, and no pass is running or in line. Passes
    /// that wait for a time do not count.
    ///
    /// This lists every watched kind, so it is for tests and tools. It never returns if the operator has stopped.
    pub async fn settled(&self) {
        let assembly = self.started().await;
        let shared = &*assembly.shared;
        loop {
            let passes = shared.until(|| shared.engine().passes_if_idle()).await;
            let level = self.readiness().is_ok()
                && join_all(shared.watchers.iter().map(|watch| watch.is_level(shared))).await.into_iter().all(|is| is);
            if level && shared.engine().passes_if_idle() == Some(passes) {
                return;
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    /// Each primary whose last pass did not end ready, and why.
    pub fn unready_primaries(&self) -> Vec<(String, crate::Error)> {
        let Some(assembly) = self.running.borrow().clone() else { return Vec::new() };
        let engine = assembly.shared.engine();
        let unready = engine.memories().filter_map(|(controller, key, memory)| {
            Some((format!("{} {key}", assembly.plans[controller].primary.kind), *memory.unready.clone()?))
        });
        unready.collect()
    }

    async fn started(&self) -> Arc<Assembly> {
        let started = self.running.clone().wait_for(Option::is_some).await.ok().and_then(|running| running.clone());
        match started {
            Some(assembly) => assembly,
            None => std::future::pending().await,
        }
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        self.running.borrow().as_ref().map(|assembly| assembly.shared.clone())
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.readiness()).finish()
    }
}
