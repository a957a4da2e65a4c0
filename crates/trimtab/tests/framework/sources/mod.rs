//! Values from outside Kubernetes: polled, followed and pushed.

mod failures;
mod leadership;
mod polls;
mod pushes;
mod service;
mod writes;

use std::time::Duration;

use kube::ResourceExt;
use trimtab::{Context, Controller, Done, Source};

use crate::support::{Notes, Rig, Running, Widget, eventually};

type Numbers = Source<String, u32>;

/// As an interval: the next poll is as good as always waiting at the service.
const QUICKLY: Duration = Duration::from_millis(5);
const NEVER: Duration = Duration::MAX;

/// Shows in each widget's status what the source has for the key in its spec, and notes passes as `name=value`.
fn mirror(source: &Numbers, passes: &Notes) -> Controller<Widget> {
    let (numbers, passes) = (source.clone(), passes.clone());
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let read = match widget.spec.value.as_str() {
            "" => Ok(None),
            key => cx.read(&numbers, key).await,
        };
        // It swallows errors, which must end the pass all the same.
        let shown = read.map_or("?".into(), |value| value.map_or("none".into(), |value| value.to_string()));
        passes.push(format!("{}={shown}", widget.name_any()));
        cx.status(|status| status.seen = Some(shown));
        Ok(Done::new())
    };
    Controller::new("mirror", reconcile).source(source)
}

/// Creates widgets by name and key.
async fn rig_with(widgets: &[(&str, &str)]) -> (Rig, Notes) {
    let rig = Rig::new().await;
    for (name, key) in widgets {
        rig.create(Widget::with(name, key)).await;
    }
    (rig, Notes::default())
}

/// The passes since the last call, once there are no more to come.
async fn passes_of(operator: &Running, passes: &Notes) -> Vec<String> {
    operator.settled().await;
    let mut passes = passes.take();
    passes.sort();
    passes
}

async fn until_seen(rig: &Rig, name: &str, seen: &str) -> Widget {
    rig.until(name, |widget: &Widget| widget.seen() == Some(seen)).await
}

async fn until_metric(operator: &Running, series: &str) {
    eventually(async || {
        let metrics = operator.monitor.metrics();
        let ours: Vec<_> =
            metrics.lines().filter(|line| line.starts_with("trimtab_source")).map(String::from).collect();
        if ours.iter().any(|line| line == series) { Ok(()) } else { Err(ours) }
    })
    .await;
}

/// A pass can start between a list and its watch, and until that opens it is a problem too.
async fn until_unready(operator: &Running, only_problem: &str) {
    eventually(async || match operator.monitor.readiness() {
        Err(problem) if problem == only_problem => Ok(()),
        other => Err(other),
    })
    .await;
}
