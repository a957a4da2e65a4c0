//! One schedule: a storm of changes and faults, a single change at rest, and the deletion of everything.

use std::{
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use super::{
    cases::{Case, Tally},
    pass::Pass,
    state::{Edit, Name, PAGES, THINGS},
    watch::Watcher,
    world::{Handle, World},
};
use crate::kind::KindId;

const STORM_STEPS: std::ops::Range<u32> = 30..130;
/// Far more than any schedule needs to go quiet.
const MAX_SWEEPS: u32 = 2_000;

type Task = Pin<Box<dyn Future<Output = ()>>>;

struct Schedule {
    world: Handle,
    watchers: [Task; 2],
    passes: Vec<Task>,
}

/// One step of a storm.
#[derive(Clone, Copy)]
enum Move {
    AdvancePass,
    AdvanceWatch,
    StrangerWrites,
    CancelPass,
    DeliverStray,
    EndWatch,
    DemoteChanges,
    Restore,
}

/// Panics if an oracle objects.
pub(super) fn run(seed: u64, tracing: bool) -> Tally {
    let world = Handle::new(World::new(seed, tracing));
    let watchers = [PAGES, THINGS].map(|kind| Box::pin(Watcher { world: world.clone(), kind }.run()) as Task);
    let mut schedule = Schedule { world, watchers, passes: Vec::new() };

    schedule.populate();
    schedule.storm();
    schedule.settle();
    schedule.world.with(change_something);
    schedule.settle();
    schedule.delete_everything();
    schedule.world.get().tally.clone()
}

impl Schedule {
    fn populate(&mut self) {
        self.world.with(|world| {
            world.tally.reach_if(!world.server.ordered, Case::UnorderedVersions);
            for name in Name::ALL {
                if name == Name::P || world.rng.bool() {
                    let edit = Edit::any_creation(&mut world.rng);
                    world.write_as_stranger(name, edit);
                }
            }
        });
        while self.world.get().links.iter().any(|link| link.lists_ended == 0) {
            self.watchers.iter_mut().for_each(|watcher| _ = poll(watcher));
        }
    }

    fn storm(&mut self) {
        let (odds, steps) = self.world.with(|world| (forecast(world), world.rng.u32(STORM_STEPS)));
        for _ in 0..steps {
            let (next, watch) = self.world.with(|world| (world.pick_by_weight(&odds), world.rng.usize(..2)));
            match next {
                Move::AdvancePass => self.advance_a_pass(),
                Move::AdvanceWatch => _ = poll(&mut self.watchers[watch]),
                Move::StrangerWrites => self.world.with(change_something),
                Move::CancelPass => self.cancel_a_pass(),
                Move::DeliverStray => self.world.with(deliver_a_stray),
                Move::EndWatch => self.world.get().links[watch].timed_out = true,
                Move::DemoteChanges => self.world.get().engine.demote_changes(),
                Move::Restore => self.world.with(restore),
            }
            self.world.with(notice_recovery);
        }
        self.world.get().faults = 0;
    }

    /// Lets a running pass go on, or starts another.
    fn advance_a_pass(&mut self) {
        let at = self.world.get().rng.usize(..=self.passes.len());
        if at < self.passes.len() {
            return self.poll_pass(at);
        }
        self.world.get().now += Duration::from_millis(300);
        self.start_pass();
    }

    fn poll_pass(&mut self, at: usize) {
        if poll(&mut self.passes[at]) {
            drop(self.passes.swap_remove(at));
            self.world.get().progressed = true;
        }
    }

    fn start_pass(&mut self) -> bool {
        let start = self.world.with(|world| world.engine.poll_pass(world.now));
        start.map(|start| self.passes.push(Box::pin(Pass::new(&self.world, start).run()))).is_some()
    }

    fn cancel_a_pass(&mut self) {
        if !self.passes.is_empty() {
            drop(self.passes.swap_remove(0));
            self.world.get().tally.reach(Case::Cancelled);
        }
    }

    /// Lets everything run until nothing is left to do, and then asks the oracles.
    fn settle(&mut self) {
        trace!(self.world.get(), "-- settling");
        let quiet = (0..MAX_SWEEPS).any(|_| !self.sweep());
        assert!(quiet && self.passes.is_empty(), "never quiet: {} passes are running", self.passes.len());

        let world = &mut *self.world.get();
        assert!(world.engine.passes_if_idle().is_some(), "never quiet: a primary is in line but never starts");
        assert!(!world.freshness.is_recovering(), "stale view: a restore went unnoticed");
        world.freshness.check_at_rest(&world.server);
        for (record, &page) in world.records.iter().flat_map(|records| records.iter().zip(Name::all_of(PAGES))) {
            if let Some(page) = world.server.present(page).state {
                record.check_at_rest(&world.server, page, &mut world.tally);
            }
        }
    }

    /// Gives everyone a turn. Returns whether anything happened.
    fn sweep(&mut self) -> bool {
        self.world.get().progressed = false;
        self.watchers.iter_mut().for_each(|watcher| _ = poll(watcher));
        self.world.with(notice_recovery);
        let started = self.start_pass();
        (0..self.passes.len()).rev().for_each(|at| self.poll_pass(at));
        self.world.with(|world| {
            deliver_a_stray(world);
            started || world.progressed || world.engine.next_timer().map(|due| world.now = due).is_some()
        })
    }

    fn delete_everything(&mut self) {
        self.world.with(|world| {
            world.writes_left = 0;
            for (name, edit) in Name::ALL.into_iter().flat_map(|n| [(n, Edit::Delete), (n, Edit::Finalizer(false))]) {
                if world.server.present(name).state.is_some() {
                    world.write_as_stranger(name, edit);
                }
            }
        });
        self.settle();
        // Doubts that no reader cared about are settled when a watch starts again.
        self.world.get().links.iter_mut().for_each(|link| link.timed_out = true);
        self.settle();
        assert!(self.world.get().engine.is_empty(), "leak: something is remembered after the last delete");
    }
}

/// Returns whether the task has ended.
fn poll(task: &mut Task) -> bool {
    task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Sets how rough the storm is, and gives the weight of each move. Each seed has its own, since a fault that needs a
/// starved watch hides from a schedule that is fair to all.
fn forecast(world: &mut World) -> [(u32, Move); 8] {
    let mishaps = world.pick([0, 1, 3, 6]);
    (world.faults, world.writes_left) = (2 * mishaps, world.rng.u32(2..12));
    [
        (240, Move::AdvancePass),
        (world.pick([8, 32, 96, 240]), Move::AdvanceWatch),
        (world.pick([0, 16, 32, 64]), Move::StrangerWrites),
        (mishaps, Move::CancelPass),
        (mishaps, Move::DemoteChanges),
        (mishaps * 2, Move::DeliverStray),
        (mishaps * 4, Move::EndWatch),
        (mishaps * world.pick([0, 0, 2]), Move::Restore),
    ]
}

fn change_something(world: &mut World) {
    let name = world.any_name();
    let edit = match world.server.present(name).state {
        Some(state) => Edit::any_change(&mut world.rng, state.deleting),
        None => Edit::any_creation(&mut world.rng),
    };
    world.write_as_stranger(name, edit);
}

fn deliver_a_stray(world: &mut World) {
    if let Some(write) = world.strays.pop() {
        let version = world.server.version();
        world.serve(write);
        world.tally.reach_if(world.server.version() > version, Case::WriteAfterCallerGaveUp);
        world.progressed = true;
    }
}

fn restore(world: &mut World) {
    let version = world.server.version().saturating_sub(world.rng.u32(1..5));
    trace!(world, "server: restored to {:?}", world.server.spell(version));
    world.server.restore(version);
    world.strays.clear();
    world.freshness.restored(&world.server);
    world.records.iter_mut().flatten().for_each(|record| record.unsure = true);
}

/// A restore is over once every store has been listed since, and every request made before that has ended.
fn notice_recovery(world: &mut World) {
    let relisted = |kind: KindId| world.links[kind.0].era == world.server.era && world.store(kind).mark().is_some();
    if world.freshness.is_recovering() && world.flights == 0 && relisted(PAGES) && relisted(THINGS) {
        trace!(world, "-- recovered");
        world.freshness.recovered(&world.server);
    }
}
