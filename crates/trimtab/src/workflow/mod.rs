//! Steps that run as soon as those before them are done, and are taken down in reverse.
//!
//! ```
//! # use k8s_openapi::api::{apps::v1::Deployment, core::v1::{ConfigMap, Namespace, Service}};
//! # use trimtab::{Context, Done, Result, workflow::Workflow};
//! # fn deployment(_: String) -> Deployment { Deployment::default() }
//! async fn reconcile(_: &Namespace, cx: &Context<Namespace>) -> Result<Done> {
//!     let mut flow = Workflow::new(cx);
//!     let config = flow.step("config").does(async |()| cx.apply(ConfigMap::default()).await);
//!     flow.step("server").after(&config).does(async |config| cx.apply(deployment(config.digest())).await?.ready());
//!     flow.step("service").does(async |()| cx.apply(Service::default()).await);
//!
//!     flow.run().await.result()?;
//!     Ok(Done::new())
//! }
//! # trimtab::Controller::new("site", reconcile);
//! ```

mod graph;
mod mark;
mod removal;
mod report;
mod step;

use std::{fmt, mem, sync::Arc};

use foldhash::HashSet;
use futures::{FutureExt, future::BoxFuture};
use tracing::Instrument;

pub(crate) use self::mark::{mark_child, running_step};
use self::{graph::Graph, removal::Removal};
pub use self::{
    report::{Outcome, Report},
    step::{Inputs, NewStep, Step},
};
use crate::{Cleanup, Context, Error, Result, pass::Pass};

/// A graph of steps for one pass.
///
/// Build it in a function of its own, so that the reconciler can [`run`](Self::run) it and the finalizer can
/// [`clean_up`](Self::clean_up) after it. A step can only follow steps that exist, so there are no cycles.
#[must_use = "no step runs until `run` or `clean_up` is awaited"]
pub struct Workflow<'a> {
    pass: &'a Pass,
    identity: Identity,
    graph: Graph,
    nodes: Vec<Node<'a>>,
    names: HashSet<Arc<str>>,
    /// A fault in how the workflow was built, which keeps all of it from running. Cleanup goes on regardless, since
    /// names may come from a spec, and a bad spec must not make its object undeletable.
    mistake: Option<Error>,
}

/// Tells the steps of one workflow from those of another, by address.
type Identity = Arc<()>;

/// A user's code, not started yet.
type Task<'a, T> = Box<dyn FnOnce() -> BoxFuture<'a, Result<T>> + Send + 'a>;

struct Node<'a> {
    name: Arc<str>,
    active: bool,
    wanted: bool,
    /// Answers whether the step is wanted.
    work: Task<'a, bool>,
    undo: Task<'a, Cleanup>,
}

impl<'a> Workflow<'a> {
    /// A workflow with no steps.
    pub fn new<K>(cx: &'a Context<K>) -> Self {
        let (identity, graph, nodes, names) = Default::default();
        Self { pass: &cx.pass, identity, graph, nodes, names, mistake: None }
    }

    /// Starts to describe a step, which [`does`](NewStep::does) or [`decides`](NewStep::decides) then adds.
    ///
    /// The name goes on each child that the step makes, which is how the step can be removed without being run. No
    /// other step of the controller may have it.
    pub fn step(&mut self, name: impl Into<String>) -> NewStep<'_, 'a, ()> {
        NewStep::new(self, name.into().into())
    }

    /// Runs every step that can run, then removes the unwanted ones and all that follow them, leaves first.
    ///
    /// Unless the report's [`result`](Report::result) is `Ok`, the pass is incomplete whatever the caller does next.
    pub async fn run(self) -> Report {
        self.execute(false).await
    }

    /// Removes every step, leaves first, and runs none. A step waits until all that follow it have really gone.
    ///
    /// Unless the report's [`result`](Report::result) is `Ok`, the finalizer stays whatever the caller does next.
    pub async fn clean_up(self) -> Report {
        self.execute(true).await
    }

    async fn execute(mut self, cleaning_up: bool) -> Report {
        let (pass, mut outcomes) = (self.pass, vec![Outcome::Blocked; self.nodes.len()]);
        let execution = async {
            if cleaning_up {
                self.remove(&vec![true; outcomes.len()], Removal::Everything, &mut outcomes).await;
            } else {
                self.mistake.take().map_or(Ok(()), Err)?;
                self.advance(&mut outcomes).await;
                let unwanted = self.unwanted();
                let all_ran =
                    outcomes.iter().zip(&unwanted).all(|(outcome, unwanted)| *unwanted || outcome.is_settled());
                self.remove(&unwanted, Removal::Unwanted { all_ran }, &mut outcomes).await;
            }
            let errors =
                self.nodes.iter().zip(&outcomes).filter_map(|(node, outcome)| Some((&node.name, outcome.error()?)));
            Error::gather(errors).map_or(Ok(()), Err)
        };
        let result = pass.needed_to_end(execution).await;
        let steps = self.nodes.into_iter().map(|node| node.name).zip(outcomes).collect();
        Report { identity: self.identity, steps, result }
    }

    async fn advance(&mut self, outcomes: &mut [Outcome]) {
        let (pass, wanted): (_, Vec<_>) = (self.pass, self.unwanted().iter().map(|unwanted| !unwanted).collect());
        let run = |index: usize| {
            let node = &mut self.nodes[index];
            attempt(pass, &node.name, mem::replace(&mut node.work, nothing(true)))
        };
        let results = self.graph.forwards(&wanted).walk(run, |result| matches!(result, Ok(true))).await;
        for (index, result) in results {
            match result {
                Ok(true) => outcomes[index] = Outcome::Done,
                Ok(false) => self.nodes[index].wanted = false,
                Err(error) => outcomes[index] = Outcome::stopped_by(error),
            }
        }
    }

    fn unwanted(&self) -> Vec<bool> {
        self.graph.with_followers(self.nodes.iter().map(|node| !node.active || !node.wanted))
    }

    fn add(&mut self, node: Node<'a>, after: &[(Identity, usize)]) -> usize {
        let before: Vec<_> =
            after.iter().filter(|(of, _)| Arc::ptr_eq(of, &self.identity)).map(|(_, at)| *at).collect();
        let mistake = if before.len() < after.len() {
            Some("follows a step of another workflow")
        } else {
            (!self.names.insert(node.name.clone())).then_some("is in the workflow twice")
        };
        if let Some(mistake) = mistake {
            let error = Error::terminal(format_args!("the step {} {mistake}", node.name)).reason("InvalidWorkflow");
            self.mistake.get_or_insert(error);
        }
        self.nodes.push(node);
        self.graph.add(before)
    }
}

/// A task that only gives `answer`.
fn nothing<'a, T: Send + 'a>(answer: T) -> Task<'a, T> {
    Box::new(|| async { Ok(answer) }.boxed())
}

/// Runs a step's code so that its children are marked, and so that its panic spares its siblings.
fn attempt<'a, T: 'a>(pass: &'a Pass, step: &str, task: Task<'a, T>) -> BoxFuture<'a, Result<T>> {
    let span = tracing::info_span!("step", name = step);
    mark::within(step, pass.catch_panic(async move { task().await })).instrument(span).boxed()
}

impl fmt::Debug for Workflow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.nodes.iter().map(|node| &node.name)).finish()
    }
}
