//! The tasks of a running operator, and the order in which they stop.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::task::{JoinError, JoinSet};
use tokio_util::sync::CancellationToken;

use super::{OperatorError, assemble::Assembly};

/// With the default time for draining, this stays under the 30 s that Kubernetes gives a Pod to stop.
const RELEASE_LIMIT: Duration = Duration::from_secs(3);

impl Assembly {
    /// Once `shutdown` resolves: stops taking work, drains, and releases the Lease.
    pub(super) async fn run(self: Arc<Self>, shutdown: impl Future<Output = ()>) -> Result<(), OperatorError> {
        let _attached = self.sources.attach(&self.shared, &self.plans).map_err(OperatorError::Invalid)?;
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        tasks.spawn(self.clone().run_watches());
        let shared = self.shared.clone();
        let record = async move { match shared.events.run(&shared).await {} };
        tasks.spawn(self.with_pulse("the Event recorder".into(), record));
        #[cfg(feature = "webhooks")]
        if let Some(server) = self.webhooks.clone() {
            let shared = self.shared.clone();
            tasks.spawn(self.with_pulse("the webhooks".into(), async move { match server.run(&shared.api).await {} }));
        }

        let mut election = JoinSet::new();
        if let Some(elector) = self.elector.clone() {
            let shared = self.shared.clone();
            election.spawn(self.with_pulse("the elector".into(), async move { elector.run(&shared).await }));
        }
        let (this, stopped) = (self.clone(), stop.clone());
        tasks.spawn(self.with_pulse("the dispatcher".into(), async move { this.dispatch(&stopped).await }));

        let signal = shutdown.then(|()| {
            stop.cancel();
            std::future::pending()
        });
        // Only the dispatcher ends without dying.
        let ending = tokio::select! {
            Some(ending) = tasks.join_next() => ending,
            Some(ending) = election.join_next() => ending,
            never = signal => never,
        };
        #[cfg(feature = "webhooks")]
        if let Some(server) = &self.webhooks {
            server.drain().await;
        }
        drop(tasks);
        if let Some(elector) = &self.elector {
            elector.resign();
            if tokio::time::timeout(RELEASE_LIMIT, election.join_next()).await.is_err() {
                tracing::warn!("cannot release the {elector}, so a standby must wait for it to expire");
            }
        }
        ending.map_err(|death| OperatorError::TaskDied(death.to_string()))
    }

    /// Runs the watches as they come and go. One that dies takes this task with it.
    async fn run_watches(self: Arc<Self>) {
        let (mut extent, mut watches) = (self.extent.clone(), JoinSet::new());
        loop {
            tokio::select! {
                Ok(()) = extent.changed() => self.shared.set_extent(extent.borrow_and_update().clone()),
                Some(ending) = watches.join_next() => {
                    if let Err(Ok(panic)) = ending.map_err(JoinError::try_into_panic) {
                        std::panic::resume_unwind(panic);
                    }
                }
                watchers = self.shared.new_watchers() => {
                    for watcher in watchers {
                        let (name, shared) = (format!("the watch of {watcher}"), self.shared.clone());
                        watches.spawn(self.with_pulse(name, async move { watcher.run(&shared).await }));
                    }
                }
            }
        }
    }

    fn with_pulse<F: Future<Output = ()>>(&self, name: String, task: F) -> impl Future<Output = ()> + use<F> {
        let pulses = self.pulses.clone();
        async move { pulses.attach(name, task).await }
    }
}
