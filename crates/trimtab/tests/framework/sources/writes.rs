//! A pass's own writes to the service, and polls that race them.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;
use tokio::sync::Semaphore;
use trimtab::{Context, Controller, Done, Operator};

use super::{Numbers, passes_of, rig_with, service::Calls, until_seen};
use crate::support::{Notes, Rig, Running, Widget, eventually};

/// Each widget reads `k`. One with a number in its spec makes `k` that, with a write that lasts until `written` allows.
fn writer(source: &Numbers, passes: &Notes, written: &Arc<Semaphore>) -> Controller<Widget> {
    let (numbers, passes, written) = (source.clone(), passes.clone(), written.clone());
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        let present = cx.read(&numbers, "k").await?.unwrap();
        passes.push(format!("{}={present}", widget.name_any()));
        if let Some(wanted) = widget.spec.value.parse().ok().filter(|wanted| *wanted != present) {
            written.acquire().await?.forget();
            cx.record(&numbers, "k", Some(wanted));
            assert_eq!(cx.read(&numbers, "k").await?, Some(wanted));
        }
        cx.status(|status| status.seen = Some(present.to_string()));
        Ok(Done::new())
    };
    Controller::new("writer", reconcile).source(source)
}

struct Race {
    rig: Rig,
    operator: Running,
    calls: Calls,
    passes: Notes,
    written: Arc<Semaphore>,
}

impl Race {
    /// `k` is 1, and the widget `w` has read that and is writing 2. The widget `r` only reads.
    async fn begin(by_key: bool) -> Self {
        let (rig, passes) = rig_with(&[("r", ""), ("w", "")]).await;
        let ((source, mut calls), written) = (Calls::source(by_key), Arc::new(Semaphore::new(0)));
        let operator = rig.spawn(Operator::new("test").controller(writer(&source, &passes, &written)));
        calls.next().await.answer(Ok(1));
        assert_eq!(passes_of(&operator, &passes).await, ["r=1", "w=1"]);
        rig.patch::<Widget>("w", json!({"spec": {"value": "2"}})).await;
        eventually(async || passes.take().contains(&"w=1".into()).then_some(()).ok_or("no pass")).await;
        Self { rig, operator, calls, passes, written }
    }

    async fn passes(&self) -> Vec<String> {
        passes_of(&self.operator, &self.passes).await
    }
}

#[tokio::test]
async fn a_write_wakes_others_but_not_its_writer_and_outlasts_a_slow_poll() {
    for by_key in [false, true] {
        let mut race = Race::begin(by_key).await;
        let slow = race.calls.next().await;
        race.written.add_permits(1);
        assert_eq!(race.passes().await, ["r=2"]);

        slow.answer(Ok(1));
        race.calls.next().await.answer(Ok(2));
        let later = race.calls.next().await;
        assert_eq!(race.passes().await, [""; 0]);

        race.rig.delete::<Widget>("r").await;
        race.operator.settled().await;
        race.written.add_permits(1);
        later.answer(Ok(1));
        let _next = race.calls.next().await;
        assert_eq!(race.passes().await, ["w=1"], "drift that a later poll finds is repaired");
    }
}

#[tokio::test]
async fn a_poll_that_comes_upon_the_write_first_does_not_wake_the_writer() {
    let mut race = Race::begin(true).await;
    race.calls.next().await.answer(Ok(2));
    until_seen(&race.rig, "r", "2").await;
    race.written.add_permits(1);
    assert_eq!(race.passes().await, ["r=2"]);
}

#[tokio::test]
async fn a_write_over_a_change_that_the_writer_had_not_seen_causes_another_pass() {
    let mut race = Race::begin(true).await;
    race.calls.next().await.answer(Ok(9));
    until_seen(&race.rig, "r", "9").await;
    race.written.add_permits(1);
    assert_eq!(race.passes().await, ["r=2", "r=9", "w=2"]);
}
