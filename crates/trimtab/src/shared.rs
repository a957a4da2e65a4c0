//! What the tasks of a running operator share: the engine, and the way to the server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{
    Error, Result,
    api::{Api, ApiError, Request},
    cache::{Reply, Store, Ticket, WatchId},
    engine::Engine,
    events::Recorder,
    kind::{Address, Kind, KindId},
    metrics::Metrics,
    object::Object,
    pass::Memory,
    signal::Signals,
    watch::Watcher,
};

/// A get leaves a key in doubt only if something raced it, so a few in a row mean that something is wrong.
const MAX_REFRESHES: usize = 5;

pub(crate) struct Shared {
    pub(crate) api: Api,
    pub(crate) watchers: Vec<Watcher>,
    pub(crate) signals: Signals,
    pub(crate) metrics: Metrics,
    pub(crate) events: Recorder,
    /// Tells the dispatcher that a pass may be due.
    pub(crate) work: Notify,
    engine: Mutex<Engine<Memory>>,
    /// Tells all who wait that a store has gained or lost its list.
    listings: Notify,
    /// Tells all who wait that a watch has started or a pass has ended.
    progress: Notify,
}

impl Shared {
    pub(crate) fn new(
        api: Api,
        engine: Engine<Memory>,
        watchers: Vec<Watcher>,
        signals: Signals,
        metrics: Metrics,
    ) -> Self {
        let (events, work, listings, progress) = Default::default();
        Self { api, watchers, signals, metrics, events, work, engine: Mutex::new(engine), listings, progress }
    }

    /// Never hold this across an await, and feed stores through [`feed`](Self::feed).
    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine<Memory>> {
        self.engine.lock()
    }

    /// For those who must answer even if a user's mapper has hung with the engine locked.
    pub(crate) fn engine_within(&self, patience: Duration) -> Option<MutexGuard<'_, Engine<Memory>>> {
        self.engine.try_lock_for(patience)
    }

    /// Lists every kind again, and starts no pass of a controller until that is done for all that it uses.
    pub(crate) fn catch_up(&self) {
        self.engine().require_lists(Instant::now());
        self.watchers.iter().for_each(Watcher::list_again);
    }

    pub(crate) fn kind(&self, kind: KindId) -> Arc<Kind> {
        self.engine().cache().kind(kind).clone()
    }

    pub(crate) fn feed<T>(&self, watch: WatchId, input: impl FnOnce(&mut Store) -> T) -> T {
        let mut engine = self.engine();
        let was_listed = engine.cache().store(watch).mark().is_some();
        engine.note_time(Instant::now());
        let output = engine.feed(watch, input);
        if was_listed != engine.cache().store(watch).mark().is_some() {
            self.watchers.iter().filter(|watcher| watcher.id == watch).for_each(|w| w.set_synced(!was_listed));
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

    pub(crate) async fn until_unlisted(&self, watch: WatchId) {
        until(&self.listings, || self.engine().cache().store(watch).mark().is_none().then_some(())).await;
    }

    /// The object at `address`, at least as new as any write to it that has returned, with or without an answer.
    pub(crate) async fn current(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        let watch = self.watch_of(address)?;
        for _ in 0..MAX_REFRESHES {
            let read = |store: &Store| (!store.is_in_doubt(&address.key)).then(|| store.get(&address.key).cloned());
            match self.read_listed(watch, read).await {
                Some(object) => return Ok(object),
                None => self.refresh(address).await?,
            }
        }
        let kind = self.kind(address.kind);
        Err(Error::retry(format_args!("cannot tell what has become of {kind} {}", address.key)).reason("Unknown"))
    }

    /// Makes the view of a whole kind as good as [`current`](Self::current) makes that of one object.
    pub(crate) async fn trust(&self, kind: KindId, namespace: Option<&str>) -> Result<()> {
        let watches = self.engine().cache().watches(kind, namespace);
        for watch in watches {
            let doubts = |store: &Store| {
                let relevant = store.doubts().filter(|key| namespace.is_none() || key.namespace() == namespace);
                relevant.cloned().collect::<Vec<_>>()
            };
            for key in self.read_listed(watch, doubts).await {
                self.current(&Address { kind, key }).await?;
            }
        }
        Ok(())
    }

    async fn read_listed<T>(&self, watch: WatchId, read: impl Fn(&Store) -> T) -> T {
        let check = || {
            let engine = self.engine();
            let store = engine.cache().store(watch);
            store.mark().map(|_| read(store))
        };
        until(&self.listings, check).await
    }

    /// Brings the view of one object up to the server's.
    pub(crate) async fn refresh(&self, address: &Address) -> Result<()> {
        let (kind, flight) = (self.kind(address.kind), self.begin_request(address)?);
        let answer = self.api.fetch(Request::get(&kind, &address.key)).await;
        match answer.and_then(|body| serde_json::from_slice(&body).map_err(ApiError::broken)) {
            Ok(object) => flight.land(Reply::Object(object)),
            Err(error) if error.is_absence_of(&address.key) => flight.land(Reply::Absent),
            Err(error) => return Err(error.about("get", &kind, &address.key)),
        }
        Ok(())
    }

    /// Call before any request about one object.
    fn begin_request(&self, address: &Address) -> Result<Flight<'_>> {
        let watch = self.watch_of(address)?;
        let ticket = Some(self.feed(watch, |store| store.begin_request(&address.key)));
        Ok(Flight { shared: self, watch, ticket, written: None })
    }

    /// Call before any write.
    pub(crate) fn begin_write(&self, address: &Address) -> Result<Flight<'_>> {
        let mut flight = self.begin_request(address)?;
        flight.written = Some(address.clone());
        Ok(flight)
    }

    /// The same object may be cached at other API versions, whose stores cannot use a response in this one.
    fn doubt_other_versions(&self, address: &Address) {
        let mut engine = self.engine();
        let (cache, kind) = (engine.cache(), engine.cache().kind(address.kind));
        let others = cache.kinds().filter(|(id, other)| *id != address.kind && other.shares_storage_with(kind));
        for watch in others.filter_map(|(id, _)| cache.watch_of(id, address.key.namespace())).collect::<Vec<_>>() {
            engine.feed(watch, |store| store.doubt(&address.key));
        }
    }

    fn watch_of(&self, address: &Address) -> Result<WatchId> {
        let watch = self.engine().cache().watch_of(address.kind, address.key.namespace());
        watch.ok_or_else(|| unwatched(&self.kind(address.kind), address.key.namespace().unwrap_or_default()))
    }
}

/// What is not watched is not absent, so asking for it is an error.
pub(crate) fn unwatched(kind: &Kind, namespace: &str) -> Error {
    Error::terminal(format_args!("{kind} is not watched in the namespace {namespace:?}")).reason("NotWatched")
}

async fn until<T>(signal: &Notify, mut check: impl FnMut() -> Option<T>) -> T {
    loop {
        let signalled = signal.notified();
        match check() {
            Some(found) => return found,
            None => signalled.await,
        }
    }
}

/// A request in flight. Dropped without an answer, as when its future is cancelled, it leaves the key in doubt.
pub(crate) struct Flight<'a> {
    shared: &'a Shared,
    watch: WatchId,
    ticket: Option<Ticket>,
    written: Option<Address>,
}

impl Flight<'_> {
    pub(crate) fn land(mut self, reply: Reply) {
        self.end(reply);
    }

    fn end(&mut self, reply: Reply) {
        if let Some(ticket) = self.ticket.take() {
            self.written.iter().for_each(|address| self.shared.doubt_other_versions(address));
            self.shared.feed(self.watch, |store| store.end_request(ticket, reply));
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.end(Reply::Unknown);
    }
}
