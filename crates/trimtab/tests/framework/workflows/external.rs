//! The life of external resources, in plain code and in workflows.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::PostParams};
use serde_json::{Value, json};
use trimtab::{Cleanup, Context, Controller, Done, Error, workflow::Workflow};
use trimtab_cluster::{Match, Verb};

use super::{
    cloud::{Cloud, HOUR, MOMENT, widget},
    ready,
};
use crate::support::{Rig, Running, Widget, config_map, in_time, value_of};

const RECORD: &str = "external.trimtab.rs/disks";

async fn edit(rig: &Rig, operator: &Running, spec: Value) {
    rig.patch::<Widget>("a", json!({ "spec": spec })).await;
    operator.settled().await;
}

async fn recorded(rig: &Rig) -> Vec<String> {
    let record = rig.get::<Widget>("a").await.unwrap().annotations().get(RECORD).cloned().unwrap_or("{}".into());
    let record: Value = serde_json::from_str(&record).unwrap();
    record["disk"].as_object().into_iter().flat_map(|names| names.keys().cloned()).collect()
}

#[tokio::test]
async fn a_resource_is_created_updated_restarted_over_and_deleted_with_nothing_wasted() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    rig.create(widget("one", &["x"])).await;
    let operator = rig.run(cloud.controller()).await;
    assert_eq!(cloud.take_calls(), ["observe x", "create x"]);
    assert_eq!(rig.take_writes(), ["Patch widgets/a", "Patch widgets/a", "Patch widgets/a/status"]);

    edit(&rig, &operator, json!({"value": "two"})).await;
    assert_eq!((cloud.take_calls(), cloud.disks()), (vec!["observe x".into(), "update x".into()], "x=two".into()));
    assert_eq!(rig.take_writes(), ["Patch widgets/a/status"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().seen(), Some("[1]"));

    operator.stop().await;
    let _operator = rig.run(cloud.controller()).await;
    assert_eq!((cloud.take_calls(), rig.take_writes()), (vec!["observe x".into()], vec![]));

    rig.delete::<Widget>("a").await;
    rig.until_gone::<Widget>("a").await;
    assert_eq!((cloud.take_calls(), cloud.disks()), (vec!["observe x".into(), "delete x".into()], String::new()));
}

#[tokio::test]
async fn a_plan_observes_resources_and_changes_none() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    rig.create(widget("one", &["changed", "dropped"])).await;
    rig.run(cloud.controller()).await.stop().await;
    rig.patch::<Widget>("a", json!({"spec": {"value": "two", "items": ["changed", "new"]}})).await;
    cloud.take_calls();

    let plan = rig.plan(trimtab::Operator::new("test").controller(cloud.controller())).await;
    for line in ["+ create disk new outside", "~ change disk changed outside", "- delete disk dropped outside"] {
        assert!(plan.contains(line), "{plan}");
    }
    assert!(
        plan.contains("! Widget NS/a would wait: disk new: a plan cannot know") && !plan.contains("status"),
        "{plan}"
    );
    assert_eq!(cloud.take_calls(), ["observe changed", "observe new", "observe dropped"]);
    assert_eq!(recorded(&rig).await, ["changed", "dropped"]);
}

#[tokio::test]
async fn many_resources_follow_a_list_and_share_their_records_writes() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    rig.create(widget("", &[])).await;
    let operator = rig.run(cloud.controller()).await;

    for count in [3, 1, 5, 200, 2] {
        rig.take_writes();
        let items: Vec<_> = (0..count).map(|at| format!("{at:03}")).collect();
        edit(&rig, &operator, json!({"value": count.to_string(), "items": items})).await;
        assert_eq!(cloud.disks(), items.iter().map(|item| format!("{item}={count}")).collect::<Vec<_>>().join(" "));
        assert_eq!(recorded(&rig).await, items);
        let writes = rig.take_writes().len();
        assert!(writes <= 3 + count / 7, "{writes} writes for {count} resources");
    }
    rig.delete::<Widget>("a").await;
    rig.until_gone::<Widget>("a").await;
    assert_eq!(cloud.disks(), "");
}

#[tokio::test]
async fn drift_and_loss_are_repaired_by_polling() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Duration::ZERO, MOMENT));
    let _operator = rig.run(cloud.controller()).await;
    rig.create(widget("one", &["x"])).await;
    cloud.until_disks("x=one").await;

    cloud.inside().disks.get_mut(&1).unwrap().value = "drift".into();
    cloud.until_disks("x=one").await;
    cloud.inside().disks.clear();
    rig.until("a", |widget: &Widget| widget.seen() == Some("[2]")).await;
    assert_eq!(cloud.disks(), "x=one");
}

#[tokio::test]
async fn a_failure_spares_its_siblings_deletes_nothing_and_a_refused_create_is_tried_again_at_once() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    rig.create(widget("one", &["old"])).await;
    let operator = rig.run(cloud.controller()).await;

    cloud.inside().refusals.insert("create bad", Error::terminal("over quota"));
    edit(&rig, &operator, json!({"items": ["bad", "good"]})).await;
    assert_eq!((ready(&rig).await, cloud.disks()), ("Invalid disk bad: over quota".into(), "good=one old=one".into()));

    edit(&rig, &operator, json!({"items": ["good", "good"]})).await;
    assert_eq!(ready(&rig).await, "Invalid disk good is asked for twice");

    cloud.inside().refusals.clear();
    edit(&rig, &operator, json!({"items": ["bad", "good"]})).await;
    assert_eq!(cloud.disks(), "bad=one good=one");
}

#[tokio::test]
async fn a_resource_is_remembered_until_it_has_really_gone() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Duration::ZERO, HOUR));
    rig.create(widget("one", &["x", "y"])).await;
    let _operator = rig.run(cloud.controller()).await;

    cloud.inside().slow_deletes = true;
    rig.patch::<Widget>("a", json!({"spec": {"items": ["y"]}})).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Removing")).await;
    assert_eq!(recorded(&rig).await, ["x", "y"]);
    cloud.inside().disks.remove(&1);
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!(recorded(&rig).await, ["y"]);

    cloud.inside().refusals.insert("delete y", Error::retry("in use").reason("InUse"));
    rig.delete::<Widget>("a").await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("InUse")).await;
    cloud.inside().refusals.clear();
    rig.until("a", |widget: &Widget| widget.reason() == Some("Terminating")).await;
    cloud.inside().slow_deletes = false;
    rig.until_gone::<Widget>("a").await;
    assert_eq!(cloud.disks(), "");
}

#[tokio::test]
async fn replacing_the_primary_leaks_nothing_and_a_copy_of_it_takes_nothing() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(Duration::ZERO, HOUR));
    rig.create(widget("one", &["x", "y"])).await;
    let operator = rig.run(cloud.controller()).await;

    let (mut bare, stored) = (widget("one", &["y"]), rig.get::<Widget>("a").await.unwrap());
    bare.metadata.resource_version = stored.resource_version();
    rig.api().replace("a", &PostParams::default(), &bare).await.unwrap();
    operator.settled().await;
    assert_eq!((cloud.disks(), recorded(&rig).await), ("y=one".into(), vec!["y".into()]));

    let mut copy = widget("copy", &["y"]);
    (copy.metadata.name, copy.metadata.annotations) = (Some("b".into()), stored.metadata.annotations);
    rig.create(copy).await;
    cloud.until_disks("y=copy y=one").await;
    rig.delete::<Widget>("b").await;
    rig.until_gone::<Widget>("b").await;
    assert_eq!(cloud.disks(), "y=one");

    rig.patch::<Widget>("a", json!({"metadata": {"annotations": {RECORD: "nonsense"}}})).await;
    operator.settled().await;
    assert!(ready(&rig).await.contains(&format!("the annotation {RECORD} cannot be decoded")));
}

#[tokio::test]
async fn a_controller_needs_a_finalizer_and_it_stays_while_its_cleanup_overlooks_a_resource() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    let service = cloud.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        _ = cx.external(&service).apply("x", &widget.spec.value).await;
        Ok(Done::new())
    };
    rig.create(widget("one", &[])).await;
    rig.run(Controller::new("disks", reconcile.clone())).await.stop().await;
    assert_eq!(ready(&rig).await, "Undeclared the controller disks needs a `.finalizer(…)` to remove each disk");
    assert_eq!(cloud.take_calls(), [""; 0]);

    let careless = async |_: &Widget, _: &Context<Widget>| Ok(Cleanup::Done);
    let operator = rig.run(Controller::new("disks", reconcile).finalizer("test.rs/disks", careless)).await;
    rig.delete::<Widget>("a").await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("ExternalLeft")).await;

    operator.stop().await;
    let _operator = rig.run(cloud.controller()).await;
    assert_eq!((rig.get::<Widget>("a").await.is_none(), cloud.disks()), (true, String::new()));
}

#[tokio::test]
async fn in_a_workflow_resources_feed_later_steps_and_go_after_them() {
    fn steps<'a>(widget: &'a Widget, cx: &'a Context<Widget>, clouds: &'a [Cloud; 2]) -> Workflow<'a> {
        let mut flow = Workflow::new(cx);
        let mut step = |name: &'static str, cloud: &'a Cloud, wanted| {
            let step = flow.step(name).wanted(wanted).undo(async move || cx.external(cloud).remove("x").await);
            step.does(async move |()| cx.external(cloud).apply("x", &name.to_owned()).await)
        };
        let disk = step("disk", &clouds[0], widget.spec.value == "on");
        step("spare", &clouds[1], true);
        flow.step("id").after(&disk).does(async move |disk| cx.apply(config_map("id", &disk.id.to_string())).await);
        flow
    }
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    let clouds = [cloud.clone(), cloud.with_kind("spare")];
    let cleaned = clouds.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        steps(widget, cx, &clouds).run().await.result().map(|()| Done::new())
    };
    let cleanup = async move |widget: &Widget, cx: &Context<Widget>| {
        steps(widget, cx, &cleaned).clean_up().await.result().map(|()| Cleanup::Done)
    };
    rig.create(widget("off", &[])).await;
    let operator =
        rig.run(Controller::new("disks", reconcile).owns::<ConfigMap>().finalizer("test.rs/d", cleanup)).await;
    assert_eq!(cloud.disks(), "x=spare");

    edit(&rig, &operator, json!({"value": "on"})).await;
    assert_eq!((&*cloud.disks(), value_of(&rig.get("id").await.unwrap())), ("x=disk x=spare", "2"));

    let held = rig.proxy.hold_request(Match::verb(Verb::Delete).name("id"));
    rig.delete::<Widget>("a").await;
    cloud.until_disks("x=disk").await;
    in_time(held.arrived()).await;
    held.release();
    rig.until_gone::<Widget>("a").await;
    assert_eq!(cloud.disks(), "");
}

#[tokio::test]
async fn a_resource_brings_the_finalizer_even_where_its_condition_says_no() {
    let (rig, cloud) = (Rig::new().await, Cloud::new(HOUR, HOUR));
    let service = cloud.clone();
    let cleanup = async move |_: &Widget, cx: &Context<Widget>| cx.external(&service).remove_all().await;
    rig.create(widget("one", &["x"])).await;
    let operator = rig.run(cloud.controller().finalizer_if("test.rs/disks", |_| false, cleanup)).await;
    assert_ne!(cloud.disks(), "");

    rig.delete::<Widget>("a").await;
    operator.settled().await;
    assert_eq!((rig.get::<Widget>("a").await.is_none(), cloud.disks()), (true, String::new()));
}
