//! Who holds which shards, as the Lease records it.

use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    elector::{lease::Lease, options::LONGEST_LEASE},
    format,
    shard::{self, SHARD_COUNT, Shard, Shards},
};

/// The replicas in the order in which they joined. As stored, every shard is in exactly one seat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Roster(pub(super) Vec<Seat>);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Seat {
    pub(super) replica: String,
    /// How long it has asked the others to wait after its last heartbeat.
    pub(super) lease_seconds: u64,
    #[serde(serialize_with = "write_runs", deserialize_with = "read_runs")]
    pub(super) shards: Shards,
}

impl Roster {
    /// `None` unless a group holds the Lease and all that it has written there makes sense.
    pub(super) fn of(lease: &Lease) -> Option<Self> {
        let text = lease.annotations.get(format::ROSTER).filter(|_| lease.holder() == Some(format::GROUP_HOLDER))?;
        let seats: Vec<Seat> = serde_json::from_str(text).ok()?;
        let (mut replicas, mut holders) = (BTreeSet::new(), [0; SHARD_COUNT]);
        seats.iter().flat_map(|seat| &seat.shards).for_each(|shard| holders[usize::from(*shard)] += 1);
        let is_sound = |seat: &Seat| {
            let heartbeat = format::heartbeat(&seat.replica);
            seat.lease() <= LONGEST_LEASE && lease.annotations.contains_key(&heartbeat) && replicas.insert(heartbeat)
        };
        (holders == [1; SHARD_COUNT] && seats.iter().all(is_sound)).then_some(Self(seats))
    }

    pub(super) fn text(&self) -> String {
        serde_json::to_string(&self.0).unwrap_or_default()
    }

    pub(super) fn seat(&self, replica: &str) -> Option<&Seat> {
        self.0.iter().find(|seat| seat.replica == replica)
    }

    /// How many shards are `replica`'s due.
    pub(super) fn quota(&self, replica: &str) -> usize {
        self.0.iter().position(|seat| seat.replica == replica).map_or(0, |rank| self.quota_at(rank))
    }

    /// The remainder goes to the oldest. So a join raises nobody's quota and a leave lowers nobody's, and no shard
    /// moves between two replicas that stay.
    fn quota_at(&self, rank: usize) -> usize {
        SHARD_COUNT.saturating_sub(rank).div_ceil(self.0.len())
    }

    /// Takes from `replica` what it has above its quota, as far as that is not `in_use`.
    pub(super) fn shed(&mut self, replica: &str, in_use: &Shards) {
        let quota = self.quota(replica);
        let Some(seat) = self.0.iter_mut().find(|seat| seat.replica == replica) else { return };
        for spare in (&seat.shards - in_use).iter().rev().take(seat.shards.len().saturating_sub(quota)) {
            seat.shards.remove(spare);
        }
    }

    /// Gives the shards that nobody has to those who are below their quota.
    pub(super) fn deal(&mut self) {
        let mut taken = [false; SHARD_COUNT];
        self.0.iter().flat_map(|seat| &seat.shards).for_each(|shard| taken[usize::from(*shard)] = true);
        let mut free = (0..=Shard::MAX).filter(|shard| !taken[usize::from(*shard)]);
        for rank in 0..self.0.len() {
            let lacking = self.quota_at(rank).saturating_sub(self.0[rank].shards.len());
            self.0[rank].shards.extend(free.by_ref().take(lacking));
        }
    }
}

impl Seat {
    pub(super) fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_seconds)
    }
}

fn write_runs<S: Serializer>(shards: &Shards, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&shard::describe(shards))
}

fn read_runs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Shards, D::Error> {
    shard::parse(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("not a list of shards"))
}
