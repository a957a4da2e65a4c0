//! All that one schedule has: the engine, the server, the oracles and the dice.

use std::{
    cell::{RefCell, RefMut},
    future::poll_fn,
    rc::Rc,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};

use super::{
    cases::{Case, Tally},
    freshness::Freshness,
    gaze::{self, Gaze},
    server::{Answer, PassId, Server, Write},
    state::{Edit, Name, PAGES, THINGS},
    wakes::Record,
};
use crate::{
    cache::{Cache, IndexId, Store, WatchId},
    engine::{Engine, Terms},
    kind::{Address, Kind, KindId},
    object::Object,
    queue::{Backoff, Rate},
};

/// How each controller looks at its primaries, and whether it has the mapper.
pub(super) const CONTROLLERS: [(Gaze, bool); 2] = [(Gaze::Whole, true), (Gaze::Generation, false)];

/// What the oracles know of one watch.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    /// The server's era when the last complete list began.
    pub(super) era: u32,
    pub(super) listing: bool,
    pub(super) lists_ended: u32,
    /// The version up to which it has delivered.
    pub(super) delivered: u32,
    /// Makes the open watch end.
    pub(super) timed_out: bool,
}

pub(super) struct World {
    /// A primary's memory is whether it has had a pass.
    pub(super) engine: Engine<bool>,
    pub(super) now: Instant,
    pub(super) by_target: IndexId,
    watches: [WatchId; 2],
    addresses: [Address; Name::ALL.len()],

    pub(super) server: Server,
    pub(super) links: [Link; 2],
    /// Writes still on their way although their callers have given up.
    pub(super) strays: Vec<Write>,
    pub(super) flights: usize,
    /// How many requests about each name have ended.
    pub(super) landings: [u32; Name::ALL.len()],

    pub(super) freshness: Freshness,
    /// By controller and page.
    pub(super) records: [[Record; 2]; CONTROLLERS.len()],
    pub(super) passes: PassId,
    pub(super) tally: Tally,
    pub(super) tracing: bool,

    pub(super) rng: fastrand::Rng,
    /// Of a hundred chances for a fault, how many are taken.
    pub(super) faults: u32,
    /// Passes write at random, so they would wake one another for ever if their writes did not run out.
    pub(super) writes_left: u32,
    /// The object that gets half of all reads and writes, so that they collide.
    contended: Name,
    /// Whether a task has done anything but wait since this was last cleared.
    pub(super) progressed: bool,
}

impl World {
    pub(super) fn new(seed: u64, tracing: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut cache = Cache::default();
        let watches = [Kind::of::<Pod>(), Kind::of::<ConfigMap>()].map(|kind| {
            let kind = cache.add_kind(&kind);
            cache.add_watch(kind, None)
        });
        let by_target = cache.add_index(THINGS, gaze::by_target());
        let controllers = CONTROLLERS.map(|(gaze, maps)| Terms {
            kind: PAGES,
            lens: gaze.lens(),
            mappers: maps.then_some((THINGS, by_target)).into_iter().collect(),
            needs: vec![PAGES, THINGS],
            workers: rng.usize(1..=3),
            backoff: Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(4) },
        });
        let mut engine = Engine::new(cache, controllers.into(), rng.fork());
        let rate = Rate { burst: 2, interval: Duration::from_secs(1) };
        (0..CONTROLLERS.len()).for_each(|controller| engine.limit_rate(controller, (rng.u8(..4) == 0).then_some(rate)));
        Self {
            engine,
            now: Instant::now(),
            by_target,
            watches,
            addresses: Name::ALL.map(Name::address),
            server: Server::new(rng.u8(..4) > 0),
            links: Default::default(),
            strays: Vec::new(),
            flights: 0,
            landings: Default::default(),
            freshness: Freshness::default(),
            records: Default::default(),
            passes: 0,
            tally: Tally::default(),
            tracing,
            faults: 0,
            writes_left: 0,
            contended: Name::ALL[rng.usize(..Name::ALL.len())],
            progressed: false,
            rng,
        }
    }

    pub(super) fn address(&self, name: Name) -> Address {
        self.addresses[name as usize].clone()
    }

    pub(super) fn store(&self, kind: KindId) -> &Store {
        self.engine.cache().store(self.watches[kind.0])
    }

    pub(super) fn cached(&self, name: Name) -> Option<&Arc<Object>> {
        self.store(name.kind()).get(&self.addresses[name as usize].key)
    }

    /// The one way into a store, so that the oracle sees every move of the view.
    pub(super) fn feed<T>(&mut self, kind: KindId, input: impl FnOnce(&mut Store) -> T) -> T {
        let output = self.engine.feed(self.watches[kind.0], input);
        for &name in Name::all_of(kind) {
            let state = self.server.state_of(name, self.cached(name));
            if state != self.freshness.view(name) {
                trace!(self, "    the view of {name:?} is now {state:?}");
                self.freshness.view_moved(&self.server, name, state);
            }
        }
        output
    }

    pub(super) fn serve(&mut self, write: Write) -> Answer {
        let answer = self.server.write(write);
        let who = || write.author.map_or("someone else".into(), |pass| format!("pass {pass}"));
        trace!(self, "server: {:?} on {:?} by {}: {answer:?}", write.edit, write.name, who());
        self.tally.reach_if(self.server.era > 0 && self.server.reuses_version(write.name), Case::VersionReused);
        answer
    }

    pub(super) fn write_as_stranger(&mut self, name: Name, edit: Edit) {
        self.serve(Write { name, before: self.server.present(name).state, edit, author: None });
    }

    pub(super) fn any_name(&mut self) -> Name {
        if self.rng.bool() { self.contended } else { self.pick(Name::ALL) }
    }

    pub(super) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    /// One of `choices`, each as likely as its weight says.
    pub(super) fn pick_by_weight<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let roll = self.rng.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
        let mut sum = 0;
        let reaches_roll = |(weight, _): &&(u32, T)| {
            sum += weight;
            sum > roll
        };
        choices.iter().find(reaches_roll).unwrap().1
    }

    pub(super) fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    pub(super) fn fault(&mut self) -> bool {
        self.rng.u32(..100) < self.faults
    }
}

/// A task's hold on the world.
#[derive(Clone)]
pub(super) struct Handle(Rc<RefCell<World>>);

impl Handle {
    pub(super) fn new(world: World) -> Self {
        Self(Rc::new(RefCell::new(world)))
    }

    pub(super) fn get(&self) -> RefMut<'_, World> {
        self.0.borrow_mut()
    }

    pub(super) fn with<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        act(&mut self.get())
    }

    /// Lets others go first: mostly for a turn or for none, now and then for very long.
    pub(super) async fn pause(&self) {
        let mut turns = self.get().pick([0, 0, 0, 1, 1, 1, 2, 8]);
        poll_fn(|_| {
            self.get().progressed = true;
            turns -= 1;
            if turns < 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub(super) async fn until<T>(&self, check: impl Fn(&World) -> Option<T>) -> T {
        let found = poll_fn(|_| check(&self.get()).map_or(Poll::Pending, Poll::Ready)).await;
        self.get().progressed = true;
        found
    }
}
