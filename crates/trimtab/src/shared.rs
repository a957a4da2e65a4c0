//! What the tasks of a running operator share: the engine, and the way to the server.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{
    api::Api,
    cache::{Store, WatchId},
    engine::{Engine, Start},
    events::Recorder,
    explain::History,
    kind::{Kind, KindId},
    metrics::Metrics,
    pass::Memory,
    preview::Rehearsal,
    signal::Signals,
    watch::{Watcher, Watches},
};

pub(crate) struct Shared {
    pub(crate) api: Api,
    /// The other clusters, by name. Every name that a kind can have is here.
    pub(crate) remotes: BTreeMap<Arc<str>, Api>,
    pub(crate) watches: Watches,
    pub(crate) signals: Signals,
    pub(crate) metrics: Metrics,
    pub(crate) events: Recorder,
    pub(crate) history: History,
    /// Seeded at random, so that nobody can choose two objects that hash alike.
    pub(crate) hasher: RandomState,
    /// Set if this is a plan, before any pass.
    pub(crate) rehearsal: OnceLock<Arc<Rehearsal>>,
    /// Tells the dispatcher that a pass may be due.
    pub(crate) work: Notify,
    engine: Mutex<Engine<Memory>>,
    /// Tells all who wait that a store has gained or lost its sight, or has closed.
    listings: Notify,
    /// Tells all who wait that a watch has started or a pass has ended.
    progress: Notify,
}

impl Shared {
    pub(crate) fn new(
        api: Api,
        engine: Engine<Memory>,
        remotes: BTreeMap<Arc<str>, Api>,
        signals: Signals,
        metrics: Metrics,
    ) -> Self {
        let (watches, events, history, hasher, rehearsal, work, listings, progress) = Default::default();
        Self {
            api,
            remotes,
            watches,
            signals,
            metrics,
            events,
            history,
            hasher,
            rehearsal,
            work,
            engine: Mutex::new(engine),
            listings,
            progress,
        }
    }

    /// Never hold this across an await, and feed stores through [`feed`](Self::feed).
    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine<Memory>> {
        self.engine.lock()
    }

    /// For those who must answer even if a user's mapper has hung with the engine locked.
    pub(crate) fn engine_within(&self, patience: Duration) -> Option<MutexGuard<'_, Engine<Memory>>> {
        self.engine.try_lock_for(patience)
    }

    /// The next pass that is due. Until it ends, its primary is as unready as the last pass left it.
    pub(crate) fn next_pass(&self) -> Option<Start<Memory>> {
        let mut engine = self.engine();
        let start = engine.poll_pass(Instant::now())?;
        engine.memory_mut(start.id).unready.clone_from(&start.memory.unready);
        Some(start)
    }

    /// Nothing is read from the watch, and no pass that needs it starts, until the list is done.
    pub(crate) fn list_again(&self, watcher: &Watcher) {
        self.feed(watcher.id, Store::require_list);
        watcher.list_again();
    }

    /// The way to the cluster that holds `kind`.
    pub(crate) fn api_of(&self, kind: &Kind) -> &Api {
        kind.coverage.cluster.as_ref().and_then(|name| self.remotes.get(name)).unwrap_or(&self.api)
    }

    pub(crate) fn kind(&self, kind: KindId) -> Arc<Kind> {
        self.engine().cache().kind(kind).clone()
    }

    pub(crate) fn feed<T>(&self, watch: WatchId, input: impl FnOnce(&mut Store) -> T) -> T {
        self.feed_locked(&mut self.engine(), watch, input)
    }

    /// [`feed`](Self::feed) as one step with whatever else the caller does to the engine.
    pub(crate) fn feed_locked<T>(
        &self,
        engine: &mut Engine<Memory>,
        watch: WatchId,
        input: impl FnOnce(&mut Store) -> T,
    ) -> T {
        let state = |store: &Store| (store.mark().is_some(), store.sight().clone());
        let before = state(engine.cache().store(watch));
        engine.note_time(Instant::now());
        let output = engine.feed(watch, input);
        let after = state(engine.cache().store(watch));
        if after != before {
            self.watches.get(watch).inspect(|watcher| watcher.note_sight(after.0));
            self.listings.notify_waiters();
        }
        if engine.has_work() {
            self.work.notify_one();
        }
        output
    }

    pub(crate) fn announce_progress(&self) {
        self.progress.notify_waiters();
    }

    /// Waits until `check` gives something, trying again whenever a watch starts or a pass ends.
    pub(crate) async fn until<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        until(&self.progress, check).await
    }

    pub(crate) fn announce_listings(&self) {
        self.listings.notify_waiters();
        self.work.notify_one();
    }

    /// Waits until `check` gives something, trying again whenever the sight of a store changes.
    pub(crate) async fn until_listings<T>(&self, check: impl FnMut() -> Option<T>) -> T {
        until(&self.listings, check).await
    }
}

pub(crate) async fn until<T>(signal: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let signalled = signal.notified();
        match check() {
            Some(found) => return found,
            None => signalled.await,
        }
    }
}
