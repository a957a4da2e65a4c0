//! Waits that may not go on for ever.

use std::{
    panic::Location,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{Pass, Verdict};
use crate::{Error, Meaning, json::items};

const REASON: &str = "DeadlineExceeded";

/// How long a wait may last. Its place in the source tells it from the reconciler's other waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline {
    limit: Duration,
    place: &'static Location<'static>,
}

/// The wait that a primary is in.
pub(crate) struct Waiting {
    what: (&'static Location<'static>, Option<i64>),
    since: Instant,
    /// Whether the time had run out before this process saw the wait.
    expired: bool,
}

impl Error {
    /// Makes a wait terminal, with the reason `DeadlineExceeded`, once passes have been ending here for `limit`. Other
    /// errors are left as they are.
    ///
    /// What was waited for still wakes the primary if it comes late. The time starts again with each generation, and
    /// after a restart unless it had run out.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn wait_for(server: trimtab::Live<'_, k8s_openapi::api::apps::v1::Deployment>) -> trimtab::Result<()> {
    /// server.ready().map_err(|wait| wait.at_most(Duration::from_secs(600)))?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    #[track_caller]
    pub fn at_most(mut self, limit: Duration) -> Self {
        self.deadline = Some(Deadline { limit, place: Location::caller() });
        self
    }
}

impl Pass {
    /// Times a wait that has a deadline: sets a timer for its end or, after that, makes it a failure.
    pub(super) fn enforce_deadline(&self, verdict: &mut Verdict) {
        let (primary, now) = (self.primary(), Instant::now());
        let waiting = &mut self.state.lock().memory.waiting;
        let Verdict::Stopped(wait) = verdict else { return *waiting = None };
        // A failure on the way to the wait says nothing about it.
        if wait.meaning != Meaning::Wait {
            return;
        }
        let Some(Deadline { limit, place }) = wait.deadline else { return *waiting = None };
        let (what, message) = ((place, primary.generation), format!("{wait} after {limit:?}"));
        let says_so = |condition: &Value| {
            condition["reason"] == REASON
                && condition["message"] == message
                && condition["observedGeneration"].as_i64().is_none_or(|seen| Some(seen) == primary.generation)
        };
        waiting.take_if(|waiting| waiting.what != what);
        let waiting = waiting.get_or_insert_with(|| {
            Box::new(Waiting { what, since: now, expired: items(&primary.status()["conditions"]).iter().any(says_so) })
        });
        let left = limit.saturating_sub(now - waiting.since);
        if waiting.expired || left.is_zero() {
            (wait.meaning, wait.reason, wait.message) = (Meaning::Terminal, REASON.into(), message);
        } else {
            wait.delay = Some(wait.delay.map_or(left, |delay| delay.min(left)));
        }
    }
}
