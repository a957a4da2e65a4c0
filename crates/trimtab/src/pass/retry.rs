//! What follows a failure, and the longest time between two passes.

use std::{sync::Arc, time::Duration};

use super::{Pass, Verdict};
use crate::{Meaning, engine::Next, error::contain};

/// Whether and when a failed pass is tried again, for [`Controller::on_error`](crate::Controller::on_error).
///
/// Whatever it says, a change to something that the pass looked at starts another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// After the controller's backoff, unless the error is terminal.
    AsUsual,
    /// After this long, or after the error's own delay if that is longer.
    After(Duration),
    /// Gives up, which makes the error terminal.
    Never,
}

impl Pass {
    /// Shows a failure to the controller's hook, once in a pass, and makes the error say what that decided.
    pub(super) fn consult_hook(self: &Arc<Self>, verdict: &mut Verdict) {
        let (Some(hook), Verdict::Stopped(error)) = (&self.plan.controls.on_error, verdict) else { return };
        if error.meaning == Meaning::Wait || self.state.lock().retry.is_some() {
            return;
        }
        let retry = contain(|| hook(self.clone(), error)).unwrap_or_else(|| {
            self.plan.metrics.panics.inc();
            tracing::error!("the error hook panicked");
            Retry::AsUsual
        });
        match retry {
            Retry::AsUsual => {}
            Retry::After(_) => error.meaning = Meaning::Retry,
            Retry::Never => (error.meaning, error.delay) = (Meaning::Terminal, None),
        }
        self.state.lock().retry = Some(retry);
    }

    /// Bends the time of the next pass to the hook's answer and the maximum interval.
    pub(super) fn reschedule(&self, verdict: &Verdict) {
        let mut state = self.state.lock();
        // Up to a tenth is taken off, so that those who started together part.
        let limit = self.plan.controls.max_interval.map(|limit| limit - (limit / 10).mul_f64(fastrand::f64()));
        state.ending.next = match (state.ending.next, state.retry, limit) {
            (Next::Retry { at_least }, Some(Retry::After(delay)), _) => {
                Next::RetryAfter(delay.min(limit.unwrap_or(delay)).max(at_least))
            }
            (next, _, Some(limit)) if matches!(verdict, Verdict::Complete { .. } | Verdict::Stopped(_)) => {
                next.no_later_than(limit)
            }
            (next, ..) => next,
        };
        // No edit can cure a primary that has gone, and a successor may be waiting.
        state.ending.complete |= self.farewell && verdict.unready().is_some_and(|why| why.meaning == Meaning::Terminal);
    }
}
