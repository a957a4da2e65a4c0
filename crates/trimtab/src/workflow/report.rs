//! What became of each step.

use std::sync::Arc;

use super::{Identity, Step};
use crate::{Error, Meaning, Result};

/// What happened to one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// It ran to its end, and has an [output](Step::output).
    Done,
    /// It is not ready yet: it answered with [`Error::wait`].
    Waiting(Error),
    /// It, or its removal, failed or panicked.
    Failed(Error),
    /// It was left alone, because a step before it is not done or, in a removal, one after it has not gone.
    Blocked,
    /// It is not [active](super::NewStep::active), and nothing of it is left.
    Inactive,
    /// It is being removed, and this is what has not gone yet.
    Removing(Error),
    /// Nothing of it is left, if there ever was anything.
    Removed,
}

impl Outcome {
    pub(super) fn stopped_by(error: Error) -> Self {
        if error.meaning == Meaning::Wait { Self::Waiting(error) } else { Self::Failed(error) }
    }

    /// Whether the step is as it should be: done, inactive or removed.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Done | Self::Inactive | Self::Removed)
    }

    /// Why the step holds the workflow up, if it does so by itself.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Waiting(error) | Self::Failed(error) | Self::Removing(error) => Some(error),
            Self::Done | Self::Blocked | Self::Inactive | Self::Removed => None,
        }
    }
}

/// What happened to each step of a [`Workflow`](super::Workflow).
#[derive(Clone, Debug)]
#[must_use = "call `result` to end the pass with the errors of all steps"]
pub struct Report {
    pub(super) identity: Identity,
    pub(super) steps: Vec<(Arc<str>, Outcome)>,
    pub(super) result: Result<()>,
}

impl Report {
    /// `Ok` if every step [is settled](Outcome::is_settled). Otherwise one error that names the steps in the way, with
    /// the meaning and the reason of the gravest.
    pub fn result(&self) -> Result<()> {
        self.result.clone()
    }

    /// What happened to `step`. One of another workflow did not run here, and so counts as blocked.
    pub fn outcome<T>(&self, step: &Step<T>) -> &Outcome {
        if Arc::ptr_eq(&step.workflow, &self.identity) { &self.steps[step.index].1 } else { &Outcome::Blocked }
    }

    /// The name and the outcome of each step, in the order in which they were added.
    pub fn steps(&self) -> impl Iterator<Item = (&str, &Outcome)> {
        self.steps.iter().map(|(name, outcome)| (&**name, outcome))
    }
}
