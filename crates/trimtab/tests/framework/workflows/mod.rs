//! Workflows and external resources.

mod cloud;
mod crashes;
mod external;
mod membership;
mod optional;
mod removal;
mod running;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use trimtab::{
    Cleanup, Context, Controller, Done,
    workflow::{Outcome, Report, Workflow},
};

use crate::support::{Notes, Rig, Running, Widget};

/// Builds a test's workflow. The notes are for its steps.
type Steps = for<'a> fn(&'a Widget, &'a Context<Widget>, &'a Notes) -> Workflow<'a>;

/// A namespace whose widgets run one workflow, and clean up after it.
struct Flows {
    rig: Rig,
    notes: Notes,
    reports: Notes,
    steps: Steps,
}

impl Flows {
    async fn new(steps: Steps) -> Self {
        Self { rig: Rig::new().await, notes: Notes::default(), reports: Notes::default(), steps }
    }

    fn controller(&self) -> Controller<Widget> {
        let (steps, notes, reports) = (self.steps, self.notes.clone(), self.reports.clone());
        let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
            let report = steps(widget, cx, &notes).run().await;
            reports.push(summary(&report));
            report.result().map(|()| Done::new())
        };
        let (notes, reports) = (self.notes.clone(), self.reports.clone());
        // It ignores the result, which must not be enough to release the primary.
        let cleanup = async move |widget: &Widget, cx: &Context<Widget>| {
            reports.push(summary(&steps(widget, cx, &notes).clean_up().await));
            Ok(Cleanup::Done)
        };
        Controller::new("flows", reconcile).owns::<ConfigMap>().finalizer("test.rs/flows", cleanup)
    }

    async fn start(&self) -> Running {
        self.rig.run(self.controller()).await
    }

    /// Gives the widget `a` this value, and returns the report of the last pass that followed.
    async fn set(&self, operator: &Running, value: &str) -> String {
        match self.rig.get::<Widget>("a").await {
            Some(_) => self.rig.patch("a", json!({"spec": {"value": value}})).await,
            None => self.rig.create(Widget::with("a", value)).await,
        };
        self.report(operator).await
    }

    async fn report(&self, operator: &Running) -> String {
        operator.settled().await;
        self.reports.take().pop().unwrap()
    }

    async fn maps(&self) -> Vec<String> {
        self.rig.api::<ConfigMap>().list(&ListParams::default()).await.unwrap().iter().map(|m| m.name_any()).collect()
    }

    /// Puts someone else's finalizer on a ConfigMap, or takes it off.
    async fn hold(&self, map: &str, held: bool) {
        let finalizers = held.then_some(["test.rs/held"]);
        self.rig.patch::<ConfigMap>(map, json!({"metadata": {"finalizers": finalizers}})).await;
    }

    fn take_deletes(&self) -> Vec<String> {
        let writes = self.rig.take_writes();
        writes.iter().filter_map(|write| Some(write.strip_prefix("Delete ")?.split_once('/')?.1.into())).collect()
    }
}

/// Such as `a:Done b:Waiting`.
fn summary(report: &Report) -> String {
    let word = |outcome: &Outcome| format!("{outcome:?}").split('(').next().unwrap().to_owned();
    report.steps().map(|(name, outcome)| format!("{name}:{}", word(outcome))).collect::<Vec<_>>().join(" ")
}

/// The reason and the message of the widget `a`'s `Ready` condition.
async fn ready(rig: &Rig) -> String {
    let widget = rig.get::<Widget>("a").await.unwrap();
    widget.ready().map(|ready| format!("{} {}", ready.reason, ready.message).trim().into()).unwrap()
}
