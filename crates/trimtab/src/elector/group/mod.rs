//! Sharding: the replicas hold the Lease together, and write in it who has which shards.

mod member;
mod patch;
mod roster;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Instant};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use self::{
    member::{MOST_WHO_WATCH, Member},
    roster::Roster,
};
use super::{
    Contender, Fence,
    candidate::{Action, Candidate, Timing},
    fence::Grant,
    lease::{self, Lease, Remote},
};
use crate::{
    api::ApiError,
    metrics::ShardMetrics,
    shard::{self, Shard},
    shared::Shared,
};

/// This replica's right to each of its shards.
pub(super) struct Holdings {
    grants: Mutex<BTreeMap<Shard, Grant>>,
    /// As last seen, for `explain`.
    roster: Mutex<Option<Roster>>,
    metrics: ShardMetrics,
}

impl Holdings {
    pub(super) fn new(metrics: ShardMetrics) -> Self {
        Self { grants: Mutex::default(), roster: Mutex::default(), metrics }
    }

    pub(super) fn fence(&self, shard: Shard) -> Fence {
        self.grants.lock().get(&shard).map_or_else(Fence::closed, Grant::fence)
    }

    pub(super) fn holder(&self, shard: Shard) -> Option<String> {
        let roster = self.roster.lock();
        roster.as_ref()?.0.iter().find(|seat| seat.shards.contains(&shard)).map(|seat| seat.replica.clone())
    }

    pub(super) fn count(&self) -> usize {
        self.grants.lock().values().filter(|grant| grant.fence().is_open()).count()
    }

    pub(super) fn sample(&self) {
        self.metrics.held.set(self.count() as i64);
    }

    /// Brings the fences into line with the member.
    fn publish(&self, member: &Member) {
        let mut grants = self.grants.lock();
        let Some(deadline) = member.candidate.deadline(Instant::now()) else { return grants.clear() };
        let before = grants.len();
        grants.retain(|shard, grant| member.granted().contains(shard) && grant.extend(deadline));
        let kept = grants.len();
        for shard in member.granted() {
            grants.entry(*shard).or_insert_with(|| Grant::until(deadline));
        }
        self.metrics.gained.inc_by((grants.len() - kept) as u64);
        if [before, grants.len()] != [kept, kept] {
            let (shards, replicas) = (shard::describe(member.granted()), member.group_size());
            tracing::info!(replica = member.name, replicas, shards, "holding {} shards", grants.len());
        }
    }
}

/// A [`Member`] joined to a running operator.
pub(super) struct Sharer<'a> {
    member: Member,
    holdings: &'a Holdings,
    shared: &'a Shared,
}

impl<'a> Sharer<'a> {
    pub(super) fn new(name: String, timing: Timing, holdings: &'a Holdings, shared: &'a Shared) -> Self {
        Self { member: Member::new(name, timing), holdings, shared }
    }
}

impl Contender for Sharer<'_> {
    fn candidate(&mut self) -> &mut Candidate {
        &mut self.member.candidate
    }

    fn plan(&mut self) -> Action {
        self.holdings.publish(&self.member);
        *self.holdings.roster.lock() = self.member.roster().cloned();
        self.holdings.metrics.replicas.set(self.member.group_size() as i64);
        {
            // Under one lock, so that no pass starts in a shard that the member takes for idle.
            let mut engine = self.shared.engine();
            let busy = engine.busy_shards();
            engine.offer_shards(self.member.serve(busy, Instant::now()));
        }
        self.shared.announce_progress();
        self.member.next(Instant::now())
    }

    fn observe(&mut self, lease: Option<Lease>) {
        self.member.handle_seen(lease, Instant::now());
    }

    async fn write(&mut self, remote: &mut Remote<'_>, _: Option<String>) -> Result<(), ApiError> {
        if self.member.candidate.seen().is_none() {
            self.observe(Some(remote.write(None, lease::release()).await?));
        }
        let sent = Instant::now();
        let Some(patch) = self.member.begin_write(sent, Timestamp::now()) else { return Ok(()) };
        self.holdings.publish(&self.member);
        if self.member.group_size() > MOST_WHO_WATCH {
            remote.stop_watching();
        }
        match remote.patch(&patch).await {
            Ok(lease) => self.member.handle_written(lease, sent, Instant::now()),
            // A failed test and a real refusal have the same code. Only a Lease that has changed explains the first.
            Err(error) if error.may_be_outdated() => match remote.read().await? {
                Some(lease) if self.member.candidate.seen().is_some_and(|it| it.version == lease.version) => {
                    return Err(error);
                }
                lease => self.member.handle_race(lease, Instant::now()),
            },
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
