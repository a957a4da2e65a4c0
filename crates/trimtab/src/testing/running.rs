//! An operator in the test's own process.

use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{OrFail, PATIENCE, in_time};
use crate::{Monitor, Operator};

/// An operator on the current runtime, just as it is given. Dropping it is a crash.
///
/// With a [`Sandbox`](super::Sandbox), this is for tests that a [`Trial`](super::Trial) cannot express, such as those
/// of several replicas.
#[derive(Debug)]
#[must_use = "the operator stops as soon as this is dropped"]
pub struct Running {
    /// Its readiness and metrics.
    pub monitor: Monitor,
    stop: oneshot::Sender<()>,
    task: AbortOnDropHandle<()>,
}

impl Running {
    /// Starts `operator`, and does not wait for it.
    pub fn new(operator: Operator, client: kube::Client) -> Self {
        let (monitor, (stop, stopped)) = (operator.monitor(), oneshot::channel());
        // Only a message stops it. The sender's drop is part of a crash, in which nothing is released.
        let shutdown = async {
            if stopped.await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let run = async { operator.run(client, shutdown).await.or_fail("the operator has failed") };
        Self { monitor, stop, task: AbortOnDropHandle::new(tokio::spawn(run)) }
    }

    /// [`Monitor::settled`], with a time limit.
    pub async fn settled(&self) {
        let settled = tokio::time::timeout(PATIENCE, self.monitor.settled()).await;
        assert!(settled.is_ok(), "the operator never settled: {:?}", self.monitor);
    }

    /// Shuts it down as SIGTERM would, and waits for that.
    pub async fn stop(self) {
        _ = self.stop.send(());
        in_time(self.task).await.or_fail("the operator did not stop cleanly");
    }

    pub(super) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}
