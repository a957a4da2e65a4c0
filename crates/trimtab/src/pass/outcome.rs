//! What a pass answers.

use std::time::Duration;

use crate::{
    Error, Meaning,
    engine::{Ending, Next},
    metrics::PassResult,
};

/// A reconciler's word that it has asked for everything that should exist. Whatever else it made earlier is pruned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Done {
    pub(super) again_after: Option<Duration>,
}

impl Done {
    /// The next pass runs when something that this one looked at changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The next pass runs at once. A reconciler that steps through phases needs this, since its own status never
    /// wakes it.
    pub fn again() -> Self {
        Self::again_after(Duration::ZERO)
    }

    /// The next pass runs after `delay`, or sooner if something changes.
    pub fn again_after(delay: Duration) -> Self {
        Self { again_after: Some(delay) }
    }
}

/// A finalizer's word on whether the primary may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cleanup {
    /// Nothing is left. The finalizer is removed.
    Done,
    /// The finalizer stays, and runs again when something that it looked at changes.
    Pending,
    /// The same, and it also runs again after this long. For things that cannot be watched.
    PendingFor(Duration),
}

/// How a pass ended, all things considered.
pub(crate) enum Verdict {
    /// Complete. It may still be unready, or have spared leftovers from pruning.
    Complete { done: Done, unready: Option<Error>, spared: Vec<String> },
    /// Ended early.
    Stopped(Error),
    /// The finalizer has been removed.
    Finalized,
    /// There was nothing for the reconciler to do, and it was not called.
    Skipped,
    /// The primary is paused, and the reconciler was not called.
    Paused,
}

impl Verdict {
    /// Why the primary is not ready.
    pub(crate) fn unready(&self) -> Option<&Error> {
        match self {
            Self::Complete { unready, .. } => unready.as_ref(),
            Self::Stopped(error) => Some(error),
            Self::Finalized | Self::Skipped | Self::Paused => None,
        }
    }

    pub(super) fn unready_mut(&mut self) -> Option<&mut Error> {
        match self {
            Self::Complete { unready, .. } => unready.as_mut(),
            Self::Stopped(error) => Some(error),
            Self::Finalized | Self::Skipped | Self::Paused => None,
        }
    }

    pub(crate) fn ending(&self) -> Ending {
        let delay = self.unready().and_then(|unready| unready.delay);
        let next = match self {
            Self::Stopped(Error { meaning: Meaning::Retry, .. }) => Next::Retry { at_least: delay.unwrap_or_default() },
            Self::Complete { done: Done { again_after: Some(asked) }, .. } => Next::After(*asked),
            _ => Next::Never,
        };
        let next = delay.map_or(next, |delay| next.no_later_than(delay));
        Ending { complete: !matches!(self, Self::Stopped(_) | Self::Paused), next }
    }

    pub(super) fn result(&self) -> Option<PassResult> {
        Some(match (self, self.ending().next) {
            (Self::Skipped | Self::Paused, _) => return None,
            (Self::Stopped(error), _) if error.meaning != Meaning::Wait => PassResult::Error,
            (_, Next::After(Duration::ZERO)) => PassResult::Requeue,
            (_, Next::After(_)) => PassResult::RequeueAfter,
            _ => PassResult::Success,
        })
    }
}
