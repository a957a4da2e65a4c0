//! The list-and-watch loop that feeds one store.

mod chatter;
mod cursor;
mod events;
mod optional;
mod page;
mod set;

use std::{
    convert::Infallible,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tokio_util::sync::CancellationToken;

use self::{
    chatter::Chatter,
    cursor::{Cursor, Opening},
    events::Event,
};
pub(crate) use self::{
    events::{EventKind, Events},
    set::{Hold, Watches},
};
use crate::{
    api::{ApiError, Request},
    cache::{Sight, Store, WatchId},
    kind::{Kind, KindId},
    metrics::{Metrics, WatchMetrics},
    object::{Object, Version},
    scope::Coverage,
    shared::{Shared, until},
};

const PAGE_SIZE: &str = "500";
/// For a check, and for a watch's headers. Both are quick on any server that works.
const QUICK: Duration = Duration::from_secs(10);
/// How long past its end a watch may stay open before it counts as silent.
const OVERDUE: Duration = Duration::from_secs(5);

/// One kind in one namespace, or in all.
pub(crate) struct Watcher {
    pub(crate) id: WatchId,
    pub(crate) kind_id: KindId,
    kind: Arc<Kind>,
    namespace: Option<String>,
    cursor: Mutex<Cursor>,
    /// Whether the store can be read. A copy, so that a probe need not wait for the engine.
    synced: AtomicBool,
    /// Whether the server has the kind, once that is known.
    served: Mutex<Option<bool>>,
    sight_changed: Notify,
    list_wanted: Notify,
    closed: CancellationToken,
    created: Instant,
    pub(crate) metrics: WatchMetrics,
}

impl Watcher {
    fn new(id: WatchId, kind_id: KindId, kind: Arc<Kind>, namespace: Option<String>, all: &Metrics) -> Self {
        Self {
            metrics: all.watch(&kind, namespace.as_deref()),
            id,
            kind_id,
            kind,
            namespace,
            cursor: Mutex::new(Cursor::new(fastrand::Rng::new())),
            synced: AtomicBool::new(false),
            served: Mutex::new(None),
            sight_changed: Notify::new(),
            list_wanted: Notify::new(),
            closed: CancellationToken::new(),
            created: Instant::now(),
        }
    }

    /// Why this watch makes the operator unready, if it does.
    pub(crate) fn problem(&self) -> Option<String> {
        self.trouble().filter(|_| !self.kind.coverage.optional)
    }

    /// Why this watch cannot be relied on, if it cannot.
    pub(crate) fn trouble(&self) -> Option<String> {
        if *self.served.lock() == Some(false) {
            return None;
        }
        self.cursor.lock().problem(self.synced.load(Relaxed), Instant::now()).map(str::to_owned)
    }

    /// How long it is since a consistent read of the kind succeeded.
    pub(crate) fn staleness(&self) -> Duration {
        self.cursor.lock().verified().unwrap_or(self.created).elapsed()
    }

    /// Call when the sight of its store has changed.
    pub(crate) fn note_sight(&self, synced: bool) {
        self.synced.store(synced, Relaxed);
        self.sight_changed.notify_waiters();
    }

    /// Drops whatever the watch is doing, and lists.
    pub(crate) fn list_again(&self) {
        self.list_wanted.notify_one();
    }

    /// What is watched, in words that another replica and a later release would use too.
    pub(crate) fn address(&self) -> String {
        let (resource, Coverage { cluster, selection, .. }) = (&self.kind.resource, &self.kind.coverage);
        let [cluster, namespace] = [cluster.as_deref(), self.namespace.as_deref()].map(Option::unwrap_or_default);
        format!(
            "{}.{};{namespace};{};{};{cluster}",
            resource.plural, resource.group, selection.labels, selection.fields
        )
    }

    fn close(&self, shared: &Shared) {
        self.closed.cancel();
        shared.metrics.forget_watch(&self.kind, self.namespace.as_deref());
        if self.kind.coverage.optional {
            self.wake_those_who_asked(shared, false);
        }
    }

    /// Runs until the watch is closed.
    pub(crate) async fn run(&self, shared: &Shared) {
        loop {
            tokio::select! {
                biased;
                () = self.closed.cancelled() => return,
                () = self.list_wanted.notified() => self.cursor.lock().handle_interrupted(Instant::now()),
                never = self.rounds(shared) => match never {},
            }
        }
    }

    async fn rounds(&self, shared: &Shared) -> Infallible {
        let mut reported = None;
        loop {
            let result = self.round(shared).await;
            if let Err(error) = &result {
                tracing::debug!(watch = %self, "reconnecting: {error}");
            }
            let unserved = self.kind.coverage.optional && result.as_ref().is_err_and(|error| error.code() == Some(404));
            let pause = self.cursor.lock().handle_end(result, Instant::now());
            let refusal = self.cursor.lock().refusal(Instant::now()).map(str::to_owned);
            match refusal {
                _ if unserved => self.handle_unserved(shared),
                Some(cause) => shared.feed(self.id, |store| store.refuse(&cause)),
                None => {}
            }
            let problem = self.trouble();
            match &problem {
                _ if problem == reported => {}
                Some(problem) => tracing::warn!(watch = %self, "{problem}"),
                None => tracing::info!(watch = %self, "recovered"),
            }
            reported = problem;
            tokio::time::sleep(pause).await;
        }
    }

    async fn round(&self, shared: &Shared) -> Result<(), ApiError> {
        let unlisted = || *shared.engine().cache().store(self.id).sight() != Sight::Listed;
        if unlisted() {
            self.cursor.lock().require_list();
        }
        let opening = self.cursor.lock().opening();
        match opening {
            Opening::Verify => self.verify(shared).await?,
            Opening::PageList => self.list_by_pages(shared).await?,
            Opening::StreamList => match self.list_by_stream(shared).await {
                Err(error) if self.cursor.lock().handle_stream_list_failure(&error) => {
                    self.list_by_pages(shared).await?;
                }
                result => result?,
            },
        }
        let Some(mark) = self.mark(shared) else { return Ok(()) };
        // Readers settle the doubts that matter to them. This keeps the others from piling up.
        let settle_doubts = async {
            _ = shared.trust(self.kind_id, self.namespace.as_deref()).await;
            std::future::pending().await
        };
        tokio::select! {
            result = self.watch(shared, &mark) => result,
            () = until(&self.sight_changed, || unlisted().then_some(())) => Ok(()),
            never = settle_doubts => never,
        }
    }

    async fn verify(&self, shared: &Shared) -> Result<(), ApiError> {
        let request = self.request().metadata_only_items().param("limit", "1").within(QUICK);
        let check = shared.feed(self.id, Store::begin_check);
        let page = page::fetch(shared.api_of(&self.kind), &request, drop).await?;
        self.cursor.lock().handle_verified(Instant::now());
        shared.feed(self.id, |store| store.end_check(check, page.resource_version.as_str().into()));
        Ok(())
    }

    async fn list_by_pages(&self, shared: &Shared) -> Result<(), ApiError> {
        shared.feed(self.id, Store::begin_list);
        let request =
            if self.kind.coverage.watches_heads() { self.request().metadata_only_items() } else { self.request() };
        let version = self.pages(shared, request, |items| {
            self.cursor.lock().handle_verified(Instant::now());
            let items: Vec<_> = items.into_iter().map(|object| self.admit(object)).collect();
            shared.feed(self.id, |store| items.into_iter().for_each(|object| store.listed(object)));
        });
        self.end_list(shared, version.await?);
        Ok(())
    }

    async fn list_by_stream(&self, shared: &Shared) -> Result<(), ApiError> {
        shared.feed(self.id, Store::begin_list);
        let request =
            self.watch_request().param("sendInitialEvents", "true").param("resourceVersionMatch", "NotOlderThan");
        let mut events = Events::new(shared.api_of(&self.kind).open(&request).await?);
        loop {
            let event = timeout(QUICK, events.next()).await.map_err(|_| ApiError::Silent(QUICK))??;
            let Event { kind, object } = event.ok_or(ApiError::Broken("the list ended early".into()))?;
            self.cursor.lock().handle_verified(Instant::now());
            match kind {
                EventKind::Added => {
                    let object = self.admit(object);
                    shared.feed(self.id, |store| store.listed(object));
                }
                EventKind::Bookmark if object.annotation("k8s.io/initial-events-end").is_some() => {
                    self.end_list(shared, object.version.clone());
                    return Ok(());
                }
                // The server ignored the option and sent an ordinary watch, whose list has no end.
                _ => return Err(ApiError::Silent(QUICK)),
            }
        }
    }

    fn end_list(&self, shared: &Shared, version: Version) {
        self.cursor.lock().handle_listed();
        self.metrics.lists.inc();
        shared.feed(self.id, |store| store.end_list(version));
        self.note_served(shared, true);
    }

    async fn watch(&self, shared: &Shared, from: &Version) -> Result<(), ApiError> {
        let length = self.cursor.lock().watch_length();
        let request = self.watch_request().param("resourceVersion", from.as_str());
        let body =
            shared.api_of(&self.kind).open(&request.param("timeoutSeconds", &length.as_secs().to_string())).await?;
        self.cursor.lock().handle_watching(Instant::now());
        shared.announce_progress();

        let (mut events, mut chatter) = (Events::new(body), Chatter::default());
        let follow = async {
            while let Some(Event { kind, object }) = events.next().await? {
                let object = if kind == EventKind::Bookmark { object } else { self.admit(object) };
                shared.feed(self.id, |store| match kind {
                    EventKind::Bookmark => store.bookmark(object.version.clone()),
                    _ => store.watched(object, kind == EventKind::Deleted),
                });
                let passes = shared.engine().passes_if_idle();
                if let Some(pause) = chatter.pause_after(events.awaited, passes) {
                    shared.api.slack.allow(pause, Instant::now());
                    tokio::time::sleep(pause).await;
                }
            }
            Ok(())
        };
        timeout(length + OVERDUE, follow).await.map_err(|_| ApiError::Silent(length + OVERDUE))?
    }

    /// Whether the store holds just what the server does, and the watch has delivered all of it. This only looks: a
    /// store that has missed something stays behind.
    pub(crate) async fn is_level(&self, shared: &Shared) -> bool {
        let mut listed = Vec::new();
        let request = self.request().metadata_only_items();
        let answer = self.pages(shared, request, |items| listed.extend(items)).await;
        let settled = shared.trust(self.kind_id, self.namespace.as_deref()).await.is_ok();
        let engine = shared.engine();
        let store = engine.cache().store(self.id);
        listed.retain(|listed| !store.get(&listed.key).is_some_and(|held| held.is_stub()));
        let held = |listed: &Arc<Object>| store.get(&listed.key).is_some_and(|held| held.version == listed.version);
        let agrees = match answer {
            Ok(_) => *store.sight() == Sight::Listed,
            Err(error) => *store.sight() == Sight::Unserved && error.code() == Some(404),
        };
        agrees
            && settled
            && store.is_level()
            && store.objects(None).filter(|it| !it.is_stub()).count() == listed.len()
            && listed.iter().all(held)
    }

    async fn pages(
        &self,
        shared: &Shared,
        request: Request,
        mut take: impl FnMut(Vec<Arc<Object>>),
    ) -> Result<Version, ApiError> {
        let first = request.param("limit", PAGE_SIZE);
        let mut request = first.clone();
        loop {
            let metadata = page::fetch(shared.api_of(&self.kind), &request, &mut take).await?;
            if metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version.as_str().into());
            }
            request = first.clone().param("continue", &metadata.r#continue);
        }
    }

    fn request(&self) -> Request {
        Request::list(&self.kind, self.namespace.as_deref()).selecting(&self.kind.coverage.selection)
    }

    fn watch_request(&self) -> Request {
        let request = self.request().param("watch", "true").param("allowWatchBookmarks", "true").within(QUICK);
        if self.kind.coverage.watches_heads() { request.metadata_only() } else { request }
    }

    /// An object from a list or an event, as the cache takes it.
    fn admit(&self, object: Arc<Object>) -> Arc<Object> {
        if self.kind.coverage.watches_heads() { object.head() } else { self.kind.transformed(object) }
    }

    fn mark(&self, shared: &Shared) -> Option<Version> {
        shared.engine().cache().store(self.id).mark().cloned()
    }
}

impl fmt::Display for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.kind.resource.api_version)?;
        let Coverage { cluster, selection, .. } = &self.kind.coverage;
        if !selection.selects_all() {
            write!(f, " with {selection}")?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))?;
        cluster.iter().try_for_each(|cluster| write!(f, " of the cluster {cluster}"))
    }
}
