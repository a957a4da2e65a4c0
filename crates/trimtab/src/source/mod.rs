//! Values from outside Kubernetes, under the same wake rule as objects.

mod declared;
mod driver;
mod facts;
mod hub;
mod read;
mod schedule;
#[cfg(test)]
mod simulation;
mod state;
mod waker;

use std::{
    fmt,
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::waker::Waker;
pub(crate) use self::{
    declared::{Outside, Sources},
    hub::Hold,
};
use self::{
    hub::Hub,
    schedule::Limits,
    state::{Found, Mode, State},
};
use crate::{Controller, Error, Result, queue::Backoff};

/// What a [`Source`] can be read by: a string, an id, a struct of whatever a poll needs.
pub trait SourceKey: Clone + Eq + Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> SourceKey for K {}

/// What a [`Source`] can hold. A value that equals the last wakes nobody, so leave out what no pass needs.
pub trait SourceValue: Clone + PartialEq + Send + Sync + 'static {}

impl<V: Clone + PartialEq + Send + Sync + 'static> SourceValue for V {}

/// Values by key from outside Kubernetes, kept current by polls, a stream or pushes.
///
/// Declare it with [`Controller::source`]. A pass that [reads](crate::Context::read) a key runs again when its value
/// changes. Clones are the same source, which any number of controllers of one operator can share.
///
/// ```
/// # use std::time::Duration;
/// # use k8s_openapi::api::core::v1::Namespace;
/// # use kube::ResourceExt;
/// # use trimtab::{Context, Controller, Done, Result, Source};
/// # async fn fetch_quota(team: String) -> Result<Option<u32>> { Ok(None) }
/// let quotas = Source::poll_each("quotas", Duration::from_secs(30), fetch_quota);
/// let reconcile = {
///     let quotas = quotas.clone();
///     async move |team: &Namespace, cx: &Context<Namespace>| {
///         println!("{:?}", cx.read(&quotas, team.name_any()).await?);
///         Ok(Done::new())
///     }
/// };
/// let teams = Controller::new("teams", reconcile).source(&quotas);
/// ```
#[must_use]
pub struct Source<K, V>(Arc<Core<K, V>>);

/// The user's code, given the source and the key that is due, if the source is polled by key.
type Fetch<K, V> = Box<dyn Fn(Source<K, V>, Option<K>) -> BoxFuture<'static, Result<Found<K, V>>> + Send + Sync>;

struct Core<K, V> {
    name: String,
    fetch: Fetch<K, V>,
    hub: Mutex<Hub<K, V>>,
    /// Tells the reads that wait that there may be an answer.
    answers: Notify,
    /// Tells the driver that a poll may be due sooner.
    plans: Notify,
}

impl<K, V> Core<K, V> {
    fn announce(&self) {
        self.answers.notify_waiters();
        self.plans.notify_one();
    }
}

impl<K: SourceKey, V: SourceValue> Source<K, V> {
    /// One poll for all keys, `interval` after the end of the last. A key that is missing from the result is absent.
    ///
    /// The name is a DNS label, and appears in statuses, logs and metrics.
    pub fn poll_all<F, Values>(
        name: impl Into<String>,
        interval: Duration,
        fetch: impl FnOnce() -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Values>> + Send + 'static,
        Values: IntoIterator<Item = (K, V)>,
    {
        Self::new(name.into(), Mode::PollAll, interval, move |_, _| {
            let values = fetch.clone()();
            async { Ok(Found::All(values.await?.into_iter().collect())) }
        })
    }

    /// A poll for each key, from when a pass first reads it until no primary depends on it. Primaries that read the
    /// same key share its poll.
    pub fn poll_each<F>(
        name: impl Into<String>,
        interval: Duration,
        fetch: impl FnOnce(K) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<V>>> + Send + 'static,
    {
        Self::new(name.into(), Mode::PollEach, interval, move |_, key| {
            let value = key.map(fetch.clone());
            async { Ok(Found::One(OptionFuture::from(value).await.transpose()?.flatten())) }
        })
    }

    /// A stream that `follow` keeps open. It calls [`push_all`](Self::push_all) within the [timeout](Self::timeout), and
    /// then [`push`](Self::push) for each change. However it ends, that is a failure, and it is called again.
    pub fn follow<F>(name: impl Into<String>, follow: impl FnOnce(Self) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(name.into(), Mode::Follow, Duration::MAX, move |source, _| {
            let stream = follow.clone()(source);
            async { stream.await.and(Err(Error::retry("its stream has ended"))) }
        })
    }

    /// Holds what application code pushes, also before the operator runs and while it stands by. Until the first
    /// [`push_all`](Self::push_all), a key that has not been pushed is unknown rather than absent.
    pub fn pushed(name: impl Into<String>) -> Self {
        Self::new(name.into(), Mode::Pushed, Duration::MAX, |_, _| std::future::pending())
    }

    fn new<F>(
        name: String,
        mode: Mode,
        interval: Duration,
        fetch: impl Fn(Self, Option<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Found<K, V>>> + Send + 'static,
    {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
        let limits = Limits { concurrency: 16, backoff, grace: Duration::from_secs(60) };
        let state = State::new(mode, interval, limits, fastrand::Rng::new());
        Self(Arc::new(Core {
            name,
            fetch: Box::new(move |source, key| Box::pin(fetch(source, key))),
            hub: Mutex::new(Hub { state, timeout: Duration::from_secs(30), link: None }),
            answers: Notify::new(),
            plans: Notify::new(),
        }))
    }

    /// Lets a value choose the delay before its next poll, where `None` is the usual interval. One poll for all keys
    /// comes as soon as any value asks.
    pub fn interval_for(self, delay: impl Fn(&V) -> Option<Duration> + Send + 'static) -> Self {
        self.with(|hub| hub.state.interval_for = Some(Box::new(delay)))
    }

    /// How long a poll may take before it is cancelled and retried. The default is 30 s.
    ///
    /// For a [pushed](Self::pushed) source, how long after the start of a term reads wait for a key that is unknown.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|hub| hub.timeout = timeout)
    }

    /// How many keys may be polled at once. The default is 16.
    pub fn concurrency(self, polls: usize) -> Self {
        self.with(|hub| hub.state.schedule.limits.concurrency = polls)
    }

    /// The delay after a failure, which doubles from `first` up to `longest`. The default is 1 s to 5 minutes. An error
    /// can ask for more with [`Error::after`].
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        self.with(|hub| hub.state.schedule.limits.backoff = Backoff { first, longest })
    }

    /// How long the last value is still read while polls fail. After that, its readers are woken and reads fail. The
    /// default is a minute.
    pub fn grace(self, grace: Duration) -> Self {
        self.with(|hub| hub.state.schedule.limits.grace = grace)
    }

    fn with(self, edit: impl FnOnce(&mut Hub<K, V>)) -> Self {
        edit(&mut self.0.hub.lock());
        self
    }

    /// Says what `key` holds now, where `None` is nothing, and wakes its readers if that is a change. No poll that began
    /// earlier overwrites it.
    pub fn push(&self, key: impl Into<K>, value: Option<V>) {
        let key = key.into();
        self.0.hub.lock().edit(|state| state.write(key, value, Instant::now()));
        self.0.announce();
    }

    /// [`push`](Self::push) for every key: those that are not among `values` hold nothing.
    pub fn push_all(&self, values: impl IntoIterator<Item = (K, V)>) {
        let values = values.into_iter().collect();
        self.0.hub.lock().edit(|state| state.write_all(values, Instant::now()));
        self.0.announce();
    }

    /// Fails from the first failure of any poll until that poll succeeds, or up to 30 s after it was last needed.
    ///
    /// That is stricter than the operator's readiness. Give it to
    /// [`readiness_check`](crate::Operator::readiness_check) if that is wanted.
    pub fn health(&self) -> Result<(), String> {
        let hub = self.0.hub.lock();
        let mut troubles = hub.state.schedule.troubles();
        match (hub.state.mode, troubles.len(), troubles.next()) {
            (_, _, None) => Ok(()),
            // Their errors may quote Secrets, and are in the statuses of the primaries concerned.
            (Mode::PollEach, failing, _) => Err(format!("{failing} of {} keys are failing", hub.state.keys_read())),
            (_, _, Some(trouble)) => Err(trouble.error.to_string()),
        }
    }
}

impl<P> Controller<P> {
    /// Allows [reading](crate::Context::read) `source`, which the operator keeps current for as long as it leads.
    pub fn source<K: SourceKey, V: SourceValue>(mut self, source: &Source<K, V>) -> Self {
        self.blueprint.outside.sources.push(source.0.clone());
        self
    }
}

impl<K, V> Clone for Source<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Source<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.0.name).finish()
    }
}
