//! What a pass leaves out goes, if the pass is complete and nothing can be lost.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ListParams;
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Error, Filter, Result};
use trimtab_cluster::{Match, Verb};

use super::{
    kit::{Home, NONE, make_items, maker, owned},
    objects::*,
};
use crate::support::{Running, Widget, config_map, in_time, value_of};

async fn a_map_per_item(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    for item in &widget.spec.items {
        cx.apply(config_map(item, &widget.spec.value)).await?;
    }
    Ok(Done::new())
}

/// Edits the spec of the Widget `a`, and returns the writes that follow.
async fn edit(home: &Home, operator: &Running, spec: serde_json::Value) -> Vec<String> {
    home.writes(operator).await;
    home.patch::<Widget>("a", json!({ "spec": spec })).await;
    home.writes(operator).await.iter().map(|write| write.replace("configmaps/", "")).collect()
}

#[tokio::test]
async fn a_loop_goes_from_three_children_to_one_to_five_to_none() {
    let home = Home::new().await;
    home.create(Widget::with("a", "one")).await;
    let operator = home.run(Controller::new("maker", a_map_per_item).owns::<ConfigMap>()).await;
    let names = ["v", "w", "x", "y", "z"];
    let count = async |count: usize| edit(&home, &operator, json!({"items": &names[..count]})).await;

    assert_eq!(count(3).await, ["Apply v", "Apply w", "Apply x"]);
    assert_eq!(count(1).await, ["Delete w", "Delete x"]);
    assert_eq!(count(5).await, ["Apply w", "Apply x", "Apply y", "Apply z"]);
    home.until_reason("a", "Reconciled").await;

    assert_eq!(edit(&home, &operator, json!({"value": "two"})).await.len(), 5);
    let maps = home.api::<ConfigMap>().list(&ListParams::default()).await.unwrap();
    assert_eq!(maps.iter().map(value_of).collect::<Vec<_>>(), ["two"; 5]);

    home.delete::<Widget>("a").await;
    for name in names {
        home.until_gone::<ConfigMap>(name).await;
    }
}

#[tokio::test]
async fn what_was_dropped_or_renamed_while_the_operator_was_down_is_pruned_and_a_copy_is_not() {
    let (home, controller) = (Home::new().await, || Controller::new("maker", a_map_per_item).owns::<ConfigMap>());
    home.create(Widget::with("a", "")).await;
    let operator = home.run(controller()).await;
    edit(&home, &operator, json!({"items": ["old"]})).await;
    operator.stop().await;

    let mut copy = home.get::<ConfigMap>("old").await.unwrap();
    (copy.metadata.name, copy.metadata.resource_version) = (Some("copy".into()), None);
    home.create(copy).await;
    home.patch::<Widget>("a", json!({"spec": {"items": ["new"]}})).await;
    let _operator = home.run(controller()).await;
    assert_eq!(home.maps().await, ["copy", "new"]);
}

/// Makes the ConfigMap `child`, or leaves it out in the way that the value says.
async fn leave_out(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    match &*widget.spec.value {
        "make" => drop(cx.apply(config_map("child", "")).await?),
        "wait" => return Err(Error::wait("not yet")),
        "fail" => return Err(Error::retry("no").reason("Failed")),
        "panic" => panic!("on purpose"),
        "swallow a failure" => drop(cx.apply(config_map("Not A Name", "")).await),
        "swallow a gate" => drop(cx.require::<ConfigMap>("absent").await),
        "keep" => cx.keep::<ConfigMap>("child")?,
        "read" => drop(cx.get::<ConfigMap>("child").await?),
        "list" => drop(cx.list(Filter::<ConfigMap>::children()).await?),
        _ => {}
    }
    Ok(Done::new())
}

#[tokio::test]
async fn only_a_complete_pass_prunes_and_not_what_it_kept_or_read_by_name() {
    let home = Home::new().await;
    home.create(Widget::with("a", "make")).await;
    let operator = home.run(Controller::new("maker", leave_out).owns::<ConfigMap>()).await;

    for (value, reason) in [
        ("wait", "Waiting"),
        ("fail", "Failed"),
        ("panic", "Panicked"),
        ("swallow a failure", "Invalid"),
        ("swallow a gate", "NotFound"),
        ("keep", "Reconciled"),
        ("read", "Reconciled"),
    ] {
        home.patch::<Widget>("a", json!({"spec": {"value": value}})).await;
        home.until_reason("a", reason).await;
        assert_eq!(home.maps().await, ["child"], "{value}");
    }
    for value in ["list", "return early"] {
        edit(&home, &operator, json!({"value": "make"})).await;
        assert_eq!(edit(&home, &operator, json!({ "value": value })).await, ["Delete child"]);
    }
}

#[tokio::test]
async fn a_prune_spares_a_stranger_that_has_just_taken_the_name() {
    let home = Home::new().await;
    home.create(Widget::with("a", "make")).await;
    let operator = home.run(Controller::new("maker", leave_out).owns::<ConfigMap>()).await;
    let held = home.proxy.hold_request(Match::verb(Verb::Delete));
    home.patch::<Widget>("a", json!({"spec": {"value": ""}})).await;
    in_time(held.arrived()).await;

    home.delete::<ConfigMap>("child").await;
    let stranger = home.create(config_map("child", "theirs")).await;
    held.release();
    operator.settled().await;
    assert_eq!(home.get("child").await, Some(stranger));
}

#[tokio::test]
async fn what_can_hold_data_is_reported_and_is_pruned_only_where_the_declaration_asks() {
    let set = with(workload("StatefulSet", json!({})), json!({"spec": {"replicas": 0}}));
    let children = [secret(json!({})), set, claim("1Gi"), gizmo("v1", json!({})), map(json!({"a": "b"}))];
    let home = Home::new().await;
    home.ask("a", "", &children.each_ref()).await;
    home.ask("once", "once", &[&children[4]]).await;
    let operator = home.run(maker(&children)).await;
    home.writes(&operator).await;

    home.ask("a", "", &[]).await;
    home.ask("once", "", &[]).await;
    assert_eq!(home.writes(&operator).await, ["Delete configmaps/a"]);
    let kept = "no longer applied, and kept because it can hold data:";
    assert_eq!(
        home.until_reason("a", "Reconciled").await,
        format!("{kept} StatefulSet ns/a, Gizmo ns/a, PersistentVolumeClaim ns/a, Secret ns/a")
    );
    assert_eq!(home.until_reason("once", "Reconciled").await, format!("{kept} ConfigMap ns/once"));
    home.assert_quiet(operator, maker(&children)).await.stop().await;

    let kinds = children.iter().map(|child| owned(child).prune_data());
    let _operator = home.run(kinds.fold(Controller::new("maker", make_items), Controller::watch)).await;
    for child in &children {
        home.at(child, "a").until(serde_json::Value::is_null).await;
    }
    assert_eq!((home.maps().await, home.until_reason("a", "Reconciled").await), (vec![], String::new()));
}

#[tokio::test]
async fn remove_takes_even_data_says_when_it_has_gone_and_leaves_a_stranger() {
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        if widget.spec.value == "make" {
            return cx.apply(Secret::default()).await.map(|_| Done::new());
        }
        let answers: [Cleanup; 2] = [cx.remove::<Secret>("a").await?, cx.remove::<Secret>("stranger").await?];
        cx.status(|status| status.seen = Some(format!("{answers:?}")));
        Ok(Done::new())
    };
    let (home, sample) = (Home::new().await, secret(json!({})));
    home.at(&sample, "stranger").create(&sample).await;
    home.create(Widget::with("a", "make")).await;
    let operator = home.run(Controller::new("maker", reconcile).owns::<Secret>()).await;
    let seen = async || home.get::<Widget>("a").await.unwrap().seen().unwrap().to_owned();

    home.at(&sample, "a").hold(true).await;
    assert_eq!(edit(&home, &operator, json!({"value": "remove"})).await, ["Delete secrets/a"]);
    assert_eq!(seen().await, "[Pending, Done]");

    home.at(&sample, "a").hold(false).await;
    assert_eq!(home.writes(&operator).await, NONE);
    assert_eq!(seen().await, "[Done, Done]");
}
