//! The ways in which a pass can end.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Error};
use trimtab_cluster::Match;

use crate::support::{Notes, Rig, Widget, config_map, in_time, value_of};

const QUICKLY: Duration = Duration::from_millis(1);

fn ready_of(widget: &Widget) -> (&str, &str, &str) {
    widget.ready().map(|ready| (&*ready.status, &*ready.reason, &*ready.message)).unwrap()
}

#[tokio::test]
async fn a_failure_is_retried_until_it_stops_and_is_written_to_the_status_once() {
    let (rig, attempts) = (Rig::new().await, Notes::default());
    let notes = attempts.clone();
    let flaky = async move |_: &Widget, cx: &Context<Widget>| {
        notes.push(cx.attempt().to_string());
        if cx.attempt() < 3 {
            "three".parse::<u8>()?;
        }
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(Controller::new("flaky", flaky).backoff(QUICKLY, QUICKLY)).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    operator.settled().await;

    assert_eq!(attempts.take(), ["0", "1", "2", "3"]);
    assert_eq!(rig.take_writes(), ["Patch widgets/a/status"; 2]);
    let metrics = operator.monitor.metrics();
    for (result, count) in [("error", 3), ("success", 1), ("requeue", 0), ("requeue_after", 0)] {
        let series = format!(r#"controller_runtime_reconcile_total{{controller="flaky",result="{result}"}} {count}"#);
        assert!(metrics.lines().any(|line| line == series), "no {series} in {metrics}");
    }
}

#[tokio::test]
async fn a_wait_and_a_terminal_error_show_in_the_status_and_only_a_change_ends_them() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let notes = passes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        notes.push(&widget.spec.value);
        cx.status(|status| status.count = Some(7));
        if widget.spec.value == "bad" {
            return Err(Error::terminal("no such source").reason("BadSource"));
        }
        let source = cx.require::<ConfigMap>(&widget.spec.value).await?;
        cx.status(|status| status.seen = Some(value_of(&source).into()));
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "bad")).await;
    // A retry would be due at once, so the operator could not settle.
    let at_once = Duration::ZERO;
    let operator = rig.run(Controller::new("gated", reconcile).reads::<ConfigMap>().backoff(at_once, at_once)).await;
    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!(ready_of(&widget), ("False", "BadSource", "no such source"));
    assert_eq!(widget.status.map(|status| (status.observed_generation, status.count)), Some((Some(1), Some(7))));

    rig.patch::<Widget>("a", json!({"spec": {"value": "source"}})).await;
    operator.settled().await;
    let missing = format!("ConfigMap {}/source does not exist", rig.namespace);
    assert_eq!(ready_of(&rig.get("a").await.unwrap()), ("False", "NotFound", &*missing));

    rig.create(config_map("source", "here")).await;
    operator.settled().await;
    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!((ready_of(&widget), widget.seen()), (("True", "Reconciled", ""), Some("here")));
    assert_eq!(passes.take(), ["bad", "source", "source"]);
}

#[tokio::test]
async fn a_pass_can_ask_for_the_next_at_once_or_after_a_delay() {
    let (rig, delay) = (Rig::new().await, Duration::from_millis(300));
    let step = async move |widget: &Widget, cx: &Context<Widget>| {
        let count = widget.status.as_ref().and_then(|status| status.count).unwrap_or(0) + 1;
        cx.status(|status| status.count = Some(count));
        match count {
            1 => Ok(Done::again()),
            2 => Ok(Done::again_after(delay)),
            3 => Err(Error::wait("polling").after(delay)),
            _ => Ok(Done::again_after(Duration::MAX)),
        }
    };
    let _operator = rig.run(Controller::new("steps", step)).await;
    let started = Instant::now();
    rig.create(Widget::with("a", "")).await;
    rig.until("a", |widget: &Widget| widget.status.as_ref().and_then(|status| status.count) == Some(4)).await;
    assert!(started.elapsed() >= delay * 2);
}

#[tokio::test]
async fn a_panic_or_a_hang_affects_only_its_own_primary() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, _: &Context<Widget>| match widget.spec.value.as_str() {
        "panic" => panic!("oh no, {}", widget.name_any()),
        "hang" => std::future::pending().await,
        _ => Ok(Done::new()),
    };
    for name in ["panic", "hang", "fine"] {
        rig.create(Widget::with(name, name)).await;
    }
    let never = Duration::from_secs(3600);
    let controller = Controller::new("mixed", reconcile).workers(1).timeout(Duration::from_millis(500));
    let operator = rig.run(controller.backoff(never, never)).await;

    let widget = async |name| rig.get::<Widget>(name).await.unwrap();
    assert_eq!(ready_of(&widget("panic").await), ("False", "Panicked", "the pass panicked: oh no, panic"));
    assert_eq!(ready_of(&widget("hang").await), ("False", "TimedOut", "the pass did not end within 500ms"));
    assert_eq!(widget("fine").await.reason(), Some("Reconciled"));

    for name in ["panic", "hang"] {
        rig.patch::<Widget>(name, json!({"spec": {"value": "cured"}})).await;
        operator.settled().await;
        assert_eq!(widget(name).await.reason(), Some("Reconciled"));
    }
}

#[tokio::test]
async fn a_primary_stays_among_the_unready_while_its_next_pass_runs() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "one")).await;
    let waiting = async |widget: &Widget, _: &Context<Widget>| Err::<Done, _>(Error::wait(&widget.spec.value));
    let operator = rig.run(Controller::new("waiting", waiting)).await;
    let reasons = || operator.monitor.unready_primaries().iter().map(|(_, why)| why.to_string()).collect::<Vec<_>>();

    let held = rig.proxy.hold_request(Match::writes().subresource("status"));
    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    in_time(held.arrived()).await;
    assert_eq!(reasons(), ["one"]);
    held.release();
    operator.settled().await;
    assert_eq!(reasons(), ["two"]);
}
