//! Which children go with an unwanted step, and which have found another home.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Error, Watch, workflow::Workflow};

use super::Flows;
use crate::support::{Rig, Widget, config_map, value_of};

#[tokio::test]
async fn a_child_that_only_its_own_step_reads_goes_with_it() {
    let flows = Flows::new(|widget, cx, _| {
        let (mut flow, value) = (Workflow::new(cx), &*widget.spec.value);
        let read = async move || cx.get::<ConfigMap>("id").await;
        flow.step("reader").wanted(value == "read elsewhere").does(async move |()| read().await);
        let owner = flow.step("owner").wanted(matches!(value, "on" | "declined"));
        owner.undo(async move || read().await.map(|_| Cleanup::Done)).decides(async move |()| {
            read().await?;
            if value == "on" { cx.apply(config_map("id", "")).await.map(Some) } else { Ok(None) }
        });
        flow
    })
    .await;
    let operator = flows.start().await;
    for (value, left) in [("off", 0), ("declined", 0), ("read elsewhere", 1)] {
        flows.set(&operator, "on").await;
        assert!(flows.set(&operator, value).await.ends_with("owner:Removed"));
        assert_eq!(flows.maps().await.len(), left, "{value}");
    }
}

#[tokio::test]
async fn a_generated_value_of_any_kind_survives_a_move_to_a_step_that_is_held_up() {
    let flows = Flows::new(|widget, cx, _| {
        let (mut flow, is_old) = (Workflow::new(cx), widget.spec.value == "old");
        flow.step("old").wanted(is_old).does(async move |()| cx.create_once(config_map("id", "")).await);
        flow.step("new").wanted(!is_old).does(async |()| Err::<(), _>(Error::wait("not yet")));
        flow
    })
    .await;
    let operator = flows.start().await;
    flows.set(&operator, "old").await;
    assert_eq!(flows.set(&operator, "new").await, "old:Removing new:Waiting");
    assert_eq!(flows.maps().await, ["id"]);
}

#[tokio::test]
async fn a_generated_value_that_has_left_the_workflow_no_longer_goes_with_its_old_step() {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let value = &*widget.spec.value;
        let generate = async || cx.create_once(config_map("id", value)).await.map(drop);
        let mut flow = Workflow::new(cx);
        flow.step("step").wanted(value != "off").does(async |()| if value == "in" { generate().await } else { Ok(()) });
        flow.run().await.result()?;
        if value != "in" {
            generate().await?;
        }
        Ok(Done::new())
    };
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "in")).await;
    let operator = rig.run(Controller::new("flows", reconcile).owns::<ConfigMap>()).await;
    for value in ["out", "off"] {
        rig.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
        operator.settled().await;
    }
    assert_eq!(value_of(&rig.get("id").await.unwrap()), "in");
}

#[tokio::test]
async fn a_child_of_a_kind_that_a_pass_declared_goes_with_its_step() {
    let flows = Flows::new(|widget, cx, _| {
        let mut flow = Workflow::new(cx);
        let kind = flow.step("kind").does(async move |()| cx.watch(Watch::<Secret>::new().owned()).await.map(drop));
        let secret = flow.step("secret").after(&kind).wanted(widget.spec.value == "on");
        secret.does(async move |()| cx.apply(Secret::default()).await);
        flow
    })
    .await;
    let operator = flows.start().await;
    flows.set(&operator, "on").await;
    assert_eq!(flows.set(&operator, "off").await, "kind:Done secret:Removed");
    assert_eq!(flows.take_deletes(), ["a"]);
}
