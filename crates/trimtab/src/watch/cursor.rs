//! What a watch does next, and whether it can be believed. No I/O and no clock.
//!
//! An open watch proves little: it stays open and silent while etcd is frozen, a conversion webhook is down, or access
//! has been revoked. So each one is short, and before the next a consistent list of one item checks the whole path.

use std::time::{Duration, Instant};

use crate::{api::ApiError, queue::Backoff};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };
/// How long failures may last before they fail readiness, so that a routine reconnect does not.
const GRACE: Duration = Duration::from_secs(10);
const MAX_UNVERIFIED: Duration = Duration::from_secs(55);
/// How long the server is asked to keep a watch open, drawn anew each time so that watches do not end together.
const WATCH_SECONDS: std::ops::Range<u64> = 25..31;
/// After silence, a short watch that ends on time is the quickest proof that bytes flow again.
const PROBING_WATCH: Duration = Duration::from_secs(2);
/// Some refusals come as an event, just after the watch was accepted.
const PROBATION: Duration = Duration::from_secs(1);

/// How the next round starts. Every round ends with a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    StreamList,
    PageList,
    Verify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Opening,
    Watching { since: Instant },
}

struct Trouble {
    since: Instant,
    latest: Instant,
    cause: String,
    /// Whether it is an answer that no reconnect gives, and so needs no grace.
    definite: bool,
    /// Whether a watch was accepted and then carried nothing, not even its end.
    silent: bool,
    failures: u32,
}

impl Trouble {
    /// Whether the failures stopped within their grace and the server has answered since. What is left is a list, as
    /// after any 410, and that takes as long as the kind is large.
    fn is_passing(&self, verified: Option<Instant>) -> bool {
        !self.silent && self.latest - self.since < GRACE && verified > Some(self.latest)
    }
}

pub(crate) struct Cursor {
    stage: Stage,
    needs_list: bool,
    can_stream: bool,
    has_watched: bool,
    verified: Option<Instant>,
    trouble: Option<Trouble>,
    rng: fastrand::Rng,
}

impl Cursor {
    pub(crate) fn new(rng: fastrand::Rng) -> Self {
        let (stage, verified, trouble) = (Stage::Opening, None, None);
        Self { stage, needs_list: true, can_stream: true, has_watched: false, verified, trouble, rng }
    }

    pub(crate) fn opening(&self) -> Opening {
        match (self.needs_list, self.can_stream) {
            (false, _) => Opening::Verify,
            (true, true) => Opening::StreamList,
            (true, false) => Opening::PageList,
        }
    }

    pub(crate) fn watch_length(&mut self) -> Duration {
        let silent = self.trouble.as_ref().is_some_and(|trouble| trouble.silent);
        if silent { PROBING_WATCH } else { Duration::from_secs(self.rng.u64(WATCH_SECONDS)) }
    }

    pub(crate) fn require_list(&mut self) {
        self.needs_list = true;
    }

    /// The round was cut short, because a list is wanted now.
    pub(crate) fn handle_interrupted(&mut self, now: Instant) {
        let stage = std::mem::replace(&mut self.stage, Stage::Opening);
        if matches!(stage, Stage::Watching { since } if now - since >= PROBATION) {
            self.trouble.take_if(|trouble| !trouble.silent);
        }
        self.needs_list = true;
    }

    pub(crate) fn verified(&self) -> Option<Instant> {
        self.verified
    }

    /// A streaming list failed. Returns whether to page instead at once; a server that cannot stream says so in
    /// several ways, some of which are not errors at all.
    pub(crate) fn handle_stream_list_failure(&mut self, error: &ApiError) -> bool {
        let unsupported = matches!(error.code(), Some(400 | 422 | 500));
        self.can_stream &= !unsupported && !matches!(error, ApiError::Silent(_));
        !matches!(error.code(), Some(401 | 403 | 404 | 429))
    }

    /// A consistent read of the kind has succeeded: a check, or part of a list.
    pub(crate) fn handle_verified(&mut self, now: Instant) {
        self.verified = Some(now);
    }

    pub(crate) fn handle_listed(&mut self) {
        self.needs_list = false;
    }

    pub(crate) fn handle_watching(&mut self, now: Instant) {
        self.stage = Stage::Watching { since: now };
        self.has_watched = true;
    }

    /// A round is over. Returns the pause before the next.
    pub(crate) fn handle_end(&mut self, result: Result<(), ApiError>, now: Instant) -> Duration {
        let watched = match std::mem::replace(&mut self.stage, Stage::Opening) {
            Stage::Watching { since } => Some(now - since),
            Stage::Opening => None,
        };
        let lasted = watched.is_some_and(|length| length >= PROBATION);
        let error = match result {
            Err(error) => error,
            Ok(()) => {
                self.trouble = None;
                return if lasted { Duration::ZERO } else { BACKOFF.first };
            }
        };
        let silent = watched.is_some() && matches!(error, ApiError::Silent(_));
        // A server that could not be reached may have come back with another history, which a watch would not show.
        self.needs_list |= error.code() == Some(410) || (watched.is_none() && error.code() != Some(429));

        let earlier = self.trouble.take().filter(|trouble| !lasted || (trouble.silent && silent));
        let (since, failures) = earlier.map_or((now, 1), |trouble| (trouble.since, trouble.failures.saturating_add(1)));
        let (cause, definite) = match error.code() {
            Some(404) => ("not served: the API server does not have this kind at this version".into(), true),
            Some(401 | 403) => (format!("forbidden: {error}"), true),
            Some(400) => (format!("refused: {error}"), true),
            _ if silent => ("the watch has gone silent".into(), false),
            _ => (format!("failing: {error}"), false),
        };
        self.trouble = Some(Trouble { since, latest: now, cause, definite, silent, failures });
        BACKOFF.delay(failures, &mut self.rng).max(error.retry_after().unwrap_or_default().min(MAX_UNVERIFIED))
    }

    /// Why nobody should wait for the next list, if the failures so far give a reason.
    pub(crate) fn refusal(&self, now: Instant) -> Option<&str> {
        let trouble = self.trouble.as_ref()?;
        (trouble.definite || now - trouble.since >= GRACE).then_some(&trouble.cause)
    }

    /// Why this watch cannot be relied on, if it cannot. `synced` is whether its store can be read.
    pub(crate) fn problem(&self, synced: bool, now: Instant) -> Option<&str> {
        let holding = matches!(self.stage, Stage::Watching { since } if now - since >= PROBATION);
        let started = synced && self.has_watched;
        let lasts = |trouble: &Trouble| now - trouble.since >= GRACE && !trouble.is_passing(self.verified);
        match self.trouble.as_ref().filter(|trouble| trouble.silent || !holding) {
            Some(trouble) if trouble.definite || !started || lasts(trouble) => Some(&trouble.cause),
            _ if !started => Some("not synced"),
            _ if self.verified.is_none_or(|verified| now - verified > MAX_UNVERIFIED) => Some("not verified lately"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn refused(code: u16) -> Result<(), ApiError> {
        Err(ApiError::refused(Status::failure("no", "").with_code(code), None))
    }

    fn watching(now: Instant) -> Cursor {
        let mut cursor = Cursor::new(fastrand::Rng::with_seed(1));
        cursor.handle_verified(now);
        cursor.handle_listed();
        assert_eq!(cursor.problem(true, now), Some("not synced"), "a list alone does not show that watching works");
        cursor.handle_watching(now);
        assert_eq!(cursor.problem(true, now), None);
        cursor
    }

    #[test]
    fn failures_get_a_grace_period_but_a_clear_no_does_not() {
        let now = Instant::now();
        let mut cursor = watching(now);
        cursor.handle_end(refused(503), now);
        assert_eq!(cursor.problem(true, now + GRACE / 2), None);
        assert_eq!(cursor.problem(true, now + GRACE), Some("failing: no (503)"));

        let mut cursor = watching(now);
        cursor.handle_end(refused(403), now);
        assert_eq!(cursor.problem(true, now), Some("forbidden: no (403)"));
    }

    #[test]
    fn a_long_list_after_an_expired_watch_is_no_failure_unless_the_next_watch_fails_too() {
        let now = Instant::now();
        let mut cursor = watching(now);
        cursor.handle_end(refused(410), now);
        cursor.handle_verified(now + GRACE / 2);
        assert_eq!(cursor.problem(true, now + GRACE * 2), None);

        cursor.handle_end(refused(410), now + GRACE * 2);
        cursor.handle_verified(now + GRACE * 3);
        assert_eq!(cursor.problem(true, now + GRACE * 3), Some("failing: no (410)"));
    }

    #[test]
    fn watches_that_are_accepted_and_fail_at_once_never_count() {
        let mut now = Instant::now();
        let mut cursor = watching(now);
        for _ in 0..10 {
            now += cursor.handle_end(refused(500), now);
            cursor.handle_verified(now);
            cursor.handle_watching(now);
        }
        assert_eq!(cursor.problem(true, now), Some("failing: no (500)"));
        assert_eq!(cursor.problem(true, now + PROBATION), None);
        assert!(cursor.handle_end(refused(500), now + PROBATION) <= BACKOFF.first, "the backoff starts afresh");
    }

    #[test]
    fn after_silence_only_a_watch_that_ends_counts() {
        let mut now = Instant::now();
        let mut cursor = watching(now);
        for _ in 0..3 {
            now += cursor.watch_length() + GRACE;
            cursor.handle_end(Err(ApiError::Silent(GRACE)), now);
            cursor.handle_verified(now);
            cursor.handle_watching(now);
        }
        assert_eq!(cursor.problem(true, now + PROBATION), Some("the watch has gone silent"));
        cursor.handle_end(Ok(()), now + PROBING_WATCH);
        assert_eq!(cursor.problem(true, now + PROBING_WATCH), None);
    }

    #[test]
    fn a_broken_watch_resumes_but_an_expired_one_or_an_absent_server_means_a_list() {
        let now = Instant::now();
        let mut cursor = watching(now);
        cursor.handle_end(Err(ApiError::Broken("reset".into())), now);
        assert_eq!(cursor.opening(), Opening::Verify);
        cursor.handle_end(Err(ApiError::Broken("refused".into())), now);
        assert_eq!(cursor.opening(), Opening::StreamList);

        let mut cursor = watching(now);
        cursor.handle_end(refused(410), now);
        assert_eq!(cursor.opening(), Opening::StreamList);
    }

    #[test]
    fn a_watch_that_nothing_has_verified_goes_stale() {
        let now = Instant::now();
        assert_eq!(watching(now).problem(true, now + Duration::from_secs(60)), Some("not verified lately"));
    }
}
