//! Running an operator for a plan: one list of each kind, and one pass over each primary.

use std::{convert::Infallible, sync::Arc, time::Instant};

use foldhash::{HashMap, HashSet};
use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;

use super::{Operator, OperatorError, assemble::Assembly};
use crate::{
    Preview,
    cache::Sight,
    elector::Fence,
    engine::{Ending, Next},
    explain::Outcome,
    kind::Kind,
    object::View,
    pass::Pass,
    preview::{Rehearsal, Stop},
    queue::Cause,
};

/// A primary runs again if another's pretended write changes what it saw. This ends two that never agree.
const MAX_PASSES: u32 = 8;

impl Operator {
    /// Runs a pass over every primary, stores nothing, and tells what would have been created, changed and pruned.
    ///
    /// Every write is a dry run, even one through [`Context::client`](crate::Context::client), and
    /// [external resources](crate::external) are only observed. **Any other side effect of a reconciler does happen**,
    /// unless it heeds [`Context::is_dry_run`](crate::Context::is_dry_run).
    pub async fn plan(mut self, client: kube::Client) -> Result<Preview, OperatorError> {
        let rehearsal = Arc::new(Rehearsal::default());
        self.settings.election = None;
        #[cfg(feature = "webhooks")]
        self.webhooks.serving.addresses.clear();
        let remote = rehearsal.clone();
        self.clusters.wrap(move |name, client| remote.in_front_of(client, Some(name)));
        let assembly = self.assemble(rehearsal.in_front_of(client, None)).await?;
        _ = assembly.shared.rehearsal.set(rehearsal.clone());
        let _attached = assembly.sources.attach(&assembly.shared, &assembly.plans).map_err(OperatorError::Invalid)?;

        let mut served = HashSet::default();
        let work = async {
            assembly.until_listed().await?;
            assembly.sources.poll_during(&Fence::ALWAYS_OPEN, assembly.pass_over_all(&rehearsal, &mut served)).await;
            Ok(())
        };
        tokio::select! {
            never = assembly.list_once() => match never {},
            done = work => done?,
        }
        Ok(Preview::new(&rehearsal, assembly.stops(), served.len()).await)
    }
}

impl Assembly {
    /// A watch that went on would take the pretended versions for a sign that the server had lost its history.
    async fn list_once(&self) -> Infallible {
        let mut lists = JoinSet::new();
        loop {
            for watcher in self.shared.new_watchers().await {
                let shared = self.shared.clone();
                lists.spawn(async move {
                    let is_listed = || shared.engine().cache().store(watcher.id).sight().is_readable().then_some(());
                    tokio::select! {
                        biased;
                        () = shared.until_listings(is_listed) => {}
                        () = watcher.run(&shared) => {}
                    }
                });
            }
        }
    }

    async fn until_listed(&self) -> Result<(), OperatorError> {
        let watchers = self.shared.watches.all();
        let refusals = self.shared.until_listings(|| {
            let (engine, mut refusals) = (self.shared.engine(), Vec::new());
            for watcher in &watchers {
                match engine.cache().store(watcher.id).sight() {
                    Sight::Awaited => return None,
                    Sight::Refused(cause) => refusals.push(format!("{watcher}: {cause}")),
                    Sight::Listed | Sight::Unserved => {}
                }
            }
            Some(refusals)
        });
        match refusals.await {
            refusals if refusals.is_empty() => Ok(()),
            refusals => Err(OperatorError::Blind(refusals.join("; "))),
        }
    }

    /// `served` gains the UID of each primary that was not left alone.
    async fn pass_over_all(&self, rehearsal: &Rehearsal, served: &mut HashSet<Arc<str>>) {
        let (shared, secret) = (&self.shared, Kind::of::<Secret>());
        let (mut passes, mut counts) = (JoinSet::new(), HashMap::<_, u32>::default());
        loop {
            let next = || shared.engine().poll_pass(Instant::now());
            while let Some(start) = next() {
                let count = counts.entry((start.controller, start.object.uid.clone())).or_default();
                if *count > 0 && !(matches!(start.cause, Cause::Change(_)) && *count < MAX_PASSES) {
                    let ending = Ending { complete: false, next: Next::Never };
                    shared.engine().finish(start.id, ending, start.memory, Instant::now());
                    continue;
                }
                *count += 1;
                let plan = self.plans[start.controller].clone();
                let pass = Arc::new(Pass::new(shared.clone(), plan, start, Fence::ALWAYS_OPEN));
                passes.spawn(async move {
                    pass.clone().run().await;
                    let secrets = pass.shared.engine().shown(pass.id, Kind::is_secret);
                    let outcome = pass.with_memory(|memory| memory.last.as_ref().map(|last| last.outcome));
                    (secrets, (outcome != Some(Outcome::Skipped)).then(|| pass.primary().uid.clone()))
                });
            }
            let Some(ended) = passes.join_next().await else { return };
            let (secrets, uid) = ended.unwrap_or_default();
            secrets.iter().for_each(|shown| rehearsal.mask.lock().learn(View::new(&secret, shown).json()));
            served.extend(uid);
        }
    }

    /// The primaries that have more to do than was shown.
    fn stops(&self) -> Vec<Stop> {
        let (engine, mut stops) = (self.shared.engine(), Vec::new());
        for primary in engine.glimpses() {
            let outcome = primary.memory.last.as_ref().map(|last| last.outcome);
            let message = primary.memory.unready.as_ref().map_or("", |why| &why.message);
            let (failed, why) = match outcome {
                Some(Outcome::Waiting) => (false, format!("would wait: {message}")),
                Some(Outcome::Retrying | Outcome::Failed) => (true, format!("would fail: {message}")),
                Some(Outcome::Again) => (false, "asks for another pass".into()),
                Some(Outcome::Paused) => (false, "is paused".into()),
                None => (true, "could not be given a pass".into()),
                Some(_) => continue,
            };
            let primary = format!("{} {}", self.plans[primary.controller].primary.kind, primary.key);
            stops.push(Stop { primary, failed, why });
        }
        stops
    }
}
