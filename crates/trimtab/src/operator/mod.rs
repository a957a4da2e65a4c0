//! The process around the controllers.

mod assemble;
mod clusters;
mod dispatch;
mod explain;
mod health;
mod monitor;
mod namespaces;
mod rehearse;
mod tasks;
#[cfg(feature = "webhooks")]
mod webhooks;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::sync::watch;

use self::{assemble::Assembly, clusters::Clusters, health::Check};
pub use self::{monitor::Monitor, namespaces::Namespaces};
use crate::{
    Controller, Election, Rule,
    controller::Blueprint,
    scope::{Extent, Selection, Share, parse_labels},
    slack::Slack,
};

/// Why an operator could not start, or could not go on. The message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// A declaration or a setting is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A plan cannot list a kind that it needs. An operator that runs is unready instead, and keeps trying.
    #[error("cannot see {0}")]
    Blind(String),
    /// A task that must run for as long as the operator has died.
    #[error("an internal task has died: {0}")]
    TaskDied(String),
}

/// Controllers that share one process, one cache and one set of watches.
#[must_use]
pub struct Operator {
    pub(crate) name: String,
    pub(crate) controllers: Vec<Blueprint>,
    pub(crate) rules: Vec<Rule>,
    clusters: Clusters,
    pub(crate) settings: Settings,
    #[cfg(feature = "webhooks")]
    pub(crate) webhooks: crate::webhook::Webhooks,
    readiness_checks: Vec<Check>,
    liveness_checks: Vec<Check>,
    running: watch::Sender<Option<Arc<Assembly>>>,
}

/// What the command line can override.
pub(crate) struct Settings {
    pub(crate) extent: watch::Sender<Extent>,
    pub(crate) namespace_selector: String,
    pub(crate) selector: String,
    pub(crate) election: Option<Election>,
    /// For every controller, in place of its own number.
    pub(crate) workers: Option<usize>,
    pub(crate) max_in_flight: usize,
    pub(crate) shutdown_timeout: Duration,
    /// The API server's, for the metrics. A client does not tell it.
    pub(crate) host: String,
    slack: Slack,
}

impl Settings {
    fn share(&self) -> Result<Share, String> {
        Ok(Share {
            primaries: Selection::parse(&self.selector, "")?,
            namespaces: parse_labels(&self.namespace_selector)?,
        })
    }
}

impl Operator {
    /// An operator with no controllers yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            controllers: Vec::new(),
            rules: Vec::new(),
            clusters: Clusters::default(),
            settings: Settings {
                extent: watch::Sender::default(),
                namespace_selector: String::new(),
                selector: String::new(),
                election: None,
                workers: None,
                max_in_flight: 64,
                shutdown_timeout: Duration::from_secs(25),
                host: String::new(),
                slack: Slack::default(),
            },
            #[cfg(feature = "webhooks")]
            webhooks: Default::default(),
            readiness_checks: Vec::new(),
            liveness_checks: Vec::new(),
            running: watch::Sender::new(None),
        }
    }

    /// Adds a controller.
    pub fn controller<K>(mut self, controller: Controller<K>) -> Self {
        self.controllers.push(controller.blueprint);
        self
    }

    /// Adds to the role that the declarations give, for what they cannot tell: requests through
    /// [`Context::client`](crate::Context::client), and kinds that a pass declares.
    pub fn permit(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Watches namespaced kinds in `namespace`, and in the others given this way. By default it watches in all.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.settings.extent.send_modify(|extent| extent.name(namespace.into()));
        self
    }

    /// A handle that changes those namespaces while the operator runs.
    pub fn namespaces(&self) -> Namespaces {
        Namespaces(self.settings.extent.clone())
    }

    /// Serves only the primaries in namespaces whose labels match `selector`, and follows those labels.
    pub fn namespace_selector(mut self, selector: impl fmt::Display) -> Self {
        self.settings.namespace_selector = selector.to_string();
        self
    }

    /// Serves only the primaries whose labels match `selector`, in every controller. One that stops matching is left
    /// alone until it is deleted, and is then cleaned up unless another operator has taken it over.
    pub fn selector(mut self, selector: impl fmt::Display) -> Self {
        self.settings.selector = selector.to_string();
        self
    }

    /// Names another cluster, for [`Watch::cluster`](crate::Watch::cluster). `connect` is awaited once, at the start.
    pub fn cluster<E: Into<Box<dyn std::error::Error>>>(
        mut self,
        name: impl Into<String>,
        connect: impl Future<Output = Result<kube::Client, E>> + Send + 'static,
    ) -> Self {
        self.clusters.add(name.into(), connect);
        self
    }

    /// Runs passes only while this replica holds a Lease. The others keep their caches warm, and are ready.
    ///
    /// Inside a cluster, [`main`](Self::main) does this without being asked.
    pub fn leader_election(mut self, election: Election) -> Self {
        self.settings.election = Some(election);
        self
    }

    /// How many requests all passes together may have in flight. The default is 64. Watches and the Lease are apart.
    pub fn max_requests_in_flight(mut self, limit: usize) -> Self {
        self.settings.max_in_flight = limit;
        self
    }

    /// How long the passes in progress get to end at shutdown. The default is 25 s, for a Pod that gets 30 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// Adds a check to `/readyz`. It is called on every probe, so it must answer from memory.
    pub fn readiness_check(
        mut self,
        name: impl Into<String>,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.readiness_checks.push(Check(name.into(), Box::new(check)));
        self
    }

    /// Adds a check to `/healthz`, and so to `/readyz`. It should fail only when a restart would help.
    pub fn liveness_check(
        mut self,
        name: impl Into<String>,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.liveness_checks.push(Check(name.into(), Box::new(check)));
        self
    }

    /// The slack that its runtime may use. There is never any for one with webhooks, on which the server waits.
    pub(crate) fn slack(&self) -> Slack {
        #[cfg(feature = "webhooks")]
        if !self.webhooks.is_empty() {
            return Slack::default();
        }
        self.settings.slack.clone()
    }

    pub(crate) fn handles_secrets(&self) -> bool {
        #[cfg(feature = "webhooks")]
        if self.webhooks.handle_secrets() {
            return true;
        }
        let mut declarations = self.controllers.iter().flat_map(|c| c.others.iter().chain([&c.primary]));
        declarations.any(|declaration| declaration.kind.is_secret())
    }

    /// The definitions of the custom kinds that the controllers reconcile, and of those that are converted.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        let mut names = BTreeSet::new();
        let all = self.controllers.iter().filter_map(|controller| controller.crd.as_ref());
        #[cfg(feature = "webhooks")]
        let converted = self.registration("default").crds(&self.webhooks);
        #[cfg(feature = "webhooks")]
        let all = converted.iter().chain(all);
        all.filter(|crd| names.insert(&crd.metadata.name)).cloned().collect()
    }

    /// A handle on the readiness and metrics of this operator once it [runs](Self::run).
    pub fn monitor(&self) -> Monitor {
        Monitor { running: self.running.subscribe() }
    }

    /// Runs the operator until `shutdown` resolves, and then lets the passes in progress end and releases the Lease.
    ///
    /// This is the form to embed: it installs no logger or signal handler, opens no port but that of any webhooks,
    /// and never exits the process. Dropping the future stops everything at once.
    pub async fn run(self, client: kube::Client, shutdown: impl Future<Output = ()>) -> Result<(), OperatorError> {
        let running = Running(self.running.clone());
        let assembly = Arc::new(self.assemble(client).await?);
        running.0.send_replace(Some(assembly.clone()));
        assembly.run(shutdown).await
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
