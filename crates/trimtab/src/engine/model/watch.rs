//! The list-and-watch loop of one kind, as `Watcher` runs it.

use futures::future::{Either, select};

use super::{cases::Case, client::Failed, server::Server, state::Name, world::Handle};
use crate::{cache::Store, kind::KindId};

pub(super) struct Watcher {
    pub(super) world: Handle,
    pub(super) kind: KindId,
}

impl Watcher {
    pub(super) async fn run(self) {
        let mut needs_list = true;
        loop {
            needs_list = self.round(needs_list).await.is_err();
            self.world.pause().await;
        }
    }

    /// An error stands for any end that calls for a list: an expired version, or a server that cannot be reached.
    async fn round(&self, needs_list: bool) -> Result<(), Failed> {
        if needs_list || self.mark().is_none() {
            self.list().await?;
        } else {
            self.verify().await?;
        }
        let Some(mark) = self.mark() else { return Ok(()) };
        let settle_doubts = async {
            _ = self.world.trust(self.kind).await;
            std::future::pending().await
        };
        let (Either::Left((result, _)) | Either::Right((result, _))) =
            select(Box::pin(self.watch(mark)), Box::pin(settle_doubts)).await;
        result
    }

    fn mark(&self) -> Option<u32> {
        self.world.get().store(self.kind).mark().map(Server::read)
    }

    async fn verify(&self) -> Result<(), Failed> {
        let kind = self.kind;
        let check = self.world.get().feed(kind, Store::begin_check);
        let (shown, era) = self.world.with(|world| {
            let in_view = Name::all_of(kind).iter().filter_map(|name| Some(world.freshness.view(*name)?.version));
            (in_view.fold(world.links[kind.0].delivered, u32::max), world.server.era)
        });
        self.world.travel(era).await?;
        let (version, restored) = self.world.with(|world| (world.server.version(), world.links[kind.0].era != era));
        // A restore that leaves no trace in the versions is noticed only by the outage that comes with it.
        if restored && !(self.world.get().server.ordered && version < shown) {
            return Err(Failed);
        }
        self.world.travel(era).await?;

        let world = &mut *self.world.get();
        let (present, was_listed) = (world.server.spell(version), world.store(kind).mark().is_some());
        trace!(world, "watch {}: the server is at {present:?}", kind.0);
        world.feed(kind, |store| store.end_check(check, present));
        let rewound = world.store(kind).mark().is_none();
        assert!(rewound || !restored, "stale view: the check missed a restore");
        assert!(restored || rewound != was_listed, "wasted list: the check saw a restore where there was none");
        world.tally.reach_if(restored, Case::RestoreFoundByCheck);
        Ok(())
    }

    async fn list(&self) -> Result<(), Failed> {
        let kind = self.kind;
        let era = self.world.with(|world| {
            trace!(world, "watch {}: a list begins", kind.0);
            world.links[kind.0].listing = true;
            world.feed(kind, Store::begin_list);
            world.server.era
        });
        self.world.travel(era).await?;
        let (items, version) = self.world.with(|world| {
            trace!(world, "server: list at {:?}", world.server.spell(world.server.version()));
            (world.server.list(kind), world.server.version())
        });
        for item in items {
            self.world.travel(era).await.inspect_err(|_| self.world.get().tally.reach(Case::ListFailedMidway))?;
            trace!(self.world.get(), "watch {}: listed {item:?}", kind.0);
            self.world.get().feed(kind, |store| store.listed(item));
        }
        self.world.travel(era).await?;

        let world = &mut *self.world.get();
        trace!(world, "watch {}: the list ends", kind.0);
        let (held, end) = (world.store(kind).objects(None).count(), world.server.spell(version));
        world.feed(kind, |store| store.end_list(end));
        let shrank = world.store(kind).objects(None).count() < held;
        world.tally.reach_if(shrank, Case::DeletionFoundByList);
        let link = &mut world.links[kind.0];
        (link.era, link.listing, link.delivered) = (era, false, version);
        link.lists_ended += 1;
        Ok(())
    }

    async fn watch(&self, mut from: u32) -> Result<(), Failed> {
        let kind = self.kind;
        loop {
            let next = self.world.until(|world| {
                let link = world.links[kind.0];
                let over = link.timed_out || link.era != world.server.era || world.store(kind).mark().is_none();
                if over { Some(None) } else { world.server.event_after(from, kind).cloned().map(Some) }
            });
            let Some(event) = next.await else {
                let world = &mut *self.world.get();
                world.links[kind.0].timed_out = false;
                // The server sends a bookmark just before it ends a watch.
                if world.links[kind.0].era == world.server.era && world.server.event_after(from, kind).is_none() {
                    world.links[kind.0].delivered = world.server.version();
                    let version = world.server.spell(world.server.version());
                    trace!(world, "watch {}: bookmark at {version:?}", kind.0);
                    world.feed(kind, |store| store.bookmark(version));
                    world.tally.reach(Case::Bookmark);
                }
                return if world.faults > 0 && world.rng.bool() { Err(Failed) } else { Ok(()) };
            };
            self.world.pause().await;

            let world = &mut *self.world.get();
            if world.fault() {
                return Err(Failed);
            }
            trace!(world, "watch {}: {} {:?}", kind.0, if event.deleted { "deleted" } else { "stored" }, event.object);
            (from, world.links[kind.0].delivered) = (event.version, event.version);
            let doubts = world.store(kind).doubts().count();
            world.feed(kind, |store| store.watched(event.object, event.deleted));
            world.tally.reach_if(world.store(kind).doubts().count() > doubts, Case::AbsenceDoubtedAgain);
        }
    }
}
