//! Running the polls that a source's state asks for.

use std::{
    convert::Infallible,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::MutexGuard;
use tokio::task::JoinSet;

use super::{
    Core, Source, SourceKey, SourceValue,
    hub::{Hub, Link},
    state::{Found, Mode, State, Ticket},
};
use crate::{Error, Result, elector::Fence, shared::Shared};

/// How often keys that nobody reads are looked for. Their polls stop without this, so it only frees memory.
const SWEEP: Duration = Duration::from_secs(30);
/// Probes and scrapes must answer even if a user's code has hung with the source locked.
const PATIENCE: Duration = Duration::from_secs(1);

/// A source with its types erased.
pub(super) trait Driver: Send + Sync {
    fn name(&self) -> &str;

    fn validate(&self) -> Result<(), &'static str>;

    /// Returns false if the source is serving another operator.
    fn attach(&self, shared: &Arc<Shared>) -> bool;

    fn detach(&self);

    /// Begins a term at once. The future polls, and dropping it ends the term.
    fn term(self: Arc<Self>, fence: Fence) -> BoxFuture<'static, Infallible>;

    /// Why the source keeps the operator from being ready. `contested` is whether there are standbys.
    fn problem(&self, contested: bool) -> Option<String>;

    /// Sets the metrics that are measured on demand.
    fn sample(&self);
}

impl<K: SourceKey, V: SourceValue> Driver for Core<K, V> {
    fn name(&self) -> &str {
        &self.name
    }

    fn validate(&self) -> Result<(), &'static str> {
        let hub = self.hub.lock();
        let limits = &hub.state.schedule.limits;
        let needs = [
            (hub.state.interval.is_zero(), "an interval above zero"),
            (hub.timeout.is_zero() && hub.state.mode != Mode::Pushed, "a timeout above zero"),
            (limits.backoff.first.min(limits.backoff.longest).is_zero(), "a backoff above zero"),
            (limits.concurrency == 0, "a concurrency of at least 1"),
        ];
        needs.into_iter().find(|(unmet, _)| *unmet).map_or(Ok(()), |(_, need)| Err(need))
    }

    fn attach(&self, shared: &Arc<Shared>) -> bool {
        let link = &mut self.hub.lock().link;
        let is_free = link.is_none();
        link.get_or_insert_with(|| Link::new(shared, &self.name));
        is_free
    }

    fn detach(&self) {
        let mut hub = self.hub.lock();
        hub.link = None;
        hub.state.end_term();
        hub.sweep();
    }

    fn term(self: Arc<Self>, fence: Fence) -> BoxFuture<'static, Infallible> {
        let began = Instant::now();
        self.hub.lock().state.begin_term(began);
        Term { source: self, began, fence }.run().boxed()
    }

    fn problem(&self, contested: bool) -> Option<String> {
        let Some(hub) = self.hub.try_lock_for(PATIENCE) else { return Some("it is wedged".into()) };
        let state = &hub.state;
        // A standby was ready without asking, and should not cease to be for the length of its first poll.
        let awaited = !contested && matches!(state.mode, Mode::PollAll | Mode::Follow) && !state.knows_all();
        state.blinded_by().map(Error::to_string).or_else(|| awaited.then(|| "it has not answered yet".into()))
    }

    fn sample(&self) {
        let Some(hub) = self.hub.try_lock_for(PATIENCE) else { return };
        let Some(Link { metrics, .. }) = &hub.link else { return };
        metrics.keys.set(hub.state.keys_read() as i64);
        metrics.failing.set(hub.state.schedule.troubles().len() as i64);
        metrics.lag.set(hub.state.schedule.lag(Instant::now()).as_secs_f64());
    }
}

struct Term<K: SourceKey, V: SourceValue> {
    source: Arc<Core<K, V>>,
    began: Instant,
    fence: Fence,
}

impl<K: SourceKey, V: SourceValue> Term<K, V> {
    async fn run(self) -> Infallible {
        let (source, mut polls, mut sweeps) = (&self.source, JoinSet::new(), tokio::time::interval(SWEEP));
        loop {
            while let Some(ticket) = self.start() {
                let (poll, fence) = (poll(source.clone(), ticket), self.fence.clone());
                polls.spawn(async move { fence.guard(poll).await });
            }
            let timer = self.next_timer();
            tokio::select! {
                () = source.plans.notified() => {}
                () = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into()), if timer.is_some() => {}
                _ = sweeps.tick() => source.hub.lock().sweep(),
                Some(ended) = polls.join_next() => if let Ok(Some((ticket, result))) = ended {
                    self.finish(ticket, result);
                },
            }
        }
    }

    /// The source, unless it has been handed to another operator while this one was being torn down.
    fn hub(&self) -> Option<MutexGuard<'_, Hub<K, V>>> {
        Some(self.source.hub.lock()).filter(|hub| hub.state.term_began() == Some(self.began))
    }

    fn start(&self) -> Option<Ticket<K>> {
        self.hub()?.start(Instant::now())
    }

    fn next_timer(&self) -> Option<Instant> {
        self.hub()?.state.schedule.next_timer()
    }

    fn finish(&self, ticket: Ticket<K>, result: Result<Found<K, V>>) {
        let source = self.source.name.as_str();
        match (&result, &ticket.key) {
            (Ok(_), _) => {}
            (Err(error), None) => tracing::warn!(source, "the source has failed: {error}"),
            // The error may quote the key, which may come from a Secret. Only a pass can mask that.
            (Err(error), Some(_)) => tracing::warn!(source, reason = error.ready_reason(), "a key's poll has failed"),
        }
        let Some(mut hub) = self.hub() else { return };
        if let Some(Link { metrics, .. }) = &hub.link {
            if result.is_ok() { &metrics.successes } else { &metrics.errors }.inc();
        }
        hub.edit(|state| state.finish(ticket, result, Instant::now()));
        self.source.answers.notify_waiters();
    }
}

impl<K: SourceKey, V: SourceValue> Drop for Term<K, V> {
    fn drop(&mut self) {
        if let Some(mut hub) = self.hub() {
            hub.state.end_term();
        }
    }
}

/// Calls the user's code, and turns a panic or a hang into a failure of this poll alone.
async fn poll<K: SourceKey, V: SourceValue>(
    source: Arc<Core<K, V>>,
    ticket: Ticket<K>,
) -> (Ticket<K>, Result<Found<K, V>>) {
    let (limit, began) = (source.hub.lock().timeout, ticket.began);
    let overdue = async {
        tokio::time::sleep(limit).await;
        let is_streaming = |state: &State<K, V>| state.mode == Mode::Follow && state.answered_since(began);
        if is_streaming(&source.hub.lock().state) {
            std::future::pending::<()>().await;
        }
        Error::retry(format_args!("it did not answer within {limit:?}")).reason("TimedOut")
    };
    let fetch = AssertUnwindSafe(async { (source.fetch)(Source(source.clone()), ticket.key.clone()).await });
    let result = tokio::select! {
        // The panic hook has the message. It stays out of statuses, as nobody chose its words for publication.
        ended = fetch.catch_unwind() => ended.unwrap_or_else(|_| Err(Error::retry("it panicked").reason("Panicked"))),
        error = overdue => Err(error),
    };
    (ticket, result)
}
