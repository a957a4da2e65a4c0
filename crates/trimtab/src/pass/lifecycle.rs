//! A pass from start to end: finalizer, reconciler or cleanup, pruning, status.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use tracing::Instrument;

use super::{Cleanup, Pass, Verdict, status::Draft};
use crate::{
    Error, Event, Meaning, Result,
    controller::Erased,
    error::{WITHHELD, text_of},
    format,
    interest::Lens,
    json::items,
    object::{Object, View},
    queue::Cause,
};

impl Pass {
    pub(crate) async fn run(self: Arc<Self>) {
        let span = tracing::info_span!(
            "pass",
            controller = &*self.plan.name,
            kind = %self.plan.primary.kind,
            object = %self.address.key,
            uid = &*self.primary().uid,
            woken_by = %self.describe_cause(),
        );
        let waited = self.shared.engine().waited(self.id);
        let _stopwatch = self.plan.metrics.time_pass(waited);
        async {
            // Boxed, or this future and each that wraps it would be as large as all that a pass can do.
            let work = if self.farewell { self.bid_farewell().boxed() } else { self.work().boxed() };
            let mut verdict = self.contained(work).await.unwrap_or_else(Verdict::Stopped);
            if let Some(unready) = verdict.unready_mut() {
                self.redact(&mut unready.message);
            }
            self.enforce_deadline(&mut verdict);
            self.consult_hook(&mut verdict);
            if !self.state.lock().superseded
                && let Err(mut error) = self.publish(&verdict).await
            {
                self.redact(&mut error.message);
                verdict = Verdict::Stopped(match verdict {
                    Verdict::Stopped(first) if first.meaning != Meaning::Wait => first.followed_by(error),
                    _ => error,
                });
                self.consult_hook(&mut verdict);
            }
            self.conclude(&verdict);
            self.reschedule(&verdict);
        }
        .instrument(span)
        .await;
    }

    /// Turns a panic or a hang into an error of this primary alone.
    async fn contained<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.plan.timeout;
        tokio::time::timeout(limit, self.catch_panic(work)).await.unwrap_or_else(|_| {
            self.plan.metrics.timeouts.inc();
            Err(Error::retry(format_args!("the pass did not end within {limit:?}")).reason("TimedOut"))
        })
    }

    pub(crate) async fn catch_panic<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
            self.plan.metrics.panics.inc();
            // Nobody chose the words of a panic for publication, and a failed `unwrap` quotes whatever it held.
            let text = if self.plan.handles_secrets() { WITHHELD } else { text_of(&*panic) };
            Err(Error::retry(format_args!("the pass panicked: {text}")).reason("Panicked"))
        })
    }

    async fn work(self: &Arc<Self>) -> Result<Verdict> {
        for _ in self.attempts() {
            let Some(primary) = self.take_up().await? else { return Ok(Verdict::Skipped) };
            {
                let mut state = self.state.lock();
                (state.status, state.primary) = (Draft::new(primary.clone()), primary.clone());
            }
            if self.heed_pause(&primary)? {
                return Ok(Verdict::Paused);
            }
            if primary.is_deleting() {
                return self.clean_up().boxed().await;
            }
            // Storing the finalizer starts the pass over: it costs no pass of its own, and no reconciler runs without.
            match self.with_record(&primary, self.finalizer_to_add(&primary)?) {
                Some(write) => _ = self.send(&self.address, Some(&primary), write).await?,
                None => return self.reconcile().await,
            }
        }
        Err(self.contended(&self.address))
    }

    /// Starts the reading over. Returns the whole primary, unless it has gone or is not ours to serve.
    async fn take_up(&self) -> Result<Option<Arc<Object>>> {
        self.shared.sure_of(&self.address).await?;
        let Some(seen) = self.shared.engine().look_afresh(self.id) else { return Ok(None) };
        let primary = match self.shared.whole(&self.address, seen.clone()).await? {
            Some(primary) if primary.uid == seen.uid => primary,
            _ => return Ok(None),
        };
        let served = self.serves(&primary).await?;
        self.state.lock().memory.served = served;
        Ok(served.then_some(primary))
    }

    async fn reconcile(self: &Arc<Self>) -> Result<Verdict> {
        let done = self.call(&self.plan.reconcile).await;
        let held = self.hold_as_written().await;
        let done = done.and_then(|done| held.map(|()| done))?;
        self.check_primary()?;
        let spared = self.prune().await?;
        if !spared.is_empty() {
            tracing::warn!("no longer applied, but not pruned because it can hold data: {}", spared.join(", "));
        }
        Ok(Verdict::Complete { done, unready: self.state.lock().unready.take(), spared })
    }

    async fn clean_up(self: &Arc<Self>) -> Result<Verdict> {
        let held = self.primary().metadata().finalizers;
        let mut verdict = Verdict::Skipped;
        if let Some(finalizer) = self.plan.finalizer.as_ref().filter(|finalizer| held.contains(&finalizer.name)) {
            // A cleanup destroys, and may do so outside the context.
            if self.shared.rehearsal.get().is_some_and(|plan| plan.pretends_to_delete(&self.primary().uid)) {
                return Err(Error::wait("a plan does not clean up after an object that it only pretends to delete"));
            }
            let cleanup = self.call(&finalizer.cleanup).await?;
            if cleanup == Cleanup::Done {
                self.check_nothing_external_is_left()?;
            }
            verdict = self.finalize(&finalizer.name, cleanup).await?;
        }
        let for_children = format::children_finalizer(&self.plan.name);
        if held.contains(&for_children) {
            verdict = self.finalize(&for_children, self.remove_unreferenced().await?).await?;
        }
        Ok(verdict)
    }

    async fn finalize(&self, finalizer: &str, cleanup: Cleanup) -> Result<Verdict> {
        let pending = Error::wait(format_args!("{finalizer} is still cleaning up")).reason("Terminating");
        match cleanup {
            Cleanup::Done => self.remove_finalizer(finalizer).await.map(|()| Verdict::Finalized),
            Cleanup::Pending => Err(pending),
            Cleanup::PendingFor(delay) => Err(pending.after(delay)),
        }
    }

    /// Calls the user's code. An error that it swallowed counts all the same.
    pub(super) async fn call<T>(self: &Arc<Self>, code: &Erased<T>) -> Result<T> {
        let result = code(self.clone()).await;
        let mut state = self.state.lock();
        let dropped = || Error::retry("an apply was cancelled before its end").reason("Incomplete");
        let hindrance = state.hindrance.take().or_else(|| (state.open_applies > 0).then(dropped));
        match (result, hindrance) {
            (Err(error), Some(hindrance)) if error.meaning != Meaning::Wait || hindrance.meaning == Meaning::Wait => {
                Err(error)
            }
            (_, Some(hindrance)) => Err(hindrance),
            (result, None) => result,
        }
    }

    fn conclude(&self, verdict: &Verdict) {
        match verdict {
            Verdict::Stopped(error) if error.meaning == Meaning::Wait => tracing::debug!("waiting: {error}"),
            Verdict::Stopped(error) => {
                tracing::error!(reason = &*error.reason, retry = error.meaning == Meaning::Retry, "{error}");
                self.plan.metrics.terminal_errors.inc_by((error.meaning == Meaning::Terminal).into());
                if !self.is_old_news(error) {
                    self.record(Event::warning(error.reason.clone(), error));
                }
            }
            _ => {}
        }
        if let Some(result) = verdict.result() {
            self.plan.metrics.count_pass(result);
        }
        let summary = self.chronicle(&self.cause, verdict);
        let mut state = self.state.lock();
        (state.ending, state.memory.last) = (verdict.ending(), Some(summary));
        // A repair that was put off is due whether or not the pass got any further.
        for delay in state.unready.as_ref().and_then(|unready| unready.delay).into_iter().chain(state.due) {
            state.ending.next = state.ending.next.no_later_than(delay);
        }
        state.memory.unready = verdict.unready().cloned().map(Box::new);
    }

    /// Whether a restart has only found again what the status already said, so that an Event would be a wasted write.
    fn is_old_news(&self, error: &Error) -> bool {
        let says_so = |c: &serde_json::Value| c["reason"] == *error.reason && c["message"] == error.message;
        self.cause == Cause::Start && items(&self.primary().status()["conditions"]).iter().any(says_so)
    }

    fn describe_cause(&self) -> String {
        match &self.cause {
            Cause::Start => "start-up".into(),
            Cause::Change(changed) => format!("{} {}", self.shared.kind(changed.kind), changed.key),
            Cause::Retry => "retry".into(),
            Cause::Schedule => "schedule".into(),
        }
    }

    /// The primary as its Rust type. One that does not fit may be mended by any change, even to its status.
    pub(crate) fn decode_primary<K: serde::de::DeserializeOwned>(&self) -> Result<K> {
        let primary = self.primary();
        let decoded = View::new(&self.plan.primary.kind, &primary).decode();
        decoded.inspect_err(|_| self.look(&self.address, Lens::Whole, Some(&primary)))
    }
}
