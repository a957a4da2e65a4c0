//! The watches that run: one for each kind that somebody holds, in each of its namespaces.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::Watcher;
use crate::{cache::WatchId, kind::KindId, scope::Extent, shared::Shared};

#[derive(Default)]
pub(crate) struct Watches {
    demand: Mutex<Demand>,
    running: RwLock<BTreeMap<WatchId, Arc<Watcher>>>,
    unstarted: Mutex<Vec<Arc<Watcher>>>,
    /// Tells whoever starts the watchers that there may be some to start or to close.
    changed: Arc<Notify>,
}

#[derive(Default)]
struct Demand {
    /// The operator's.
    extent: Extent,
    kinds: BTreeMap<KindId, Weak<Hold>>,
}

/// Keeps a kind watched. It may be dropped with the engine locked, so it only says that it has gone.
pub(crate) struct Hold(Arc<Notify>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl Watches {
    pub(crate) fn all(&self) -> Vec<Arc<Watcher>> {
        self.running.read().values().cloned().collect()
    }

    pub(crate) fn get(&self, watch: WatchId) -> Option<Arc<Watcher>> {
        self.running.read().get(&watch).cloned()
    }
}

impl Shared {
    /// Has `kind` watched. It counts for readiness as soon as this returns.
    pub(crate) fn hold(&self, kind: KindId) -> Arc<Hold> {
        let mut demand = self.watches.demand.lock();
        demand.kinds.get(&kind).and_then(Weak::upgrade).unwrap_or_else(|| {
            let hold = Arc::new(Hold(self.watches.changed.clone()));
            demand.kinds.insert(kind, Arc::downgrade(&hold));
            self.meet(&mut demand, [kind]);
            hold
        })
    }

    pub(crate) fn extent(&self) -> Extent {
        self.watches.demand.lock().extent.clone()
    }

    pub(crate) fn set_extent(&self, extent: Extent) {
        let mut demand = self.watches.demand.lock();
        demand.extent = extent;
        let all: Vec<_> = demand.kinds.keys().copied().collect();
        self.meet(&mut demand, all);
    }

    /// The watchers that the caller must run. Meanwhile this closes those that nobody holds.
    pub(crate) async fn new_watchers(&self) -> Vec<Arc<Watcher>> {
        self.watches.changed.notified().await;
        let mut demand = self.watches.demand.lock();
        let released = demand.kinds.iter().filter(|(_, hold)| hold.strong_count() == 0);
        let released: Vec<_> = released.map(|(kind, _)| *kind).collect();
        if !released.is_empty() {
            self.meet(&mut demand, released);
        }
        std::mem::take(&mut self.watches.unstarted.lock())
    }

    /// The engine stays locked throughout, so that no pass sees a namespace's children leave before its primaries.
    fn meet(&self, demand: &mut Demand, kinds: impl IntoIterator<Item = KindId>) {
        let mut engine = self.engine();
        let mut closed = Vec::new();
        let mut running = self.watches.running.write();
        for id in kinds {
            let kind = engine.cache().kind(id).clone();
            let extent = match &kind.coverage.extent {
                _ if demand.kinds.get(&id).is_none_or(|hold| hold.strong_count() == 0) => {
                    demand.kinds.remove(&id);
                    &Extent::Named(Default::default())
                }
                _ if !kind.namespaced => &Extent::All,
                own => own.as_ref().unwrap_or(&demand.extent),
            };
            let rewiring = engine.rewire(id, extent.watches());
            closed.extend(rewiring.closed.iter().filter_map(|watch| running.remove(watch)));
            for (watch, namespace) in rewiring.opened {
                let watcher = Arc::new(Watcher::new(watch, id, kind.clone(), namespace, &self.metrics));
                running.insert(watch, watcher.clone());
                self.watches.unstarted.lock().push(watcher);
            }
        }
        drop((running, engine));
        closed.iter().for_each(|watcher| watcher.close(self));
        self.watches.changed.notify_one();
        self.announce_listings();
    }
}
