//! Applying and removing a primary's external resources.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use super::{External, Identity};
use crate::{Cleanup, Error, Meaning, Result, explain::Deed, format, pass::Pass, preview::Action};

/// How many resources are dealt with at once. Their intents share a write.
const AT_ONCE: usize = 16;

/// How soon to look again at a deletion that is pending and does not say for how long.
const PENDING_DELETION: Duration = Duration::from_secs(5);

/// How long an intent may take to store before it is stored again with a later time.
const TIME_TO_STORE: Duration = Duration::from_secs(10);

/// The reason of the wait that stands in, in a plan, for a resource that would be created.
const PLANNED: &str = "Planned";

/// A primary's external resources of one kind, from [`Context::external`](crate::Context::external).
///
/// A call that fails makes the pass incomplete, even if the reconciler swallows the error.
pub struct Resources<'a, E> {
    pass: &'a Pass,
    service: &'a E,
}

impl<'a, E: External> Resources<'a, E> {
    pub(super) fn new(pass: &'a Pass, service: &'a E) -> Self {
        Self { pass, service }
    }

    /// Makes the resource `name` exist and match `spec`. If it already does, it is only observed.
    pub async fn apply(&self, name: &str, spec: &E::Spec) -> Result<E::State> {
        self.pass.needed_to_end(self.converge(name, spec)).await
    }

    /// Makes these the primary's only resources of this kind: applies each and then, if all went well, deletes every
    /// other that this pass has not applied. The primary is not ready until those have gone.
    pub async fn apply_all(
        &self,
        wanted: impl IntoIterator<Item = (String, E::Spec)>,
    ) -> Result<BTreeMap<String, E::State>> {
        let mut specs = BTreeMap::new();
        for (name, spec) in wanted {
            if specs.contains_key(&name) {
                return self
                    .pass
                    .needed(Err(Error::terminal(format_args!("{} is asked for twice", self.label(&name)))));
            }
            specs.insert(name, spec);
        }
        let applies = specs.iter().map(|(name, spec)| (name.as_str(), self.converge(name, spec).boxed())).collect();
        let states = self.pass.needed_to_end(self.each(applies)).await;
        if states.as_ref().is_err_and(|error| error.reason == PLANNED) && self.pass.shared.rehearsal.get().is_some() {
            self.remove_all().await?;
        }
        let states = states?;
        if let Cleanup::PendingFor(delay) = self.remove_all().await? {
            let message = format!("a {} that is no longer wanted has not gone yet", self.service.kind());
            self.pass.note_unready(Error::wait(message).reason("Removing").after(delay));
        }
        Ok(specs.into_keys().zip(states).collect())
    }

    /// Deletes the resource `name`, and says whether it has gone. If it has not, the primary runs again.
    pub async fn remove(&self, name: &str) -> Result<Cleanup> {
        self.remove_each(&[name.to_owned()]).await
    }

    /// [`remove`](Self::remove) for every resource of this kind that this pass has not applied.
    pub async fn remove_all(&self) -> Result<Cleanup> {
        let surplus = self.pass.needed(self.pass.with_book(|book| book.surplus(self.service.kind())))?;
        self.remove_each(&surplus).await
    }

    async fn converge(&self, name: &str, spec: &E::Spec) -> Result<E::State> {
        let (pass, kind, identity) = (self.pass, self.service.kind(), self.identity(name));
        let Some(finalizer) = &pass.plan.finalizer else {
            let message = format!("the controller {} needs a `.finalizer(…)` to remove each {kind}", pass.plan.name);
            return Err(Error::terminal(message).reason("Undeclared"));
        };
        // Whatever its condition says, a resource must not outlive the primary.
        if finalizer.needed_by.is_some() && !pass.primary().metadata().finalizers.contains(&finalizer.name) {
            pass.add_finalizer(&finalizer.name).await?;
            pass.check_primary()?;
        }
        pass.with_book(|book| book.keep(kind, name))?;
        pass.run_again_within(self.service.poll_interval());

        let _turn = pass.ledger.turn_at(&identity).await;
        let looked = SystemTime::now();
        let state = match self.observe(&identity).await? {
            Some(state) => {
                pass.with_book(|book| book.found(kind, name))?;
                pass.store_book().await?;
                state
            }
            None if self.only_plans(Action::Create, name) => {
                // The real pass would go on, so this one's status is not what would be stored.
                pass.withhold_status();
                return Err(Error::wait("a plan cannot know what the service would create").reason(PLANNED));
            }
            None => self.create(&identity, spec, looked).await?,
        };
        if self.service.matches(&state, spec) || self.only_plans(Action::Change, name) {
            return Ok(state);
        }
        self.change("update", name, || self.service.update(&identity, state, spec)).await
    }

    /// `looked` is when the look-up that found nothing began. What has settled since may not be in its answer.
    async fn create(&self, identity: &Identity, spec: &E::Spec, looked: SystemTime) -> Result<E::State> {
        let (pass, kind, name) = (self.pass, self.service.kind(), identity.name());
        let settle = self.service.settle_time();
        if let Some(left) = pass.with_book(|book| book.unsettled(kind, name, settle, looked))? {
            let message =
                format!("{} is not there, but an earlier attempt to create it may yet show", self.label(name));
            return Err(Error::wait(message).reason("Creating").after(left));
        }
        self.store_intent(name, settle).await?;
        let created = self.change("create", name, || self.service.create(identity, spec)).await;
        if created.as_ref().is_err_and(|error| error.meaning != Meaning::Retry) {
            pass.with_book(|book| book.intend(kind, name, None))?;
            pass.store_book().await?;
        }
        created
    }

    /// The settle time counts from the stored time, which must therefore not have passed when the create begins.
    async fn store_intent(&self, name: &str, settle: Duration) -> Result<()> {
        let (pass, mut allowance) = (self.pass, settle.min(TIME_TO_STORE));
        for _ in pass.attempts() {
            let began = SystemTime::now();
            let by = (!settle.is_zero()).then(|| began + allowance);
            pass.with_book(|book| book.intend(self.service.kind(), name, by))?;
            pass.store_book().await?;
            let took = began.elapsed().unwrap_or_default();
            if by.is_none() || took <= allowance {
                return Ok(());
            }
            allowance = took * 2;
        }
        Err(pass.contended(&pass.address))
    }

    async fn remove_each(&self, names: &[String]) -> Result<Cleanup> {
        let removal = async {
            let pending =
                self.each(names.iter().map(|name| (name.as_str(), self.delete(name).boxed())).collect()).await;
            self.pass.store_book().await?;
            let Some(delay) = pending?.into_iter().flatten().min() else { return Ok(Cleanup::Done) };
            self.pass.run_again_within(delay);
            Ok(Cleanup::PendingFor(delay))
        };
        self.pass.needed_to_end(removal).await
    }

    /// Returns when to look again, unless the resource has gone. Only then is it forgotten.
    async fn delete(&self, name: &str) -> Result<Option<Duration>> {
        let (pass, kind, settle) = (self.pass, self.service.kind(), self.service.settle_time());
        let identity = self.identity(name);
        let _turn = pass.ledger.turn_at(&identity).await;
        // Asked first: what settles during a slow look-up may not be in its answer.
        let unsettled = pass.with_book(|book| book.unsettled(kind, name, settle, SystemTime::now()))?;
        let pending = match self.observe(&identity).await? {
            None => unsettled,
            Some(_) if self.only_plans(Action::Delete, name) => None,
            Some(state) => match self.change("delete", name, || self.service.delete(state)).await? {
                Cleanup::Done => None,
                Cleanup::Pending => Some(PENDING_DELETION),
                Cleanup::PendingFor(delay) => Some(delay),
            },
        };
        pass.with_book(|book| if pending.is_some() { book.found(kind, name) } else { book.forget(kind, name) })?;
        Ok(pending)
    }

    async fn observe(&self, identity: &Identity) -> Result<Option<E::State>> {
        self.pass.note(Deed::ObservedOutside(self.label(identity.name()).into()));
        self.service.observe(identity).await
    }

    /// Whether this is a plan, in which case the action is noted and must be left out.
    fn only_plans(&self, action: Action, name: &str) -> bool {
        let (kind, key) = (&self.pass.plan.primary.kind, &self.pass.address.key);
        let title = || format!("{} outside the cluster, for {kind} {key}", self.label(name));
        self.pass.shared.rehearsal.get().map(|rehearsal| rehearsal.note(key, action, title())).is_some()
    }

    /// The one way by which a pass changes anything outside the cluster.
    async fn change<T, F>(&self, verb: &'static str, name: &str, call: impl FnOnce() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let lapsed = || Error::retry(format_args!("cannot {verb} {}: the right to write has lapsed", self.label(name)));
        let changed = self.pass.fence.guard(async { call().await }).await.ok_or_else(lapsed)??;
        tracing::debug!(target: "trimtab::write", "{verb} {}", self.label(name));
        self.pass.note(Deed::WroteOutside { label: self.label(name).into(), verb });
        Ok(changed)
    }

    /// Goes on past failures, and gathers them.
    async fn each<T: Send>(&self, work: Vec<(&str, BoxFuture<'_, Result<T>>)>) -> Result<Vec<T>> {
        let (names, work): (Vec<_>, Vec<_>) = work.into_iter().unzip();
        let results: Vec<_> = stream::iter(work).buffered(AT_ONCE).collect::<Vec<_>>().boxed().await;
        let errors = names.iter().zip(&results).filter_map(|(name, result)| Some((name, result.as_ref().err()?)));
        match Error::gather(errors.map(|(name, error)| (self.label(name), error))) {
            Some(error) => Err(error),
            None => results.into_iter().collect(),
        }
    }

    fn identity(&self, name: &str) -> Identity {
        let token = format::external_token(&self.pass.plan.name, &self.pass.primary().uid, self.service.kind(), name);
        Identity { name: name.into(), token }
    }

    fn label(&self, name: &str) -> String {
        format!("{} {name}", self.service.kind())
    }
}

impl<E: External> fmt::Debug for Resources<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resources").field(&self.service.kind()).finish()
    }
}
