//! When to read, take, renew and release a Lease. No I/O and no clock.
//!
//! The holder counts its renew deadline from before it sent its last renewal. The others count the longer lease
//! duration from after they saw that renewal. So their terms cannot overlap, and no two clocks are ever compared.

use std::time::{Duration, Instant};

use super::lease::Lease;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

/// What to do next. One request is out at a time, so that what is learned is never older than what is known.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Read,
    /// Names this candidate as the holder, on condition that the Lease is still [as seen](Candidate::seen).
    Claim,
    /// Names nobody, on the same condition.
    Release,
    /// Reports each change to the Lease until then.
    Watch(Instant),
    Sleep(Instant),
    Leave,
}

pub(super) struct Candidate {
    pub(super) identity: String,
    pub(super) timing: Timing,
    seen: Option<Lease>,
    /// When the Lease as seen may be taken. `None` before the first read.
    free_at: Option<Instant>,
    needs_read: bool,
    /// Whether a claim has been sent and no answer or read has told its outcome.
    claim_is_open: bool,
    resigned: bool,
    pause_until: Option<Instant>,
    deadline: Option<Instant>,
}

impl Candidate {
    pub(super) fn new(identity: String, timing: Timing) -> Self {
        Self {
            identity,
            timing,
            seen: None,
            free_at: None,
            needs_read: true,
            claim_is_open: false,
            resigned: false,
            pause_until: None,
            deadline: None,
        }
    }

    pub(super) fn seen(&self) -> Option<&Lease> {
        self.seen.as_ref()
    }

    /// Until when this candidate may write, if it may.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        self.deadline.filter(|deadline| now < *deadline)
    }

    pub(super) fn is_named(&self) -> bool {
        self.seen.as_ref().is_some_and(|lease| lease.holder() == Some(&self.identity))
    }

    pub(super) fn has_resigned(&self) -> bool {
        self.resigned
    }

    /// Whether all is well, and it only waits for the next renewal.
    pub(super) fn is_between_renewals(&self, now: Instant) -> bool {
        !self.needs_read && self.deadline(now).is_some() && self.pause_until.is_some_and(|until| now < until)
    }

    /// Whether it has missed a renewal.
    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.deadline(now)
            .is_none_or(|deadline| deadline + 2 * self.timing.retry_period < now + self.timing.renew_deadline)
    }

    /// Makes the next renewal due now.
    pub(super) fn hasten(&mut self) {
        self.pause_until = None;
    }

    /// Gives up the right to write, until the next claim is stored.
    pub(super) fn forfeit(&mut self) {
        self.deadline = None;
    }

    pub(super) fn next(&self, now: Instant) -> Action {
        match (self.pause_until.filter(|until| now < *until), self.free_at.filter(|free| now < *free)) {
            _ if self.resigned && !self.is_named() && !self.claim_is_open => Action::Leave,
            (Some(until), _) => Action::Sleep(until),
            _ if self.needs_read => Action::Read,
            _ if self.resigned => Action::Release,
            (_, Some(free_at)) => Action::Watch(free_at),
            _ => Action::Claim,
        }
    }

    /// A read, an event or the answer to a release shows the Lease, or that there is none.
    pub(super) fn handle_seen(&mut self, lease: Option<Lease>, now: Instant) {
        (self.needs_read, self.claim_is_open) = (false, false);
        if self.free_at.is_some() && lease == self.seen {
            return;
        }
        let wait = match (&lease, &self.seen) {
            (Some(lease), _) if lease.holder().is_none_or(|holder| holder == self.identity) => Duration::ZERO,
            (Some(lease), _) => lease.duration().unwrap_or(self.timing.lease_duration),
            // Deleting a Lease does not stop its holder, so only the holder may make it again at once.
            (None, Some(last)) if self.deadline(now).is_none() => {
                last.duration().unwrap_or_default().max(self.timing.lease_duration)
            }
            (None, _) => Duration::ZERO,
        };
        (self.seen, self.free_at) = (lease, Some(now + wait));
        if self.seen.is_some() && !self.is_named() {
            self.deadline = None;
        }
    }

    pub(super) fn begin_claim(&mut self) {
        self.claim_is_open = true;
    }

    /// The claim that was sent at `sent` has been stored.
    pub(super) fn handle_claimed(&mut self, lease: Lease, sent: Instant, now: Instant) {
        self.handle_seen(Some(lease), now);
        if self.is_named() && !self.resigned {
            self.deadline = Some(sent + self.timing.renew_deadline);
        }
        self.pause_until = (!self.resigned).then(|| sent + self.timing.retry_period);
    }

    /// The Lease was not as seen.
    pub(super) fn handle_conflict(&mut self) {
        self.needs_read = true;
    }

    /// A request failed in any other way, or the watch ended.
    pub(super) fn handle_failure(&mut self, pause_at_least: Duration, now: Instant) {
        self.needs_read = true;
        self.pause_until = Some(now + pause_at_least.max(self.timing.retry_period / 4));
    }

    /// Gives up the right to write, and then the Lease.
    pub(super) fn resign(&mut self) {
        if !std::mem::replace(&mut self.resigned, true) {
            (self.deadline, self.pause_until) = (None, None);
        }
    }
}
