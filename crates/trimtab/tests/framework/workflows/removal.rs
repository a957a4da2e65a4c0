//! Steps that are unwanted or inactive, and cleanup.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use trimtab::{Cleanup, Context, Error, workflow::Workflow};
use trimtab_cluster::{Fault, Match, Verb};

use super::{Flows, ready};
use crate::support::{Notes, Widget, config_map, value_of};

/// `root` before `middle` before `leaf`, and `other` beside them. The widget's value says what `middle` is.
fn chain<'a>(widget: &'a Widget, cx: &'a Context<Widget>, notes: &'a Notes) -> Workflow<'a> {
    let (mut flow, value) = (Workflow::new(cx), &*widget.spec.value);
    let make = async move |name: &'static str| cx.apply(config_map(name, "")).await.map(drop);
    let root = flow.step("root").does(async move |()| match value {
        "waiting" => Err(Error::wait("not yet")),
        _ => make("root").await,
    });
    let middle = flow
        .step("middle")
        .after(&root)
        .wanted(value != "unwanted")
        .active(value != "inactive")
        .undo(async move || {
            notes.push("undo");
            Ok(if cx.get::<ConfigMap>("blocker").await?.is_some() { Cleanup::Pending } else { Cleanup::Done })
        })
        .decides(async move |()| if value == "declined" { Ok(None) } else { make("middle").await.map(Some) });
    let other = flow.step("other").does(async move |()| make("other").await);
    flow.step("leaf").after((&middle, &other)).does(async move |_| make("leaf").await);
    flow
}

const ALL_DONE: &str = "root:Done middle:Done other:Done leaf:Done";

#[tokio::test]
async fn a_step_that_is_unwanted_or_inactive_goes_with_its_followers_leaves_first_and_can_come_back() {
    let flows = Flows::new(chain).await;
    let operator = flows.start().await;

    for (value, outcome, undos) in [("unwanted", "Removed", 1), ("declined", "Removed", 1), ("inactive", "Inactive", 0)]
    {
        assert_eq!(flows.set(&operator, "").await, ALL_DONE);
        assert_eq!(flows.maps().await, ["leaf", "middle", "other", "root"]);

        assert_eq!(flows.set(&operator, value).await, format!("root:Done middle:{outcome} other:Done leaf:Removed"));
        assert_eq!(flows.take_deletes(), ["leaf", "middle"]);
        assert_eq!((flows.notes.take().len(), &*ready(&flows.rig).await), (undos, "Reconciled"));
    }
}

#[tokio::test]
async fn removal_works_from_a_cold_start_whether_or_not_the_step_has_ever_run() {
    for value in ["unwanted", "declined", "inactive"] {
        let flows = Flows::new(chain).await;
        let operator = flows.start().await;
        flows.set(&operator, value).await;
        assert_eq!((ready(&flows.rig).await, flows.take_deletes()), ("Reconciled".into(), vec![]));

        flows.set(&operator, "").await;
        operator.stop().await;
        flows.rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
        flows.start().await.stop().await;
        assert_eq!(flows.take_deletes(), ["leaf", "middle"]);

        flows.rig.delete::<Widget>("a").await;
        let _operator = flows.start().await;
        assert!(flows.rig.get::<Widget>("a").await.is_none());
        assert_eq!(flows.take_deletes().len(), 2);
    }
}

#[tokio::test]
async fn steps_behind_one_that_waits_are_neither_run_nor_deleted() {
    let flows = Flows::new(chain).await;
    let operator = flows.start().await;
    flows.set(&operator, "").await;
    flows.rig.take_writes();

    assert_eq!(flows.set(&operator, "waiting").await, "root:Waiting middle:Blocked other:Done leaf:Blocked");
    assert_eq!(flows.rig.take_writes(), ["Patch widgets/a/status"]);
}

#[tokio::test]
async fn an_unwanted_step_outlives_a_follower_that_has_not_really_gone() {
    let flows = Flows::new(chain).await;
    let operator = flows.start().await;
    flows.set(&operator, "").await;
    flows.hold("leaf", true).await;

    assert_eq!(flows.set(&operator, "unwanted").await, "root:Done middle:Blocked other:Done leaf:Removing");
    assert_eq!(flows.take_deletes(), ["leaf"]);

    flows.hold("leaf", false).await;
    assert_eq!(flows.report(&operator).await, "root:Done middle:Removed other:Done leaf:Removed");
    assert_eq!(flows.take_deletes(), ["middle"]);
}

#[tokio::test]
async fn cleanup_goes_in_reverse_and_the_primary_stays_through_held_children_pending_undos_and_errors() {
    let flows = Flows::new(chain).await;
    let operator = flows.start().await;
    flows.set(&operator, "").await;
    flows.hold("leaf", true).await;
    flows.rig.create(config_map("blocker", "")).await;

    flows.rig.delete::<Widget>("a").await;
    assert_eq!(flows.report(&operator).await, "root:Blocked middle:Blocked other:Blocked leaf:Removing");
    let message = format!("Removing leaf: ConfigMap {}/leaf has not gone yet", flows.rig.namespace);
    assert_eq!(ready(&flows.rig).await, message);

    flows.hold("leaf", false).await;
    assert_eq!(flows.report(&operator).await, "root:Blocked middle:Removing other:Removed leaf:Removed");
    assert_eq!(flows.maps().await, ["blocker", "middle", "root"]);

    let refused = flows.rig.proxy.inject(Match::verb(Verb::Delete).name("middle"), Fault::status(403));
    flows.rig.delete::<ConfigMap>("blocker").await;
    assert_eq!(flows.report(&operator).await, "root:Blocked middle:Failed other:Removed leaf:Removed");
    assert!(flows.rig.get::<Widget>("a").await.is_some());

    drop(refused);
    flows.rig.until_gone::<Widget>("a").await;
    let mut deletes = flows.take_deletes();
    deletes.dedup();
    assert_eq!(deletes, ["leaf", "other", "middle", "root"]);
}

#[tokio::test]
async fn primaries_activate_steps_of_one_kind_independently_and_an_inactive_kind_is_never_touched() {
    let flows = Flows::new(|widget, cx, _| {
        let mut flow = Workflow::new(cx);
        for step in ["x", "y"] {
            let map = config_map(&format!("{}-{step}", widget.metadata.name.as_ref().unwrap()), "ours");
            flow.step(step).active(widget.spec.value == "on").does(async move |()| cx.apply(map).await);
        }
        // The controller does not even declare this kind.
        let absent = flow.step("absent").active(false).undo(async move || cx.remove::<Secret>("a").await);
        absent.does(async move |()| cx.apply(Secret::default()).await);
        flow
    })
    .await;
    let operator = flows.start().await;
    assert_eq!(flows.set(&operator, "off").await, "x:Inactive y:Inactive absent:Inactive");
    assert_eq!(ready(&flows.rig).await, "Reconciled");

    flows.rig.create(Widget::with("b", "on")).await;
    flows.set(&operator, "on").await;
    assert_eq!(flows.maps().await, ["a-x", "a-y", "b-x", "b-y"]);

    flows.set(&operator, "off").await;
    assert_eq!(flows.maps().await, ["b-x", "b-y"]);
    flows.rig.patch::<ConfigMap>("b-x", json!({"data": {"value": "drift"}})).await;
    flows.rig.until("b-x", |map| value_of(map) == "ours").await;
}

#[tokio::test]
async fn a_child_that_moves_to_another_step_survives_even_while_that_step_is_held_up() {
    let flows = Flows::new(|widget, cx, _| {
        let (mut flow, value) = (Workflow::new(cx), &*widget.spec.value);
        flow.step("old").wanted(value == "old").does(async move |()| cx.create_once(Secret::default()).await);
        flow.step("new").wanted(value.starts_with("new")).does(async move |()| match value {
            "new" => cx.create_once(Secret::default()).await,
            _ => Err(Error::wait("not yet")),
        });
        flow
    })
    .await;
    let operator = flows.rig.run(flows.controller().owns::<Secret>()).await;
    flows.set(&operator, "old").await;

    assert_eq!(flows.set(&operator, "new, later").await, "old:Removing new:Waiting");
    assert_eq!(flows.set(&operator, "new").await, "old:Removed new:Done");
    assert_eq!(flows.take_deletes(), [""; 0]);

    assert_eq!(flows.set(&operator, "neither").await, "old:Removed new:Removed");
    assert_eq!(flows.take_deletes(), ["a"]);
}

#[tokio::test]
async fn a_step_takes_its_nested_workflow_and_its_loop_along_but_no_object_of_a_stranger() {
    let flows = Flows::new(|widget, cx, _| {
        let mut flow = Workflow::new(cx);
        let base = flow.step("base").wanted(widget.spec.value == "on");
        let base = base.does(async move |()| cx.apply(config_map("base", "")).await);
        flow.step("outer").after(&base).does(async move |_| {
            let mut inner = Workflow::new(cx);
            inner.step("base").does(async |()| {
                for name in ["one", "two"] {
                    cx.apply(config_map(name, "")).await?;
                }
                Ok(())
            });
            inner.run().await.result()
        });
        flow
    })
    .await;
    let operator = flows.start().await;
    flows.set(&operator, "on").await;
    let mut copy = config_map("copy", "");
    copy.metadata.annotations = flows.rig.get::<ConfigMap>("one").await.unwrap().metadata.annotations;
    flows.rig.create(copy).await;
    flows.hold("two", true).await;

    assert_eq!(flows.set(&operator, "off").await, "base:Blocked outer:Removing");
    flows.hold("two", false).await;
    assert_eq!(flows.report(&operator).await, "base:Removed outer:Removed");
    assert_eq!(flows.maps().await, ["copy"]);
}
