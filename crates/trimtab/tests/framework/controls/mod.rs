//! A controller's say in when its passes run, and in what follows a failure or a deletion.

mod access;
mod deletions;
mod everyday;
mod filters;
mod finalizers;
mod timing;

use std::time::Duration;

use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::{Cleanup, Context, Done, Reconciler};

use crate::support::{Notes, Running, Widget};

const NONE: [&str; 0] = [];
const FINALIZER: &str = "test.trimtab.rs/cleanup";
const AN_HOUR: Duration = Duration::from_secs(3600);

/// A reconciler that notes the spec's value.
fn noting(notes: &Notes) -> impl Reconciler<Widget> + use<> {
    let notes = notes.clone();
    async move |widget: &Widget, _: &Context<Widget>| {
        notes.push(&widget.spec.value);
        Ok(Done::new())
    }
}

/// A cleanup that notes `what` and the primary's name, and is done at once.
fn cleaning(notes: &Notes, what: &'static str) -> impl Reconciler<Widget, Cleanup> + use<> {
    let notes = notes.clone();
    async move |widget: &Widget, _: &Context<Widget>| {
        notes.push(format!("{what} {}", widget.name_any()));
        Ok(Cleanup::Done)
    }
}

/// The notes since the last call, once the operator has settled.
async fn heard(operator: &Running, notes: &Notes) -> Vec<String> {
    operator.settled().await;
    notes.take()
}

fn spec(value: &str) -> Value {
    json!({"spec": {"value": value}})
}

fn data(value: &str) -> Value {
    json!({"data": {"value": value}})
}

fn metadata(field: &str, value: Value) -> Value {
    json!({"metadata": {field: value}})
}
