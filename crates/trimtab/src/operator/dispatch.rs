//! Starting the passes that the engine asks for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;

use super::assemble::Assembly;
use crate::pass::Pass;

/// Under the 30 s that Kubernetes gives a Pod to stop.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);

/// Runs passes until `stop`, and then lets those in progress end.
pub(super) async fn dispatch(Assembly { shared, plans }: &Assembly, stop: impl Future<Output = ()>) {
    let mut passes = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        let next = || shared.engine().poll_pass(Instant::now());
        while let Some(start) = next() {
            let plan = plans[start.controller].clone();
            passes.spawn(Arc::new(Pass::new(shared.clone(), plan, start)).run());
        }
        let timer = shared.engine().next_timer();
        tokio::select! {
            biased;
            () = &mut stop => break,
            () = shared.work.notified() => {}
            Some(_) = passes.join_next() => {}
            () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
        }
        while passes.try_join_next().is_some() {}
    }
    let drained = tokio::time::timeout(DRAIN_LIMIT, async { while passes.join_next().await.is_some() {} }).await;
    if drained.is_err() {
        tracing::warn!("cancelling {} passes that did not end within {DRAIN_LIMIT:?}", passes.len());
    }
}
