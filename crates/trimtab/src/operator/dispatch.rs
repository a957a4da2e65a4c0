//! Starting the passes that the engine asks for, whenever this replica has the right to.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::FusedFuture};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::assemble::Assembly;
use crate::{elector::Fence, pass::Pass};

/// A standby is waiting for the Lease meanwhile.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

impl Assembly {
    /// Works in each of this replica's terms, until `stop`.
    pub(super) async fn dispatch(&self, stop: &CancellationToken) {
        let Some(elector) = &self.elector else { return self.work(&Fence::ALWAYS_OPEN, stop).await };
        self.shared.engine().stand_by(true);
        while let Some(fence) = stop.run_until_cancelled(elector.term()).await {
            self.take_over().await;
            self.shared.engine().stand_by(false);
            if fence.guard(self.work(&fence, stop)).await.is_none() {
                self.shared.engine().stand_by(true);
                tracing::warn!("lost the {elector}: passes are cancelled, and this replica stands by");
            }
        }
    }

    /// The last owner's writes may not have come down the watches yet. No pass starts meanwhile, as this task starts them.
    async fn take_over(&self) {
        let has_work = self.shared.engine().accept_shards();
        if let Some(elector) = self.elector.as_ref().filter(|_| has_work) {
            elector.catch_up(&self.shared).await;
        }
    }

    /// New shards begin a new term for the sources too, while the passes go on.
    async fn work(&self, fence: &Fence, stop: &CancellationToken) {
        let mut passes = pin!(self.run_passes(fence, stop).fuse());
        loop {
            let gain = self.shared.until(|| self.shared.engine().has_new_shards().then_some(()));
            let until_gain = async {
                tokio::select! {
                    () = &mut passes => {}
                    () = gain, if self.elector.is_some() && !stop.is_cancelled() => {}
                }
            };
            self.sources.poll_during(fence, until_gain).await;
            if passes.is_terminated() {
                return;
            }
            if !stop.is_cancelled() {
                self.take_over().await;
            }
        }
    }

    /// Runs passes until `stop`, and then lets those in progress end. Dropping the future cancels them.
    async fn run_passes(&self, fence: &Fence, stop: &CancellationToken) {
        let (shared, mut passes) = (&self.shared, JoinSet::new());
        while !stop.is_cancelled() {
            while let Some(start) = shared.next_pass() {
                let plan = self.plans[start.controller].clone();
                let own =
                    self.elector.as_ref().map_or_else(|| fence.clone(), |it| it.fence_for(&start.object.key, fence));
                let (pass, term) = (Arc::new(Pass::new(shared.clone(), plan, start, own.clone())), fence.clone());
                // After a long stall a pass may wake before this task does, and it may write with a client of its own.
                let run = async move { term.guard(own.guard(pin!(pass.run()))).await };
                // Boxed, because a task is aligned, and glibc cannot use the room of one large task for the next.
                passes.spawn(Box::pin(run));
            }
            let timer = shared.engine().next_timer();
            tokio::select! {
                () = stop.cancelled() => {}
                () = shared.work.notified() => {}
                Some(_) = passes.join_next() => {}
                () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
            }
            while passes.try_join_next().is_some() {}
        }
        let limit = self.shutdown_timeout;
        if timeout(limit, async { while passes.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!("cancelling {} passes that did not end within {limit:?}", passes.len());
            passes.abort_all();
        }
        _ = timeout(FLUSH_LIMIT, shared.events.flushed()).await;
    }
}
