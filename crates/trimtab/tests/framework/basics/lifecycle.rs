//! A pass from start to end.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Error};

use crate::support::{Notes, Rig, Widget, config_map, value_of};

#[tokio::test]
async fn a_primary_is_created_edited_restarted_over_and_deleted_with_nothing_wasted() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let controller = || {
        let passes = passes.clone();
        let mirror = async move |widget: &Widget, cx: &Context<Widget>| {
            passes.push(&widget.spec.value);
            cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
            cx.status(|status| status.seen = Some(widget.spec.value.clone()));
            Ok(Done::new())
        };
        Controller::new("mirror", mirror).owns::<ConfigMap>()
    };
    let operator = rig.run(controller()).await;

    rig.create(Widget::with("a", "one")).await;
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Apply configmaps/a", "Patch widgets/a/status"]);

    rig.patch::<Widget>("a", json!({"spec": {"value": "two"}})).await;
    operator.settled().await;
    assert_eq!(rig.take_writes(), ["Apply configmaps/a", "Patch widgets/a/status"]);
    assert_eq!(passes.take(), ["one", "two"]);
    assert_eq!(value_of(&rig.get("a").await.unwrap()), "two");
    let widget = rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!((widget.seen(), widget.status.as_ref().unwrap().observed_generation), (Some("two"), Some(2)));

    operator.stop().await;
    let _operator = rig.run(controller()).await;
    assert_eq!((passes.take(), rig.take_writes()), (vec!["two".to_owned()], vec![]));

    rig.delete::<Widget>("a").await;
    rig.until_gone::<ConfigMap>("a").await;
}

#[tokio::test]
async fn the_finalizer_is_stored_before_the_first_pass_and_stays_while_cleanup_is_pending() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let (reconciled, cleaned) = (passes.clone(), passes.clone());
    let reconcile = async move |widget: &Widget, _: &Context<Widget>| {
        reconciled.push(format!("reconcile with {:?}", widget.finalizers()));
        Ok(Done::new())
    };
    let cleanup = async move |_: &Widget, cx: &Context<Widget>| {
        cleaned.push("cleanup");
        Ok(if cx.get::<ConfigMap>("blocker").await?.is_some() { Cleanup::Pending } else { Cleanup::Done })
    };
    rig.create(config_map("blocker", "")).await;
    rig.create(Widget::with("a", "")).await;
    let operator =
        rig.run(Controller::new("held", reconcile).reads::<ConfigMap>().finalizer("test.rs/hold", cleanup)).await;
    assert_eq!(passes.take(), [r#"reconcile with ["test.rs/hold"]"#]);

    rig.delete::<Widget>("a").await;
    operator.settled().await;
    assert_eq!(passes.take(), ["cleanup"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().reason(), Some("Terminating"));

    rig.delete::<ConfigMap>("blocker").await;
    operator.settled().await;
    assert_eq!(passes.take(), ["cleanup"]);
    assert!(rig.get::<Widget>("a").await.is_none());
}

#[tokio::test]
async fn a_cleanup_that_fails_or_polls_keeps_the_finalizer_until_it_is_done() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let answers = Arc::new(Mutex::new(vec![
        Ok(Cleanup::Done),
        Ok(Cleanup::PendingFor(Duration::from_millis(10))),
        Err(Error::retry("the service is down")),
    ]));
    let cleaned = passes.clone();
    let cleanup = async move |widget: &Widget, _: &Context<Widget>| {
        cleaned.push(widget.ready().unwrap().reason.clone());
        answers.lock().unwrap().pop().unwrap()
    };
    let reconcile = async |_: &Widget, _: &Context<Widget>| Ok(Done::new());
    rig.create(Widget::with("a", "")).await;
    let _operator = rig.run(Controller::new("held", reconcile).finalizer("test.rs/hold", cleanup)).await;

    rig.delete::<Widget>("a").await;
    rig.until_gone::<Widget>("a").await;
    assert_eq!(passes.take(), ["Reconciled", "Failed", "Terminating"]);
}
