//! Passes that read and write at random, through the same calls to the engine as the real `Pass`.

use std::{cell::Cell, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use super::{
    cases::Case,
    client::{Failed, Flight},
    gaze::{Gaze, Set},
    server::{Answer, PassId, Write},
    state::{Edit, Name},
    wakes::Record,
    world::{CONTROLLERS, Handle, World},
};
use crate::{
    cache::Reply,
    engine::{ControllerId, Ending, Next, Start},
    interest::{Depth, PrimaryId, SetLens, Step},
    object::{Life, Object},
};

const MAX_ATTEMPTS: usize = 3;

/// What a reconciler asks of its context.
#[derive(Clone, Copy)]
enum Call {
    Write,
    /// A get that bypasses the cache, as when ownership is confirmed.
    Fetch,
    List,
    Read(Gaze),
}

impl Call {
    fn any(world: &mut World) -> Self {
        let may_write = u32::from(world.writes_left > 0);
        let gaze = world.pick([Gaze::Whole, Gaze::Whole, Gaze::Phase, Gaze::Existence]);
        let odds = [(9 * may_write, Self::Write), (may_write, Self::Fetch), (3, Self::List), (7, Self::Read(gaze))];
        world.pick_by_weight(&odds)
    }
}

pub(super) struct Pass {
    world: Handle,
    number: PassId,
    id: PrimaryId,
    controller: ControllerId,
    page: Name,
    ending: Cell<Ending>,
    /// Set while other threads run between two of its steps with no await between them.
    preempted: Cell<bool>,
}

impl Pass {
    pub(super) fn new(handle: &Handle, start: Start<bool>) -> Self {
        let (world, Start { id, controller, object, cause, memory, .. }) = (&mut *handle.get(), start);
        world.passes += 1;
        let (number, page) = (world.passes, Name::of(&object.key));
        trace!(world, "pass {number}: controller {controller} starts on {object:?}, for {cause:?}");

        let uid = object.uid.parse().unwrap();
        let last = &mut world.records[controller][page as usize];
        assert!(!last.running, "two passes at once: pass {} still runs", last.pass);
        // Only a restore brings back a primary that was rightly forgotten.
        assert!(
            memory == (last.uid == uid) || (!memory && last.unsure),
            "misplaced memory: it must live as its UID does"
        );
        world.tally.reach_if(last.uid != uid && last.uid != 0, Case::PrimaryReplaced);
        *last = if memory {
            last.next(&cause, &world.server, &world.freshness, &mut world.tally)
        } else {
            Record::default()
        };
        (last.pass, last.uid, last.running, last.unsure) = (number, uid, true, world.freshness.is_recovering());

        let ending = Cell::new(Ending { complete: false, next: Next::Retry { at_least: Duration::ZERO } });
        let pass = Self { world: handle.clone(), number, id, controller, page, ending, preempted: Cell::new(false) };
        pass.saw_primary(world);
        pass
    }

    pub(super) async fn run(self) {
        if self.work().await.is_ok() {
            let (waits, again) = self.world.with(|world| (world.one_in(3), world.fault()));
            let next = if again { Next::After(Duration::from_secs(1)) } else { Next::Never };
            self.ending.set(Ending { complete: !waits, next });
        }
        self.world.pause().await;
    }

    async fn work(&self) -> Result<(), Failed> {
        self.world.current(self.page).await?;
        if self.world.with(|world| world.one_in(12) && world.writes_left > 0) {
            self.update(self.page, Some(Edit::Finalizer(true))).await?;
        }
        if self.world.with(|world| world.engine.look_afresh(self.id).map(|_| self.saw_primary(world))).is_none() {
            return Ok(());
        }
        if self.world.get().one_in(4) { self.reconcile_twice_at_once().await } else { self.reconcile().await }
    }

    async fn reconcile(&self) -> Result<(), Failed> {
        let calls = self.world.get().rng.u8(..4);
        for _ in 0..calls {
            let (name, call) = self.world.with(|world| (world.any_name(), Call::any(world)));
            match call {
                Call::Write => self.update(name, None).await?,
                Call::Fetch => self.world.refresh(name).await?,
                Call::List => self.list().await?,
                Call::Read(gaze) => self.read(name, gaze).await?,
            }
        }
        Ok(())
    }

    /// Like `try_join!`: the two take turns only at an await, and a failure of one cancels the other.
    async fn reconcile_twice_at_once(&self) -> Result<(), Failed> {
        let mut strands = vec![Box::pin(self.reconcile()), Box::pin(self.reconcile())];
        poll_fn(|cx| {
            if !self.preempted.get() {
                strands.reverse();
            }
            while let Some(Poll::Ready(result)) = strands.last_mut().map(|strand| strand.as_mut().poll(cx)) {
                result?;
                strands.pop();
            }
            if strands.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Lets other threads run, but not the pass's other strand.
    async fn preempt(&self) {
        self.preempted.set(true);
        self.world.pause().await;
        self.preempted.set(false);
    }

    async fn read(&self, name: Name, gaze: Gaze) -> Result<(), Failed> {
        let floor = self.world.get().freshness.floor();
        let object = self.world.current(name).await?;
        let place = self.world.with(|world| {
            let state = world.server.state_of(name, object.as_ref());
            world.freshness.check_read(&world.server, floor, name, Gaze::Whole, state);
            world.tally.reach_if(state.is_none(), Case::Miss);
            world.tally.reach_if(name != self.page && name.kind() == self.page.kind(), Case::ReadAnotherPrimary);
            world.freshness.place(name)
        });
        self.preempt().await;
        self.look(name, gaze, object.as_ref(), place);
        Ok(())
    }

    fn look(&self, name: Name, gaze: Gaze, object: Option<&Arc<Object>>, place: usize) {
        let world = &mut *self.world.get();
        trace!(world, "pass {}: sees {gaze:?} of {name:?}: {object:?}", self.number);
        world.engine.look(self.id, &world.address(name), gaze.lens(), object);
        let state = world.server.state_of(name, object);
        world.records[self.controller][self.page as usize].saw(name, gaze, state, place, &mut world.tally);
    }

    async fn list(&self) -> Result<(), Failed> {
        let (set, depth, floor) = self.world.with(|world| {
            let set = world.pick([Set::Pages, Set::ThingsAtHome, Set::Labelled, Set::Targeting(Name::P)]);
            let depth = if world.one_in(4) { Depth::Membership } else { Depth::Members };
            (set, depth, world.freshness.floor())
        });
        self.world.trust(set.kind()).await?;
        self.preempt().await;

        let (world, gaze) = (&mut *self.world.get(), Gaze::Member(set, depth));
        let query = set.query(&mut world.engine, world.by_target);
        let members = world.engine.look_at_set(self.id, SetLens { query, depth });
        trace!(world, "pass {}: sees {gaze:?}: {:?}", self.number, members.values());
        for &name in Name::all_of(set.kind()) {
            let got = world.server.state_of(name, members.get(&world.address(name).key));
            let expected = world.freshness.view(name).filter(|state| gaze.shows(name, Some(*state)).is_some());
            assert_eq!(got, expected, "wrong members: {name:?} in {set:?}");
            world.freshness.check_read(&world.server, floor, name, gaze, got);
            self.saw_in_view(world, name, gaze);
        }
        Ok(())
    }

    /// Makes the given edit, or any that suits the object, and tries again after a conflict.
    async fn update(&self, name: Name, mut edit: Option<Edit>) -> Result<(), Failed> {
        self.world.get().writes_left -= 1;
        let mut first = None;
        for attempt in 0..MAX_ATTEMPTS {
            let object = self.world.current(name).await?;
            let before = self.world.get().server.state_of(name, object.as_ref());
            let uid = before.map(|state| state.uid);
            if *first.get_or_insert(uid) != uid || (attempt == 0 && edit.is_some() && uid.is_none()) {
                return Ok(());
            }
            let edit = *edit.get_or_insert_with(|| {
                let rng = &mut self.world.get().rng;
                match before {
                    None => Edit::any_creation(rng),
                    Some(_) if rng.u8(..8) == 0 => Edit::Apply(rng.u8(..2)),
                    Some(state) => Edit::any_change(rng, state.deleting),
                }
            });
            self.preempt().await;
            if self.send(object, Write { name, before, edit, author: Some(self.number) }).await? {
                self.world.get().tally.reach_if(attempt > 0, Case::ResentAfterConflict);
                return Ok(());
            }
        }
        Err(Failed)
    }

    /// Returns `false` if `before` was out of date.
    async fn send(&self, before: Option<Arc<Object>>, write: Write) -> Result<bool, Failed> {
        let name = write.name;
        let (lists_ended, landings) =
            self.world.with(|world| (world.links[name.kind().0].lists_ended, world.landings[name as usize]));
        let mut flight = Flight::begin(&self.world, name, Some(write));
        if self.world.with(|world| world.fault() && world.rng.bool()) {
            flight.refuse();
            return Err(Failed);
        }
        let (after, case) = match flight.fetch().await? {
            Answer::Deleted => (None, Some(Case::DeleteWithoutVersion)),
            Answer::Object(object) if object.life == Life::Released => (None, Some(Case::LastFinalizerRemoved)),
            Answer::Object(object) => {
                let unchanged = before.as_ref().is_some_and(|before| before.version == object.version);
                (Some(object), unchanged.then_some(Case::NoOpWrite))
            }
            Answer::NotFound | Answer::Conflict => {
                flight.land(Reply::Unknown);
                let version = |object: Arc<Object>| (object.uid.clone(), object.version.clone());
                let moved = self.world.current(name).await?.map(version) != before.map(version);
                return if moved { Ok(false) } else { Err(Failed) };
            }
        };
        flight.land(after.clone().map_or_else(|| Reply::Gone(before.as_ref().unwrap().uid.clone()), Reply::Object));
        self.world.with(|world| {
            case.into_iter().for_each(|case| world.tally.reach(case));
            world.tally.reach_if(world.flights > 0, Case::ConcurrentRequests);
            // Without an order, nothing says whether a list or another response came before or after the write.
            let link = world.links[name.kind().0];
            let raced = link.listing || link.lists_ended > lists_ended || world.landings[name as usize] > landings + 1;
            self.record(world).unsure |= raced && !world.server.ordered;
        });
        self.preempt().await;

        let place = flight.place.unwrap();
        self.world.with(|world| {
            trace!(world, "pass {}: wrote {name:?} from {before:?} to {after:?}", self.number);
            world.engine.wrote(self.id, &Step { address: world.address(name), before, after: after.clone() });
            // A primary's deletion is news whoever asked for it, since a cleanup must follow.
            let deleting = [write.before, world.server.history(name)[place].state].map(|it| it.map(|it| it.deleting));
            if name == self.page && deleting[0] != deleting[1] {
                return world.tally.reach(Case::DeletedItself);
            }
            world.records[self.controller][self.page as usize].wrote(&world.server, write, place, &mut world.tally);
        });
        if matches!(write.edit, Edit::Apply(_)) {
            self.look(name, Gaze::Applied, after.as_ref(), place);
        }
        Ok(true)
    }

    /// Tells the oracle what the engine shows every pass unasked.
    fn saw_primary(&self, world: &mut World) {
        let (gaze, maps) = CONTROLLERS[self.controller];
        self.record(world).start_over();
        self.saw_in_view(world, self.page, gaze);
        let mapped = Set::Targeting(self.page);
        for &name in Name::all_of(mapped.kind()).iter().filter(|_| maps) {
            self.saw_in_view(world, name, Gaze::Member(mapped, Depth::Mapped));
        }
    }

    fn saw_in_view(&self, world: &mut World, name: Name, gaze: Gaze) {
        let (state, place) = (world.freshness.view(name), world.freshness.place(name));
        world.records[self.controller][self.page as usize].saw(name, gaze, state, place, &mut world.tally);
    }

    fn record<'w>(&self, world: &'w mut World) -> &'w mut Record {
        &mut world.records[self.controller][self.page as usize]
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let (world, ending) = (&mut *self.world.get(), self.ending.get());
        trace!(world, "pass {}: {ending:?}", self.number);
        world.engine.finish(self.id, ending, true, world.now);
        let record = &mut world.records[self.controller][self.page as usize];
        record.timed = ending.next != Next::Never;
        record.finish(ending.complete, &world.freshness);
    }
}
