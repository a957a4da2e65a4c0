//! Cache, interests and queues joined: everything that decides who runs when, with no I/O and no clock.

mod departure;
#[cfg(test)]
mod fixture;
mod gate;
mod inspect;
#[cfg(test)]
mod model;
mod outside;
mod pace;
mod primary;
mod shards;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use slab::Slab;

pub(crate) use self::inspect::{Glimpse, Position};
pub(crate) use self::pace::Load;
use self::{departure::Departures, pace::Pace, primary::Primary, shards::Portion};
use crate::{
    cache::{Cache, Change, IndexId, Members, Query, Rewiring, Store, Term, WatchId},
    interest::{Audience, Depth, Differs, Filters, Lens, PrimaryId, Reading, SetLens, Step},
    kind::{Address, Kind, KindId},
    object::{Key, Object, View},
    queue::{Backoff, Cause, Queue, Turn},
    sparse::Sparse,
};

/// A controller's place among those of its operator.
pub(crate) type ControllerId = usize;

/// What the engine needs to know of a controller.
pub(crate) struct Terms {
    pub(crate) kind: KindId,
    /// How a pass looks at its primary.
    pub(crate) lens: Lens,
    /// Indexes whose values are keys of primaries.
    pub(crate) mappers: Vec<(KindId, IndexId)>,
    /// No pass starts until these have been listed in its primary's namespace.
    pub(crate) needs: Vec<KindId>,
    pub(crate) workers: usize,
    pub(crate) backoff: Backoff,
}

struct Controller {
    terms: Terms,
    primaries: HashMap<Key, PrimaryId>,
    queue: Queue,
    running: usize,
    /// Those whose turn came before their namespace could be seen.
    parked: BTreeMap<Key, Cause>,
    pace: Pace,
    filters: Filters,
    departures: Departures,
}

/// A pass that the caller must run, and then [`finish`](Engine::finish) whatever happens.
pub(crate) struct Start<M> {
    pub(crate) id: PrimaryId,
    pub(crate) controller: ControllerId,
    pub(crate) object: Arc<Object>,
    pub(crate) cause: Cause,
    /// The failures in a row so far.
    pub(crate) attempt: u32,
    /// Whether the primary has left the view, and `object` is its last known state.
    pub(crate) farewell: bool,
    pub(crate) memory: M,
}

/// How a pass ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// Whether it looked at all that it needs. If not, what earlier passes looked at still counts.
    pub(crate) complete: bool,
    pub(crate) next: Next,
}

/// When to run again if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Never,
    After(Duration),
    Retry {
        at_least: Duration,
    },
    /// A retry with no backoff.
    RetryAfter(Duration),
}

impl Next {
    pub(crate) fn no_later_than(self, limit: Duration) -> Self {
        match self {
            Self::Never => Self::After(limit),
            Self::After(delay) => Self::After(delay.min(limit)),
            Self::Retry { .. } | Self::RetryAfter(_) => self,
        }
    }
}

/// `M` is what a primary's passes hand on to one another. It dies with the primary.
pub(crate) struct Engine<M> {
    cache: Cache,
    controllers: Vec<Controller>,
    primaries: Slab<Primary<M>>,
    audience: Audience,
    portion: Portion,
    rng: fastrand::Rng,
    passes: u64,
}

impl<M: Default> Engine<M> {
    pub(crate) fn new(cache: Cache, controllers: Vec<Terms>, rng: fastrand::Rng) -> Self {
        let controller = |terms| Controller {
            terms,
            primaries: HashMap::default(),
            queue: Queue::default(),
            running: 0,
            parked: BTreeMap::new(),
            pace: Pace::default(),
            filters: Filters::default(),
            departures: Departures::default(),
        };
        let controllers = controllers.into_iter().map(controller).collect();
        let (primaries, audience, portion) = Default::default();
        Self { cache, controllers, primaries, audience, portion, rng, passes: 0 }
    }

    pub(crate) fn filter(&mut self, controller: ControllerId, kind: KindId, filters: &[Differs]) {
        self.controllers[controller].filters.set(kind, filters);
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    /// For what moves no view: kinds, indexes and bodies.
    pub(crate) fn cache_mut(&mut self) -> &mut Cache {
        &mut self.cache
    }

    /// Gives a store an event, a list item or a response, and wakes those whom the result concerns.
    pub(crate) fn feed<T>(&mut self, watch: WatchId, input: impl FnOnce(&mut Store) -> T) -> T {
        let store = self.cache.store(watch);
        let (at_start, was_readable) = (store.mark().is_none(), store.sight().is_readable());
        let output = match self.cache.store_mut(watch) {
            Some(store) => input(store),
            None => input(&mut Store::default()),
        };
        while let Some(change) = self.cache.poll_change(watch) {
            self.spread(&change, at_start);
        }
        if !was_readable && self.cache.store(watch).sight().is_readable() {
            self.unpark(Some(watch));
        }
        output
    }

    /// Watches `kind` in just these namespaces. To those who looked at it, what is no longer covered has gone.
    pub(crate) fn rewire<'a>(&mut self, kind: KindId, namespaces: impl Iterator<Item = Option<&'a str>>) -> Rewiring {
        let rewiring = self.cache.rewire(kind, namespaces);
        rewiring.dropped.iter().for_each(|change| self.spread(change, false));
        self.unpark(None);
        rewiring
    }

    fn spread(&mut self, change: &Change, at_start: bool) {
        let kind = self.cache.kind(change.address.kind).clone();
        let [old, new] = [&change.old, &change.new].map(|side| side.as_ref().map(|object| View::new(&kind, object)));
        let (old, new) = (old.as_ref(), new.as_ref());
        // A primary that has come with a shard is no news in itself.
        let at_start = at_start || old.is_some_and(|old| old.is_stub());

        for controller in 0..self.controllers.len() {
            let terms = &self.controllers[controller].terms;
            if terms.kind == change.address.kind && terms.lens.differs(old, new) {
                let cause = if at_start { Cause::Start } else { Cause::Change(change.address.clone()) };
                self.primary_changed(controller, change, cause);
            }
        }

        for id in self.audience.near(change) {
            let (primary, Some(interests)) = (&mut self.primaries[id], self.audience.of(id)) else { continue };
            let Controller { queue, pace, filters, .. } = &mut self.controllers[primary.controller];
            match &mut primary.run {
                Some(run) => run.note(interests, change),
                None if queue.is_next_for_a_change(id) => {}
                None if interests.see(change, old, new, filters) => {
                    queue.push(id, Cause::Change(change.address.clone()));
                }
                None => pace.wakeups_avoided += 1,
            }
        }
    }

    fn primary_changed(&mut self, controller: ControllerId, change: &Change, cause: Cause) {
        let key = &change.address.key;
        let known = self.controllers[controller].primaries.get(key).copied();
        if let Some(id) = known {
            let same = change.new.as_ref().filter(|new| new.uid == self.primaries[id].uid);
            self.primaries[id].orphans |= same.is_some_and(|new| new.is_orphaning());
            // A running primary is judged when its pass ends.
            if self.follow_departure(id, change) || self.primaries[id].run.is_some() {
                return;
            }
            if same.is_some() {
                return self.controllers[controller].queue.push(id, cause);
            }
            self.forget(id);
        }
        if let Some(new) = &change.new {
            self.admit(controller, new, cause);
        }
    }

    fn admit(&mut self, controller: ControllerId, object: &Object, cause: Cause) {
        // A stub may not even have the right name. If it is ours, the list that makes it whole admits it.
        if object.is_stub() {
            return;
        }
        // Another replica's primary is followed only if its farewell could fall to this one.
        if !self.portion.includes(&object.key) && !self.controllers[controller].departures.are_wanted() {
            return;
        }
        let id = self.primaries.insert(Primary::new(controller, object));
        self.controllers[controller].primaries.insert(object.key.clone(), id);
        self.controllers[controller].queue.push(id, cause);
    }

    fn forget(&mut self, id: PrimaryId) {
        let primary = self.primaries.remove(id);
        let controller = &mut self.controllers[primary.controller];
        controller.primaries.remove(&primary.key);
        controller.primaries.shrink_if_sparse();
        controller.parked.remove(&primary.key);
        controller.queue.remove(id);
        self.audience.remove(id);
        if self.primaries.is_empty() {
            self.primaries.shrink_to_fit();
        }
    }

    /// Forgets a primary, and admits whatever has its name now.
    fn replace(&mut self, id: PrimaryId) {
        let (address, controller) = (self.address(id), self.primaries[id].controller);
        self.forget(id);
        if let Some(successor) = self.cache.get(&address).cloned() {
            self.admit(controller, &successor, Cause::Change(address));
        }
    }

    /// The next pass that is due and has a free worker.
    pub(crate) fn poll_pass(&mut self, now: Instant) -> Option<Start<M>> {
        let Turn { primary: id, cause, waited } = self.controllers.iter_mut().find_map(|controller| {
            controller.queue.handle_time(now);
            let has_work = controller.queue.depth() > 0 && controller.running < controller.terms.workers;
            let may_start = has_work && controller.sees_the_cluster(&self.cache);
            may_start.then(|| controller.next_turn(&mut self.primaries, &self.cache, &self.portion, now))?
        })?;
        let object = self.begin_farewell(id).or_else(|| self.look_afresh(id))?;
        let primary = &mut self.primaries[id];
        self.controllers[primary.controller].running += 1;
        self.passes += 1;
        primary.run.get_or_insert_default().waited = waited;
        // Only a retry counts: changes that arrive during an outage must not use up the backoff.
        if cause == Cause::Retry {
            primary.retries = primary.retries.saturating_add(1);
        }
        let memory = std::mem::take(&mut primary.memory);
        let farewell = primary.departed.is_some();
        Some(Start { id, controller: primary.controller, object, cause, attempt: primary.retries, farewell, memory })
    }

    /// Starts a pass's reading, or starts it over: the primary as it is now, and what mappers tie to it.
    pub(crate) fn look_afresh(&mut self, id: PrimaryId) -> Option<Arc<Object>> {
        let object = self.present(id)?.clone();
        let primary = &mut self.primaries[id];
        let terms = &self.controllers[primary.controller].terms;
        let mut reading = Reading::default();
        reading.look(&Address { kind: terms.kind, key: primary.key.clone() }, terms.lens.clone(), Some(&object));
        for &(kind, index) in &terms.mappers {
            let query = Query::by_term(kind, Term { index, value: Some(primary.key.as_str().into()) });
            let members = self.cache.members(&query);
            reading.look_at_set(SetLens { query, depth: Depth::Mapped }, members);
        }
        primary.run.get_or_insert_default().reading = reading;
        Some(object)
    }

    /// The primary in the present view, unless it has gone or been replaced.
    pub(crate) fn present(&self, id: PrimaryId) -> Option<&Arc<Object>> {
        self.cache.get(&self.address(id)).filter(|object| object.uid == self.primaries[id].uid)
    }

    /// Whether the primary has been seen to be deleted with the policy that leaves its children behind.
    pub(crate) fn orphans(&self, id: PrimaryId) -> bool {
        self.primaries[id].orphans
    }

    fn address(&self, id: PrimaryId) -> Address {
        let primary = &self.primaries[id];
        Address { kind: self.controllers[primary.controller].terms.kind, key: primary.key.clone() }
    }

    /// Records that a running pass saw `seen` at `address`.
    pub(crate) fn look(&mut self, id: PrimaryId, address: &Address, lens: Lens, seen: Option<&Arc<Object>>) {
        let lens = self.controllers[self.primaries[id].controller].filters.narrow(address.kind, lens);
        if let Some(run) = &mut self.primaries[id].run {
            run.reading.look(address, lens, seen);
        }
    }

    /// Answers a query for a running pass, and records the answer.
    pub(crate) fn look_at_set(&mut self, id: PrimaryId, lens: SetLens) -> Members {
        let members = self.cache.members(&lens.query);
        if let Some(run) = &mut self.primaries[id].run {
            run.reading.look_at_set(lens, members.clone());
        }
        members
    }

    /// Records a running pass's own write. The response goes to the store separately, through [`feed`](Self::feed).
    pub(crate) fn wrote(&mut self, id: PrimaryId, step: &Step) {
        let [was_deleting, is_deleting] = [&step.before, &step.after].map(|it| it.as_ref().map(|it| it.is_deleting()));
        // A primary's deletion stays news even to the pass that asked for it, since a cleanup must follow.
        if step.address == self.address(id) && was_deleting != is_deleting {
            return;
        }
        self.controllers[self.primaries[id].controller].pace.wakeups_avoided += 1;
        if let Some(run) = &mut self.primaries[id].run {
            run.reading.wrote(&self.cache, step);
        }
    }

    /// How earlier passes of this primary looked at an object.
    pub(crate) fn earlier_lenses(&self, id: PrimaryId, address: &Address) -> &[Lens] {
        self.audience.of(id).map_or(&[], |interests| interests.lenses(address))
    }

    /// Records that a running pass has been shown the bodies of a set's members.
    pub(crate) fn show(&mut self, id: PrimaryId, kind: KindId, wholes: &Members) {
        if let Some(run) = &mut self.primaries[id].run {
            run.reading.show(kind, wholes.values());
        }
    }

    /// The objects of the `wanted` kinds that a running pass has been shown.
    pub(crate) fn shown(&self, id: PrimaryId, wanted: fn(&Kind) -> bool) -> Vec<Arc<Object>> {
        let shown = self.primaries[id].run.iter().flat_map(|run| run.reading.shown());
        shown.filter(|(kind, _)| wanted(self.cache.kind(*kind))).map(|(_, object)| object.clone()).collect()
    }

    /// Whether another pass would follow this running one if it ended now.
    pub(crate) fn is_outdated(&self, id: PrimaryId) -> bool {
        let filters = &self.controllers[self.primaries[id].controller].filters;
        self.primaries[id].run.as_ref().is_some_and(|run| run.reading.outdated_by(&self.cache, filters).is_some())
    }

    pub(crate) fn finish(&mut self, id: PrimaryId, ending: Ending, memory: M, now: Instant) {
        let Some(run) = self.primaries[id].run.take() else { return };
        let (address, controller) = (self.address(id), self.primaries[id].controller);
        self.controllers[controller].running -= 1;

        match (self.primaries[id].departed.is_some(), run.farewell) {
            (true, false) => {
                self.primaries[id].memory = memory;
                return self.call_farewell(id);
            }
            (true, true) if !ending.complete => {}
            (false, false) if self.present(id).is_some() => {}
            _ => return self.replace(id),
        }
        if !self.portion.includes(&address.key) {
            return self.let_go(id);
        }

        let Controller { terms, queue, pace, filters, .. } = &mut self.controllers[controller];
        queue.note_time(now);
        let mut outdated = None;
        self.audience.revise(id, |earlier| {
            let interests;
            (interests, outdated) = run.conclude(earlier, ending.complete, &self.cache, filters);
            interests.without(&address, &terms.lens)
        });

        let primary = &mut self.primaries[id];
        primary.memory = memory;
        let timer = match ending.next {
            Next::Never => None,
            Next::After(delay) => Some((Cause::Schedule, delay)),
            Next::RetryAfter(delay) => Some((Cause::Retry, delay)),
            Next::Retry { at_least } => Some((
                Cause::Retry,
                terms.backoff.delay(primary.retries.saturating_add(1), &mut self.rng).max(at_least),
            )),
        };
        match ending.next {
            Next::Retry { .. } | Next::RetryAfter(_) => pace.retries += 1,
            _ => primary.retries = 0,
        }
        match (outdated, timer) {
            (Some(changed), _) => queue.push(id, Cause::Change(changed)),
            (None, Some((cause, Duration::ZERO))) => queue.push(id, cause),
            // A delay too long to represent is never over.
            (None, Some((cause, delay))) => _ = now.checked_add(delay).map(|due| queue.schedule(id, cause, due)),
            (None, None) => {}
        }
    }

    /// When [`poll_pass`](Self::poll_pass) next has something to do, if nothing else happens.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.controllers.iter().filter_map(|controller| controller.queue.next_timer()).min()
    }

    /// Whether a primary is in line and its controller has a free worker.
    pub(crate) fn has_work(&self) -> bool {
        self.controllers.iter().any(|c| c.queue.depth() > 0 && c.running < c.terms.workers)
    }

    pub(crate) fn runs_a_pass(&self) -> bool {
        self.controllers.iter().any(|controller| controller.running > 0)
    }

    /// How many passes there have been, if none is running or in line.
    pub(crate) fn passes_if_idle(&self) -> Option<u64> {
        self.controllers
            .iter()
            .all(|c| c.running == 0 && c.queue.depth() == 0 && c.parked.is_empty())
            .then_some(self.passes)
    }

    /// Each primary's controller and key, and what its last pass left behind.
    pub(crate) fn memories(&self) -> impl Iterator<Item = (ControllerId, &Key, &M)> {
        self.primaries.iter().map(|(_, primary)| (primary.controller, &primary.key, &primary.memory))
    }

    /// What [`memories`](Self::memories) shows of a running primary, whose pass has taken the real one.
    pub(crate) fn memory_mut(&mut self, id: PrimaryId) -> &mut M {
        &mut self.primaries[id].memory
    }

    /// Whether nothing at all is remembered.
    #[cfg(test)]
    fn is_empty(&self) -> bool {
        let unused = |c: &Controller| c.primaries.is_empty() && c.queue.depth() == 0 && c.queue.next_timer().is_none();
        self.cache.is_empty()
            && self.primaries.is_empty()
            && self.audience.is_empty()
            && self.controllers.iter().all(unused)
    }
}
