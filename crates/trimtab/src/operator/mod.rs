//! The process around the controllers.

mod assemble;
mod dispatch;
mod monitor;

use std::{collections::BTreeSet, fmt, sync::Arc};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::{sync::watch, task::JoinSet};

use self::assemble::Assembly;
pub use self::monitor::Monitor;
use crate::{Controller, controller::Blueprint};

/// Why an operator could not start, or could not go on. The message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// A declaration or a setting is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A task that must run for as long as the operator has died.
    #[error("an internal task has died: {0}")]
    TaskDied(String),
}

/// Controllers that share one process, one cache and one set of watches.
#[must_use]
pub struct Operator {
    pub(crate) name: String,
    controllers: Vec<Blueprint>,
    namespaces: BTreeSet<String>,
    running: watch::Sender<Option<Arc<Assembly>>>,
}

impl Operator {
    /// An operator with no controllers yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            controllers: Vec::new(),
            namespaces: BTreeSet::new(),
            running: watch::Sender::new(None),
        }
    }

    /// Adds a controller.
    pub fn controller<K>(mut self, controller: Controller<K>) -> Self {
        self.controllers.push(controller.blueprint);
        self
    }

    /// Watches namespaced kinds in `namespace`, and in the others given this way. By default it watches in all.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespaces.insert(namespace.into());
        self
    }

    /// The definitions of the custom kinds that the controllers reconcile.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        let mut names = BTreeSet::new();
        let all = self.controllers.iter().filter_map(|controller| controller.crd.as_ref());
        all.filter(|crd| names.insert(&crd.metadata.name)).cloned().collect()
    }

    /// A handle on the readiness and metrics of this operator once it [runs](Self::run).
    pub fn monitor(&self) -> Monitor {
        Monitor { running: self.running.subscribe() }
    }

    /// Runs the operator until `shutdown` resolves, and then lets the passes in progress end.
    ///
    /// This is the form to embed: it installs no logger or signal handler, opens no port and never exits the process.
    /// Dropping the future stops everything at once.
    pub async fn run(self, client: kube::Client, shutdown: impl Future<Output = ()>) -> Result<(), OperatorError> {
        let running = Running(self.running.clone());
        let assembly = Arc::new(self.assemble(client)?);
        running.0.send_replace(Some(assembly.clone()));

        let mut watches = JoinSet::new();
        for watch in 0..assembly.shared.watchers.len() {
            let shared = assembly.shared.clone();
            watches.spawn(async move { shared.watchers[watch].run(&shared).await });
        }
        tokio::select! {
            () = dispatch::dispatch(&assembly, shutdown) => Ok(()),
            Some(Err(death)) = watches.join_next() => Err(OperatorError::TaskDied(death.to_string())),
        }
    }
}

/// Tells monitors that the operator has stopped, however it stops.
struct Running(watch::Sender<Option<Arc<Assembly>>>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operator").field(&self.name).finish()
    }
}
