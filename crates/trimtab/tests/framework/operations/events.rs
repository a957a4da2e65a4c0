//! Kubernetes Events.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Error, Event};
use trimtab_cluster::{Fault, Match};

use super::kit::{events, until_reconciled};
use crate::support::{Rig, Widget, eventually, in_time};

fn event_writes() -> Match {
    Match::writes().resource("events")
}

#[tokio::test]
async fn a_repeated_failure_is_one_event_that_is_written_ever_more_rarely() {
    let rig = Rig::new().await;
    let widget = rig.create(Widget::with("a", "")).await;
    let flaky = async |_: &Widget, cx: &Context<Widget>| match cx.attempt() {
        ..16 => Err(Error::retry("the vault is sealed").reason("Sealed")),
        _ => Ok(Done::new()),
    };
    let _operator = rig.run(Controller::new("flaky", flaky).backoff(Duration::ZERO, Duration::ZERO)).await;
    let stored = eventually(async || match &events(&rig).await[..] {
        [only] if only.count == Some(16) => Ok(only.clone()),
        other => Err(other.to_vec()),
    })
    .await;

    let told = [stored.type_, stored.reason, stored.message, stored.reporting_component].map(Option::unwrap);
    assert_eq!(told, ["Warning", "Sealed", "the vault is sealed", "flaky"]);
    assert_eq!(stored.involved_object.uid, widget.uid());
    assert_eq!(rig.proxy.count(event_writes()), [1, 2, 4, 8, 16].len());
}

#[tokio::test]
async fn a_restart_does_not_announce_a_known_failure_again() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "")).await;
    let hopeless = async |_: &Widget, _: &Context<Widget>| Err::<Done, _>(Error::terminal("no"));
    for _ in 0..2 {
        let operator = rig.run(Controller::new("hopeless", hopeless)).await;
        eventually(async || events(&rig).await.pop().ok_or("no Event")).await;
        operator.stop().await;
    }
    assert_eq!(rig.proxy.count(event_writes()), 1);
}

/// Records as many different Events as the Widget's value says.
fn talkative() -> Controller<Widget> {
    Controller::new("talkative", async |widget: &Widget, cx: &Context<Widget>| {
        (0..widget.spec.value.parse()?).for_each(|n: u32| cx.event(Event::normal("Stepped", format!("step {n}"))));
        Ok(Done::new())
    })
}

#[tokio::test]
async fn the_users_events_are_stored_and_a_flood_is_cut_short() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "1000")).await;
    let operator = rig.run(talkative()).await;
    let stored = eventually(async || Some(events(&rig).await).filter(|all| all.len() == 25).ok_or("too few")).await;
    assert!(stored.iter().all(|event| event.type_.as_deref() == Some("Normal")));
    assert_eq!(operator.sum_of("trimtab_events_dropped_total "), 975.0);
}

#[tokio::test]
async fn events_that_are_refused_or_hang_hold_up_no_pass() {
    let rig = Rig::new().await;
    let _refused = rig.proxy.inject(event_writes(), Fault::status(403).times(1));
    let hanging = rig.proxy.inject(event_writes(), Fault::swallow());
    rig.create(Widget::with("a", "2")).await;
    let operator = rig.run(talkative()).await;
    in_time(hanging.hit()).await;

    rig.patch::<Widget>("a", json!({"spec": {"value": "3"}})).await;
    until_reconciled(&rig, "a").await;
    assert!(operator.sum_of("trimtab_events_dropped_total ") >= 1.0);
    assert_eq!(operator.sum_of("controller_runtime_reconcile_errors_total{"), 0.0);
}

#[tokio::test]
async fn a_failure_whose_status_is_refused_still_shows_in_an_event_and_is_stored_later() {
    let rig = Rig::new().await;
    let refused = rig.proxy.inject(Match::writes().subresource("status"), Fault::status(403));
    rig.create(Widget::with("a", "")).await;
    let hopeless = async |_: &Widget, _: &Context<Widget>| Err::<Done, _>(Error::terminal("too large"));
    let _operator = rig.run(Controller::new("hopeless", hopeless)).await;
    let message = eventually(async || events(&rig).await.pop().ok_or("no Event")).await.message.unwrap();
    assert!(message.starts_with("too large; cannot update the status of Widget"), "{message}");

    drop(refused);
    let widget = rig.until("a", |widget: &Widget| widget.reason() == Some("Invalid")).await;
    assert_eq!(widget.ready().unwrap().message, "too large");
}
