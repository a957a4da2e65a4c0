//! Reads that see writes: what the cache answers where it is sure, and the server where it is not.

mod flight;

use std::sync::Arc;

use crate::{
    Error, Result,
    api::{ApiError, Request},
    cache::{Cache, Members, Reply, Sight, Store, WatchId},
    kind::{Address, Kind, KindId},
    object::Object,
    shared::Shared,
};

/// A get leaves a key in doubt only if something raced it, so a few in a row mean that something is wrong.
const MAX_REFRESHES: usize = 5;

impl Shared {
    /// The object at `address`, at least as new as any write to it that has returned, with or without an answer.
    pub(crate) async fn current(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        match self.sure_of(address).await? {
            Some(object) => self.whole(address, object).await,
            None => Ok(None),
        }
    }

    /// [`current`](Self::current) for a writer, to whom an object outside the kind's selector is not absent.
    pub(crate) async fn stored(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        match self.current(address).await? {
            None if self.may_be_outside(address) => self.refresh(address).await,
            current => Ok(current),
        }
    }

    fn may_be_outside(&self, address: &Address) -> bool {
        let engine = self.engine();
        let (cache, namespace) = (engine.cache(), address.key.namespace());
        !cache.kind(address.kind).coverage.selection.selects_all()
            && cache
                .watch_of(address.kind, namespace)
                .is_none_or(|watch| *cache.store(watch).sight() != Sight::Unserved)
    }

    /// All of an object of which the view may hold only the head. What is fetched may be newer, or gone.
    pub(crate) async fn whole(&self, address: &Address, object: Arc<Object>) -> Result<Option<Arc<Object>>> {
        if !object.is_head() {
            return Ok(Some(object));
        }
        if object.is_stub() {
            self.engine().cache_mut().share_object(address);
        }
        let held = self.engine().cache_mut().bodies(address.kind).and_then(|bodies| bodies.get(&object));
        match held {
            Some(whole) => Ok(Some(whole)),
            None => Ok(self.refresh(address).await?.filter(|fetched| !fetched.is_outside())),
        }
    }

    /// [`whole`](Self::whole) for each of `members`.
    pub(crate) async fn wholes(&self, kind: KindId, members: Members) -> Result<Members> {
        if !members.values().any(|member| member.is_head()) {
            return Ok(members);
        }
        let fetch = async |(key, member)| self.whole(&Address { kind, key }, member).await;
        let wholes = futures::future::try_join_all(members.into_iter().map(fetch)).await?;
        Ok(wholes.into_iter().flatten().map(|whole| (whole.key.clone(), whole)).collect())
    }

    /// [`current`](Self::current), but it may give only a head.
    pub(crate) async fn sure_of(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        for _ in 0..MAX_REFRESHES {
            let read = |store: &Store| (!store.is_in_doubt(&address.key)).then(|| store.get(&address.key).cloned());
            match self.read_store(address.kind, address.key.namespace(), read).await? {
                Some(object) => return Ok(object),
                None => _ = self.refresh(address).await?,
            }
        }
        let kind = self.kind(address.kind);
        Err(Error::retry(format_args!("cannot tell what has become of {kind} {}", address.key)).reason("Unknown"))
    }

    /// Makes other replicas' objects of `kind` whole too. [`trust`](Self::trust) waits for that.
    pub(crate) fn share_kind(&self, kind: KindId) {
        let mut engine = self.engine();
        for watch in engine.cache_mut().share_kind(kind) {
            let name = engine.cache().kind(kind).to_string();
            tracing::info!("a pass lists {name}, so this replica holds it whole from now on");
            self.feed_locked(&mut engine, watch, Store::require_list);
        }
    }

    /// Makes the view of a kind in one namespace, or in all, as good as [`current`](Self::current) makes one object's.
    pub(crate) async fn trust(&self, kind: KindId, namespace: Option<&str>) -> Result<()> {
        // The watches can be replaced while this waits, so it goes on until it finds all of them readable at once.
        let doubts = self.until_listings(|| {
            let engine = self.engine();
            let (cache, mut doubts) = (engine.cache(), Vec::new());
            let watches = cache.watches(kind, namespace);
            if namespace.is_some() && watches.is_empty() {
                return Some(Err(unwatched(cache.kind(kind), namespace)));
            }
            for watch in watches {
                match readable(cache, kind, watch)? {
                    Ok(store) => doubts.extend(store.doubts().cloned()),
                    Err(error) => return Some(Err(error)),
                }
            }
            Some(Ok(doubts))
        });
        for key in doubts.await?.into_iter().filter(|key| namespace.is_none() || key.namespace() == namespace) {
            self.sure_of(&Address { kind, key }).await?;
        }
        Ok(())
    }

    /// Reads the store that sees `kind` in `namespace`, once it can be read.
    async fn read_store<T>(&self, kind: KindId, namespace: Option<&str>, read: impl Fn(&Store) -> T) -> Result<T> {
        self.until_listings(|| {
            let engine = self.engine();
            match engine.cache().watch_of(kind, namespace) {
                Some(watch) => Some(readable(engine.cache(), kind, watch)?.map(&read)),
                None => Some(Err(unwatched(engine.cache().kind(kind), namespace))),
            }
        })
        .await
    }

    /// Brings the view of one object up to the server's, and returns what the server said.
    pub(crate) async fn refresh(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        let (kind, flight) = (self.kind(address.kind), self.begin_get(address)?);
        let answer = self.api_of(&kind).fetch(Request::get(&kind, &address.key)).await;
        match answer.and_then(|body| serde_json::from_slice(&body).map_err(ApiError::broken)) {
            Ok(object) => Ok(Some(flight.land_with(object))),
            Err(error) if error.is_absence_of(&address.key) => {
                flight.land(Reply::Absent);
                Ok(None)
            }
            Err(error) => Err(error.about("get", &kind, &address.key)),
        }
    }
}

/// The store, or why it cannot be read, or `None` if that is worth waiting for.
fn readable(cache: &Cache, kind: KindId, watch: WatchId) -> Option<Result<&Store>> {
    let store = cache.store(watch);
    match store.sight() {
        Sight::Awaited => None,
        Sight::Listed | Sight::Unserved => Some(Ok(store)),
        Sight::Refused(cause) => {
            let message = format!("cannot see {} {}: {cause}", cache.kind(kind), place(cache.namespace_of(watch)));
            Some(Err(Error::retry(message).reason("NotSynced")))
        }
    }
}

/// What is not watched is not absent, so asking for it is an error. It is retried, as the namespaces can change.
fn unwatched(kind: &Kind, namespace: Option<&str>) -> Error {
    Error::retry(format_args!("{kind} is not watched {}", place(namespace))).reason("NotWatched")
}

fn place(namespace: Option<&str>) -> String {
    namespace.map_or("in the cluster".into(), |namespace| format!("in the namespace {namespace:?}"))
}
