//! Requests about one object, made as `Shared` makes them, over a network that delays and loses them.

use std::sync::Arc;

use super::{
    cases::Case,
    server::{Answer, Write},
    state::Name,
    world::Handle,
};
use crate::{
    cache::{Reply, Ticket},
    kind::KindId,
    object::Object,
};

const MAX_REFRESHES: usize = 5;

/// A request failed, and so does the pass that made it.
pub(super) struct Failed;

impl Handle {
    /// One way across the network, on a connection made in `era`.
    pub(super) async fn travel(&self, era: u32) -> Result<(), Failed> {
        self.pause().await;
        if self.with(|world| world.fault() || world.server.era != era) { Err(Failed) } else { Ok(()) }
    }

    pub(super) async fn current(&self, name: Name) -> Result<Option<Arc<Object>>, Failed> {
        let key = self.get().address(name).key;
        for _ in 0..MAX_REFRESHES {
            self.until_listed(name.kind()).await;
            if !self.get().store(name.kind()).is_in_doubt(&key) {
                return Ok(self.get().cached(name).cloned());
            }
            self.refresh(name).await?;
            self.get().tally.reach(Case::DoubtSettledByReader);
        }
        Err(Failed)
    }

    pub(super) async fn trust(&self, kind: KindId) -> Result<(), Failed> {
        self.until_listed(kind).await;
        let doubts: Vec<_> = self.get().store(kind).doubts().map(Name::of).collect();
        for name in doubts {
            self.current(name).await?;
        }
        Ok(())
    }

    async fn until_listed(&self, kind: KindId) {
        self.until(|world| world.store(kind).mark().map(drop)).await;
    }

    pub(super) async fn refresh(&self, name: Name) -> Result<(), Failed> {
        let mut flight = Flight::begin(self, name, None);
        match flight.fetch().await? {
            Answer::Object(object) => flight.land(Reply::Object(object)),
            _ => flight.land(Reply::Absent),
        }
        Ok(())
    }
}

/// A request in flight. Dropped without an answer, it leaves the key in doubt, and its write may still arrive.
pub(super) struct Flight<'a> {
    world: &'a Handle,
    name: Name,
    /// The write, until the server has it. A get has none.
    unserved: Option<Write>,
    /// Where the write left its object, if the server carried it out.
    pub(super) place: Option<usize>,
    ticket: Option<Ticket>,
    era: u32,
}

impl<'a> Flight<'a> {
    pub(super) fn begin(handle: &'a Handle, name: Name, write: Option<Write>) -> Self {
        let mut world = handle.get();
        trace!(world, "  sending {} of {name:?}", write.map_or("a get".into(), |write| format!("{:?}", write.edit)));
        let key = world.address(name).key;
        let ticket = Some(world.feed(name.kind(), |store| store.begin_request(&key)));
        world.flights += 1;
        Self { world: handle, name, unserved: write, place: None, ticket, era: world.server.era }
    }

    pub(super) async fn fetch(&mut self) -> Result<Answer, Failed> {
        self.world.travel(self.era).await?;
        let answer = self.world.with(|world| {
            let Some(write) = self.unserved.take() else {
                trace!(world, "server: get of {:?}: {:?}", self.name, world.server.get(self.name));
                return world.server.get(self.name);
            };
            let answer = world.serve(write);
            self.place = matches!(answer, Answer::Object(_) | Answer::Deleted).then(|| world.server.latest(self.name));
            answer
        });
        self.world.travel(self.era).await.inspect_err(|_| self.world.get().tally.reach(Case::ResponseLost))?;
        Ok(answer)
    }

    /// The server turns the write down without looking at its object.
    pub(super) fn refuse(mut self) {
        self.unserved = None;
        self.land(Reply::Refused);
    }

    pub(super) fn land(&mut self, reply: Reply) {
        let Some(ticket) = self.ticket.take() else { return };
        let (world, name, kind) = (&mut *self.world.get(), self.name, self.name.kind());
        trace!(world, "  a request about {name:?} ends: {reply:?}");
        if let Reply::Object(object) = &reply {
            let link = world.links[kind.0];
            let version = world.server.state_of(name, Some(object)).map(|state| state.version);
            let watched = version <= Some(link.delivered);
            let overtaken = world.freshness.view(name).map(|state| state.version) > version;
            world.tally.reach(if watched { Case::EventBeforeResponse } else { Case::ResponseBeforeEvent });
            world.tally.reach_if(overtaken && !watched, Case::ResponseOvertaken);
            world.tally.reach_if(link.listing, Case::ResponseDuringList);
        }
        let was_listed = world.store(kind).mark().is_some();
        world.feed(kind, |store| store.end_request(ticket, reply));
        if was_listed && world.store(kind).mark().is_none() {
            assert!(world.freshness.is_recovering(), "wasted list: a response was taken for a sign of a restore");
            world.tally.reach(Case::RestoreFoundByResponse);
        }
        world.flights -= 1;
        world.landings[name as usize] += 1;
        self.place.into_iter().for_each(|place| world.freshness.write_returned(name, place));
        world.strays.extend(self.unserved.take().filter(|_| world.server.era == self.era));
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.land(Reply::Unknown);
        }
    }
}
