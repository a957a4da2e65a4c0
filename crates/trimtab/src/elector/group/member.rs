//! One replica of a group: when to write to the Lease, what to write, and which shards to serve. No I/O and no clock.
//!
//! To the Lease the whole group is one [`Candidate`], whose claim any member's heartbeat renews. Within it:
//!
//! - A member may use the shards that the answer to its own last heartbeat gave it, until the renew deadline.
//! - A shard leaves a member's seat in two ways only. The member sheds it, having stopped using it. Or another removes
//!   the seat, having seen the same heartbeat for a whole lease duration.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    patch::Draft,
    roster::{Roster, Seat},
};
use crate::{
    elector::{
        candidate::{Action, Candidate, Timing},
        lease::{self, Lease},
    },
    format,
    shard::Shards,
};

/// With a watch, every heartbeat goes to every member. A larger group learns only from the answers to its own.
pub(super) const MOST_WHO_WATCH: usize = 10;

pub(super) struct Member {
    pub(super) candidate: Candidate,
    pub(super) name: String,
    beats_sent: u64,
    /// As last seen, if a group holds the Lease.
    roster: Option<Roster>,
    /// Each other member's last heartbeat, and when its seat may be removed if no other follows.
    heard: BTreeMap<String, (String, Instant)>,
    granted: Shards,
    /// Those in which passes may start, and those in which some may still be running.
    serving: Shards,
    busy: Shards,
    /// A founder serves nothing until then, so that it does not load what those who started with it will take.
    gathering_until: Option<Instant>,
    lost_a_race: bool,
}

impl Member {
    pub(super) fn new(name: String, timing: Timing) -> Self {
        Self {
            candidate: Candidate::new(format::GROUP_HOLDER.into(), timing),
            name,
            beats_sent: 0,
            roster: None,
            heard: BTreeMap::new(),
            granted: Shards::new(),
            serving: Shards::new(),
            busy: Shards::new(),
            gathering_until: None,
            lost_a_race: false,
        }
    }

    pub(super) fn roster(&self) -> Option<&Roster> {
        self.roster.as_ref()
    }

    pub(super) fn group_size(&self) -> usize {
        self.roster.as_ref().map_or(0, |roster| roster.0.len())
    }

    /// The shards in which it may write, until the candidate's deadline.
    pub(super) fn granted(&self) -> &Shards {
        &self.granted
    }

    /// Told in which shards passes are running, says in which they may start until the next call.
    pub(super) fn serve(&mut self, busy: Shards, now: Instant) -> &Shards {
        self.gathering_until.take_if(|until| *until <= now);
        let may_serve = self.candidate.deadline(now).is_some() && self.gathering_until.is_none();
        let quota = self.roster.as_ref().filter(|_| may_serve).map_or(0, |roster| roster.quota(&self.name));
        // Idle shards are the first to go, so that a hand-over seldom waits for a pass.
        let mut keepers: Vec<_> = self.granted.iter().copied().collect();
        keepers.sort_by_key(|shard| (!self.serving.contains(shard), !busy.contains(shard)));
        (self.serving, self.busy) = (keepers.into_iter().take(quota).collect(), busy);
        &self.serving
    }

    pub(super) fn next(&mut self, now: Instant) -> Action {
        if self.candidate.is_between_renewals(now) && self.has_news(now) {
            self.candidate.hasten();
        }
        match self.candidate.next(now) {
            Action::Release if self.seat().is_none() => Action::Leave,
            Action::Sleep(renewal) if self.candidate.is_between_renewals(now) => {
                let timers = self.heard.values().map(|(_, expiry)| *expiry).chain(self.gathering_until);
                let until = timers.filter(|timer| now < *timer).fold(renewal, Instant::min);
                if self.group_size() <= MOST_WHO_WATCH { Action::Watch(until) } else { Action::Sleep(until) }
            }
            action => action,
        }
    }

    /// Whether it has a change to make, or has been dealt shards that it cannot use before its next heartbeat.
    fn has_news(&self, now: Instant) -> bool {
        self.seat().is_some_and(|seat| seat.shards != self.granted) || self.amendment(now).is_some()
    }

    /// The roster as it should be, unless it is so already.
    fn amendment(&self, now: Instant) -> Option<Roster> {
        let leaving = self.candidate.has_resigned();
        // A new roster can lose a race, and a bare heartbeat cannot.
        if self.seat().is_some() && !leaving && self.candidate.is_overdue(now) {
            return None;
        }
        let mut roster = self.roster.clone().unwrap_or_default();
        let stays = |seat: &Seat| self.heard.get(&seat.replica).map_or(!leaving, |(_, expiry)| now < *expiry);
        roster.0.retain(stays);
        if self.seat().is_none() && !leaving {
            let lease_seconds = lease::whole_seconds(self.candidate.timing.lease_duration);
            roster.0.push(Seat { replica: self.name.clone(), lease_seconds, shards: Shards::new() });
        }
        roster.shed(&self.name, &(&self.serving | &self.busy));
        roster.deal();
        Some(roster).filter(|roster| Some(roster) != self.roster.as_ref())
    }

    /// The patch for a claim or a release, or `None` if there is no Lease. Close the fences of the shards that are no
    /// longer [granted](Self::granted) before sending it.
    pub(super) fn begin_write(&mut self, now: Instant, time: Timestamp) -> Option<Value> {
        let after = self.amendment(now);
        self.beats_sent += 1;
        let (lease, before) = (self.candidate.seen()?, self.roster.as_ref());
        let patch =
            Draft { replica: &self.name, beat: self.beats_sent, lease, before, after: after.as_ref() }.patch(time);
        if self.roster.is_none() {
            self.gathering_until = Some(now + self.candidate.timing.retry_period);
        }
        if let Some(after) = &after {
            self.granted = after.seat(&self.name).map(|seat| &seat.shards & &self.granted).unwrap_or_default();
        }
        self.candidate.begin_claim();
        Some(patch)
    }

    /// The write that was sent at `sent` has been stored.
    pub(super) fn handle_written(&mut self, lease: Lease, sent: Instant, now: Instant) {
        self.handle_seen(Some(lease), now);
        if let Some((seat, lease)) = self.seat().cloned().zip(self.candidate.seen().cloned()) {
            self.granted = seat.shards;
            self.candidate.handle_claimed(lease, sent, now);
        }
        self.lost_a_race = false;
    }

    /// A write has failed its tests, and a read shows why.
    pub(super) fn handle_race(&mut self, lease: Option<Lease>, now: Instant) {
        self.handle_seen(lease, now);
        // Losing twice in a row means a crowd, and more haste would only add to it.
        if std::mem::replace(&mut self.lost_a_race, true) {
            self.candidate.handle_failure(Duration::ZERO, now);
        }
    }

    /// A read, an event or an answer shows the Lease. What it shows can take a right away, and never gives one.
    pub(super) fn handle_seen(&mut self, mut lease: Option<Lease>, now: Instant) {
        self.roster = lease.as_ref().and_then(Roster::of);
        self.granted = self.seat().map(|seat| &seat.shards & &self.granted).unwrap_or_default();
        if self.seat().is_none() {
            self.candidate.forfeit();
        }
        let earlier = std::mem::take(&mut self.heard);
        for seat in self.roster.iter().flat_map(|roster| &roster.0).filter(|seat| seat.replica != self.name) {
            let beat = lease.as_ref().and_then(|lease| lease.annotations.get(&format::heartbeat(&seat.replica)));
            let known = earlier.get(&seat.replica).filter(|(known, _)| Some(known) == beat).cloned();
            let heard = known.unwrap_or_else(|| (beat.cloned().unwrap_or_default(), now + seat.lease()));
            self.heard.insert(seat.replica.clone(), heard);
        }
        // Nobody can tell who may write under a garbled roster, so it is waited out like a stranger's claim.
        if let Some(lease) =
            lease.as_mut().filter(|it| self.roster.is_none() && it.holder() == Some(format::GROUP_HOLDER))
        {
            lease.spec.holder_identity = Some("a group whose roster cannot be read".into());
        }
        self.candidate.handle_seen(lease, now);
    }

    fn seat(&self) -> Option<&Seat> {
        self.roster.as_ref()?.seat(&self.name)
    }
}
