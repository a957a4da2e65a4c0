//! Leader election: the task that holds or awaits a Lease, and hands out a [`Fence`] for each term.

mod candidate;
mod fence;
mod group;
mod handover;
mod lease;
mod options;
#[cfg(test)]
mod simulation;

use std::{
    fmt,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::fence::Fence;
pub use self::options::Election;
use self::{
    candidate::{Action, Candidate, Timing},
    fence::Grant,
    group::{Holdings, Sharer},
    handover::Handover,
    lease::{Lease, Remote},
};
use crate::{api::ApiError, format, metrics::LeaseMetrics, object::Key, shared::Shared};

pub(crate) struct Elector {
    key: Key,
    timing: Timing,
    /// The fence of the latest term.
    term: watch::Sender<Option<Fence>>,
    /// Only if it is sharded.
    holdings: Option<Holdings>,
    /// What the last holder left on the Lease, until the caches have been made to follow it.
    inherited: Mutex<Option<Handover>>,
    resigned: CancellationToken,
    problem: Mutex<Option<String>>,
    metrics: LeaseMetrics,
}

/// A way to hold the Lease: alone, or as one of a group.
trait Contender {
    fn candidate(&mut self) -> &mut Candidate;

    fn plan(&mut self) -> Action;

    fn observe(&mut self, lease: Option<Lease>);

    /// Claims the Lease or, once the candidate has resigned, releases it and leaves `handover` on it.
    async fn write(&mut self, remote: &mut Remote<'_>, handover: Option<String>) -> Result<(), ApiError>;
}

impl Contender for Candidate {
    fn candidate(&mut self) -> &mut Candidate {
        self
    }

    fn plan(&mut self) -> Action {
        self.next(Instant::now())
    }

    fn observe(&mut self, lease: Option<Lease>) {
        self.handle_seen(lease, Instant::now());
    }

    async fn write(&mut self, remote: &mut Remote<'_>, handover: Option<String>) -> Result<(), ApiError> {
        if self.has_resigned() {
            let lease = remote.release(self.seen(), handover).await?;
            self.observe(Some(lease));
            return Ok(());
        }
        let (holder, duration) = (&self.identity, self.timing.lease_duration);
        let (spec, sent) = (lease::claim(self.seen(), holder, duration, Timestamp::now()), Instant::now());
        self.begin_claim();
        let lease = remote.write(self.seen(), spec).await?;
        self.handle_claimed(lease, sent, Instant::now());
        Ok(())
    }
}

impl Elector {
    pub(crate) fn new(election: Election, operator: &str, shared: &Shared) -> Self {
        let name = election.name.unwrap_or_else(|| format::leader_lease(operator));
        let namespace = election.namespace.as_deref().unwrap_or(shared.api.client().default_namespace());
        Self {
            key: Key::new(Some(namespace), &name),
            timing: election.timing,
            term: watch::Sender::new(None),
            holdings: election.sharded.then(|| Holdings::new(shared.metrics.shards(&name))),
            inherited: Mutex::default(),
            resigned: CancellationToken::new(),
            problem: Mutex::new(Some("neither held nor seen to be held yet".into())),
            metrics: shared.metrics.lease(&name),
        }
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.term.borrow().as_ref().is_some_and(Fence::is_open)
    }

    /// The right to write for one primary, in the term that has this fence.
    pub(crate) fn fence_for(&self, primary: &Key, term: &Fence) -> Fence {
        self.holdings.as_ref().map_or_else(|| term.clone(), |holdings| holdings.fence(primary.shard()))
    }

    /// In how many shards this replica may write, if it is sharded.
    pub(crate) fn shards_held(&self) -> Option<usize> {
        self.holdings.as_ref().map(Holdings::count)
    }

    /// If it is sharded, the replica that the Lease last named for the shard of `primary`, if it named any.
    pub(crate) fn holder_of(&self, primary: &Key) -> Option<Option<String>> {
        self.holdings.as_ref().map(|holdings| holdings.holder(primary.shard()))
    }

    /// Sets the metrics that are measured on demand.
    pub(crate) fn sample(&self) {
        self.metrics.leading.set(self.is_leader().into());
        self.holdings.iter().for_each(Holdings::sample);
    }

    /// Why this replica could never lead. Standing by is no problem, and the watches speak for the connection.
    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Waits until this replica leads.
    pub(crate) async fn term(&self) -> Fence {
        let mut terms = self.term.subscribe();
        loop {
            if let Some(fence) = terms.borrow_and_update().clone().filter(Fence::is_open) {
                return fence;
            }
            _ = terms.changed().await;
        }
    }

    /// Keeps passes from reading anything older than the last holder's writes. A sharded replica always lists, which
    /// also fills in its stubs.
    pub(crate) async fn catch_up(&self, shared: &Shared) {
        let handover = self.inherited.lock().clone().filter(|_| self.holdings.is_none());
        handover.unwrap_or_default().catch_up(shared).await;
        *self.inherited.lock() = None;
    }

    /// Makes [`run`](Self::run) close the fence, release the Lease and return.
    pub(crate) fn resign(&self) {
        self.resigned.cancel();
    }

    pub(crate) async fn run(&self, shared: &Shared) {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "trimtab".into());
        let name = format::lease_holder(&host, fastrand::u64(..));
        match &self.holdings {
            Some(holdings) => self.contend(Sharer::new(name, self.timing, holdings, shared), shared).await,
            None => self.contend(Candidate::new(name, self.timing), shared).await,
        }
    }

    async fn contend(&self, mut contender: impl Contender, shared: &Shared) {
        // A request that hangs must leave time for another before the deadline.
        let mut remote = Remote::new(&shared.api, &self.key, self.timing.renew_deadline / 2);
        let mut grant = None;
        loop {
            let resigned = self.resigned.is_cancelled();
            if resigned {
                contender.candidate().resign();
            }
            let action = contender.plan();
            grant = self.publish(grant, contender.candidate());
            // A write is seen through, because its outcome decides whether there is a Lease to release.
            let writes = resigned || (action == Action::Claim && is_fit(contender.candidate(), shared));
            let result = tokio::select! {
                biased;
                () = self.resigned.cancelled(), if !writes => continue,
                result = self.perform(&action, &mut contender, &mut remote, shared) => result,
            };
            if action == Action::Leave {
                return;
            }
            let candidate = contender.candidate();
            match result {
                // Reading a free Lease proves nothing: the claim may yet be refused.
                Ok(()) if action == Action::Read && candidate.next(Instant::now()) == Action::Claim => {}
                Ok(()) if matches!(action, Action::Read | Action::Claim) => *self.problem.lock() = None,
                Ok(()) => {}
                Err(error) => self.handle_error(&error, &action, candidate),
            }
        }
    }

    async fn perform(
        &self,
        action: &Action,
        contender: &mut impl Contender,
        remote: &mut Remote<'_>,
        shared: &Shared,
    ) -> Result<(), ApiError> {
        match *action {
            Action::Read => self.observe(remote.read().await?, contender, shared),
            Action::Watch(until) => {
                if let Ok(change) = timeout_at(until.into(), remote.next_change()).await {
                    self.observe(change?, contender, shared);
                }
            }
            Action::Claim => {
                shared.until(|| is_fit(contender.candidate(), shared).then_some(())).await;
                let candidate = contender.candidate();
                if !candidate.is_named() {
                    *self.inherited.lock() = Some(Handover::left_on(candidate.seen()));
                }
                contender.write(remote, None).await?;
            }
            Action::Release => {
                let caught_up = contender.candidate().seen().filter(|_| self.inherited.lock().is_none());
                let handover = caught_up.map(|held| Handover::leave_on(held, shared));
                contender.write(remote, handover).await?;
                if contender.plan() == Action::Leave {
                    tracing::info!(lease = %self.key, "released the Lease");
                }
            }
            Action::Sleep(until) => sleep_until(until.into()).await,
            Action::Leave => {}
        }
        Ok(())
    }

    fn observe(&self, lease: Option<Lease>, contender: &mut impl Contender, shared: &Shared) {
        let candidate = contender.candidate();
        let holder = lease.as_ref().and_then(Lease::holder).filter(|holder| *holder != candidate.identity);
        if let Some(holder) = holder.filter(|_| lease.as_ref() != candidate.seen()) {
            if candidate.seen().and_then(Lease::holder) != Some(holder) {
                tracing::info!(lease = %self.key, "standing by for {holder}");
            }
            // The leader lives, and has seen to those. What it leaves undone must not wait behind them.
            shared.engine().demote_changes();
        }
        contender.observe(lease);
    }

    fn handle_error(&self, error: &ApiError, action: &Action, candidate: &mut Candidate) {
        let now = Instant::now();
        if candidate.deadline(now).is_some() {
            self.metrics.slow_renewals.inc();
            tracing::warn!(lease = %self.key, "cannot renew the Lease: {error}");
        } else {
            tracing::debug!(lease = %self.key, "{error}");
        }
        if error.code() == Some(409) || error.is_absence_of(&self.key) {
            return candidate.handle_conflict();
        }
        // Without a watch it can still lead, by reading again and again.
        if matches!(error.code(), Some(401 | 403 | 404 | 422)) && !matches!(action, Action::Watch(_)) {
            self.report(error);
        }
        let after_refusal = if error.is_rejection() { self.timing.retry_period } else { Duration::ZERO };
        candidate.handle_failure(error.retry_after().unwrap_or(after_refusal).min(self.timing.lease_duration), now);
    }

    /// Brings the fence into line with the candidate. After a lapse, however short, a new term begins.
    fn publish(&self, grant: Option<Grant>, candidate: &Candidate) -> Option<Grant> {
        let deadline = candidate.deadline(Instant::now())?;
        grant.filter(|grant| grant.extend(deadline)).or_else(|| {
            tracing::info!(lease = %self.key, "leading as {}", candidate.identity);
            let grant = Grant::until(deadline);
            self.term.send_replace(Some(grant.fence()));
            Some(grant)
        })
    }

    fn report(&self, refusal: &ApiError) {
        let problem = format!("refused: {refusal}");
        if self.problem.lock().replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!(lease = %self.key, "{problem}");
        }
    }
}

/// A replica that cannot see would only keep the Lease from one that can. But each term begins with a list, and a leader
/// that did not renew during a long one would lose the Lease, regain it and list again, without end.
fn is_fit(candidate: &Candidate, shared: &Shared) -> bool {
    let engine = shared.engine();
    engine.can_work() || (candidate.deadline(Instant::now()).is_some() && engine.awaits_a_list())
}

impl fmt::Display for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lease {}", self.key)
    }
}
