//! What must hold in the simulation, and the cases that it does not reach.

use std::{collections::BTreeMap, time::Instant};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    member::Member,
    roster::Roster,
    simulation::{Role, Tick, World},
};
use crate::{
    Election,
    elector::{candidate::Action, lease::Lease},
    format,
    shard::{SHARD_COUNT, Shard},
};

const SECOND: Tick = 10;
/// The defaults allow one clock to run up to half as fast again as another.
const WITHIN_THE_MARGIN: std::ops::Range<f64> = 0.82..1.2;

impl World {
    fn of(size: usize) -> Self {
        let mut world = Self::new(size as u64, 1.0..1.0);
        for _ in 0..size {
            world.start(true);
            world.step();
        }
        world.settle();
        world
    }

    /// How long it takes until the work is shared evenly, and how often a shard has moved meanwhile.
    fn settle(&mut self) -> (Tick, usize) {
        let (began, mut moves, mut holders) = (self.tick, 0, self.holders());
        while self.tick == began || !self.is_even() || self.roster().0.len() != self.replicas.len() {
            self.step();
            let before = std::mem::replace(&mut holders, self.holders());
            moves += holders.iter().filter(|(shard, holder)| before.get(shard) != Some(holder)).count();
            assert!(self.tick - began < 300 * SECOND, "it never settled: {}", self.roster().text());
        }
        assert!(!self.violated);
        (self.tick - began, moves)
    }

    fn holders(&self) -> BTreeMap<Shard, String> {
        let seats = self.roster().0.into_iter();
        seats.flat_map(|seat| seat.shards.into_iter().map(move |shard| (shard, seat.replica.clone()))).collect()
    }

    fn storm(&mut self, size: usize, length: Tick) {
        self.stormy = true;
        for _ in 0..length {
            self.disturb(size);
            self.step();
        }
        self.stormy = false;
    }
}

/// Returns the most replicas that were at work at once during the storm.
fn survives_a_storm(seed: u64, size: usize, length: Tick) -> usize {
    let mut world = World::new(seed, WITHIN_THE_MARGIN);
    world.storm(size, length);
    let at_work = world.most_at_work;
    assert!(!world.violated, "seed {seed} with {size} replicas");
    world.replicas.retain(|replica| matches!(replica.role, Role::Member(_)));
    world.start(true);
    world.settle();
    at_work
}

#[test]
fn no_shard_ever_has_two_writers_and_all_are_shared_evenly_in_the_end() {
    (0..20).for_each(|seed| _ = survives_a_storm(seed, 2 + seed as usize % 4, 200 * SECOND));
}

#[test]
fn the_same_holds_for_a_hundred_replicas() {
    let at_work = survives_a_storm(0, 100, 40 * SECOND);
    assert!(at_work >= 30, "with {at_work} at work, the storm has put little to the test");
}

#[test]
#[ignore = "takes minutes"]
fn the_same_holds_for_many_seeds_and_sizes() {
    (0..1000).for_each(|seed| _ = survives_a_storm(seed, 2 + seed as usize % 6, 300 * SECOND));
    [10, 11, 12, 25, 50, 100].into_iter().for_each(|size| _ = survives_a_storm(size as u64, size, 300 * SECOND));
}

#[test]
fn clocks_beyond_the_margin_do_give_two_writers() {
    assert!((0..100).any(|seed| {
        let mut world = World::new(seed, 0.6..1.4);
        world.storm(3, 200 * SECOND);
        world.violated
    }));
}

#[test]
fn a_join_a_leave_and_a_kill_each_move_one_share_in_good_time() {
    for size in [1, 2, 3, 9, 30] {
        let mut world = World::of(size);
        let share = SHARD_COUNT / (size + 1);
        // A crowd loses races, and one that is too large to watch learns of each step a heartbeat later.
        let soon = if size <= 3 { 3 * SECOND } else { 8 * SECOND };
        for killed in [false, true] {
            world.start(true);
            let (time, moves) = world.settle();
            assert!(time <= soon && moves == share, "a join to {size} took {time} ticks and {moves} moves");

            let held = world.replicas[0].serving.len();
            match killed {
                true => _ = world.replicas.remove(0),
                false => world.resign(0),
            }
            let (time, moves) = world.settle();
            let limit = soon + if killed { 15 * SECOND } else { 0 };
            assert!(time <= limit && moves == held, "a leave from {size} took {time} ticks and {moves} moves");
        }
    }
}

#[test]
fn at_rest_each_replica_sends_one_request_per_retry_period() {
    for size in [3, 12] {
        let mut world = World::of(size);
        let before = world.requests;
        (0..20 * SECOND).for_each(|_| world.step());
        assert_eq!(world.requests - before, 10 * size);
    }
}

#[test]
fn the_last_member_to_leave_frees_the_lease_and_leaves_nothing_on_it() {
    let mut world = World::of(3);
    (0..3).for_each(|at| world.resign(at));
    (0..5 * SECOND).for_each(|_| world.step());
    assert_eq!((world.replicas.len(), world.lease.holder(), world.lease.annotations.len()), (0, None, 0));
}

fn lease_with(roster: &str) -> Lease {
    let annotations = json!({format::ROSTER: roster, format::heartbeat("a_1"): "7", format::heartbeat("b_2"): "9"});
    let spec = json!({"holderIdentity": format::GROUP_HOLDER, "leaseDurationSeconds": 15});
    let (annotations, spec) = (serde_json::from_value(annotations).unwrap(), serde_json::from_value(spec).unwrap());
    Lease { annotations, spec, ..Lease::default() }
}

const PAIR: &str = r#"[{"replica":"a_1","leaseSeconds":15,"shards":"0-126,255"},{"replica":"b_2","leaseSeconds":15,"shards":"127-254"}]"#;

#[test]
fn the_roster_and_the_heartbeat_never_change_their_form() {
    assert_eq!(Roster::of(&lease_with(PAIR)).unwrap().text(), PAIR);
    let (mut member, now) = (Member::new("a_1".into(), Election::new().timing), Instant::now());
    member.handle_seen(Some(lease_with(PAIR)), now);
    let heartbeat = json!([
        {"op": "test", "path": "/spec/holderIdentity", "value": "shards"},
        {"op": "test", "path": "/metadata/annotations/heartbeat.trimtab.rs~11", "value": "7"},
        {"op": "add", "path": "/metadata/annotations/heartbeat.trimtab.rs~11", "value": "1"},
        {"op": "add", "path": "/spec/renewTime", "value": "1970-01-01T00:00:00.000000Z"},
    ]);
    assert_eq!(member.begin_write(now, Timestamp::UNIX_EPOCH), Some(heartbeat));
}

#[test]
fn a_deleted_lease_or_a_garbled_roster_stops_a_member_and_is_waited_out() {
    let garbled =
        [("0-126", "0-127"), ("0-126", "1-126"), ("b_2", "c_3"), ("b_2", "a_1"), (":15", ":99999999"), ("[", "")];
    let garbled = garbled.map(|(from, to)| Some(lease_with(&PAIR.replace(from, to))));
    for lease in garbled.into_iter().chain([None]) {
        let (timing, now) = (Election::new().timing, Instant::now());
        let mut member = Member::new("a_1".into(), timing);
        member.handle_written(lease_with(PAIR), now, now);
        assert_eq!(member.granted().len(), 128);

        let later = now + timing.retry_period;
        member.handle_seen(lease, later);
        assert_eq!((member.granted().len(), member.next(later)), (0, Action::Watch(later + timing.lease_duration)));
    }
}
