//! Backoff, rate limits and turns.

use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use trimtab::{Context, Controller, Done, Error};

use super::kit::{NEVER, mirror, operator, until_reconciled};
use crate::support::{Notes, Rig, Widget, config_map, value_of};

#[tokio::test]
async fn unrelated_events_neither_bypass_nor_use_up_the_backoff_but_a_spec_edit_runs_at_once() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let notes = passes.clone();
    let failing = async move |widget: &Widget, cx: &Context<Widget>| {
        notes.push(format!("{} at attempt {}", widget.spec.value, cx.attempt()));
        cx.apply(config_map("child", "")).await?;
        Err::<Done, _>(Error::retry("no"))
    };
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(Controller::new("failing", failing).owns::<ConfigMap>().backoff(NEVER, NEVER)).await;

    for n in 0..5 {
        rig.patch::<ConfigMap>("child", json!({"data": {"theirs": n.to_string()}})).await;
        rig.create(config_map(&format!("stranger-{n}"), "")).await;
    }
    operator.settled().await;
    assert_eq!(passes.take(), ["one at attempt 0"]);

    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    operator.settled().await;
    assert_eq!(passes.take(), ["two at attempt 0"]);
}

#[tokio::test]
async fn a_primary_over_its_rate_waits_and_holds_up_no_other() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "0")).await;
    let operator = rig.run(mirror(&passes).rate_limit(2, NEVER).workers(1)).await;
    for value in ["1", "2", "3"] {
        rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
        operator.settled().await;
    }
    rig.create(Widget::with("b", "0")).await;
    operator.settled().await;
    assert_eq!(passes.take(), ["a=0", "a=1", "b=0"]);
}

#[tokio::test]
async fn a_change_that_the_rate_limit_puts_off_is_not_lost() {
    let (rig, interval, began) = (Rig::new().await, Duration::from_secs(1), Instant::now());
    rig.create(Widget::with("a", "first")).await;
    let _operator = rig.run(mirror(&Notes::default()).rate_limit(1, interval)).await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "last"}})).await;
    rig.until("a", |map: &ConfigMap| value_of(map) == "last").await;
    assert!(began.elapsed() >= interval);
}

#[tokio::test]
async fn endless_changes_do_not_starve_the_backlog() {
    let rig = Rig::new().await;
    let names: Vec<_> = (0..5).map(|n| format!("w{n}")).collect();
    join_all(names.iter().map(|name| rig.create(Widget::with(name, "")))).await;
    rig.create(Widget::with("restless", "")).await;
    // It is first in the backlog, and is in line as a change by the end of each of its passes.
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        if widget.name_any() == "restless" {
            let api = Api::<Widget>::namespaced(cx.client().clone(), &widget.namespace().unwrap());
            let edit = Patch::Merge(json!({"spec": {"value": widget.resource_version()}}));
            api.patch("restless", &PatchParams::default(), &edit).await?;
            while !cx.is_outdated() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(Done::new())
    };
    let _operator = rig.spawn(operator(Controller::new("busy", reconcile).workers(1)));
    join_all(names.iter().map(|name| until_reconciled(&rig, name))).await;
    assert!(rig.get::<Widget>("restless").await.unwrap().metadata.generation > Some(5));
}
