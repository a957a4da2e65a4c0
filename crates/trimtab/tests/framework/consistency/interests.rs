//! Each way of looking at something wakes a primary for what it saw, and for nothing else.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    ResourceExt,
    api::ObjectMeta,
    core::{Expression, Selector},
};
use serde_json::json;
use trimtab::{Context, Error, Filter, Index, Watch};

use super::kit::{NONE, Passes, checkpoint, data, describe, echo, label, read_source, spec};
use crate::support::{Rig, Widget, config_map, value_of};

#[tokio::test]
async fn any_foreign_change_to_the_primary_costs_one_pass_and_its_own_status_none() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(passes.controller(echo)).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    rig.patch::<Widget>("a", label("team", "blue")).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    rig.edit_status::<Widget>("a", json!({"seen": "vandalised", "count": 7})).await;
    assert_eq!(passes.all(&operator).await, ["one"]);
    let status = rig.get::<Widget>("a").await.unwrap().status.unwrap();
    assert_eq!((status.seen.as_deref(), status.count), (Some("one"), Some(7)));
}

#[tokio::test]
async fn a_primary_narrowed_to_its_generation_wakes_only_for_its_spec_and_its_successor() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(passes.controller(echo).generation_only()).await;
    rig.patch::<Widget>("a", label("team", "blue")).await;
    rig.edit_status::<Widget>("a", json!({"count": 7})).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    // Both have generation 1, and the list shows the two as one change.
    let pause = rig.pause("widgets");
    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "successor")).await;
    rig.relist_after(pause, "widgets");
    assert_eq!(passes.all(&operator).await, ["successor"]);

    rig.patch::<Widget>("a", spec("two")).await;
    assert_eq!(passes.all(&operator).await, ["two"]);
}

#[tokio::test]
async fn a_child_wakes_its_owner_for_the_fields_that_were_applied_or_read_and_no_others() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let child = cx.apply(config_map("child", &widget.spec.value)).await?;
        Ok(child.select(|child| child.labels().get("read").cloned()).unwrap_or_default())
    });
    let operator = rig.run(controller.owns::<ConfigMap>()).await;
    assert_eq!(passes.all(&operator).await, [""]);
    rig.take_writes();

    rig.patch::<ConfigMap>("child", label("unread", "x")).await;
    rig.patch::<ConfigMap>("child", json!({"data": {"theirs": "x"}})).await;
    assert_eq!(passes.all(&operator).await, NONE);

    rig.patch::<ConfigMap>("child", label("read", "news")).await;
    assert_eq!(passes.all(&operator).await, ["news"]);
    assert_eq!(rig.take_writes(), NONE);

    rig.patch::<ConfigMap>("child", data("drift")).await;
    assert_eq!(passes.all(&operator).await, ["news"]);
    assert_eq!(value_of(&rig.get("child").await.unwrap()), "one");

    rig.delete::<ConfigMap>("child").await;
    assert_eq!(passes.all(&operator).await, [""]);
    assert_eq!(rig.take_writes(), ["Apply configmaps/child"; 2]);
}

#[tokio::test]
async fn an_observed_object_wakes_for_its_existence_and_its_projection() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "")).await;
    let controller = passes.controller(async |_: &Widget, cx: &Context<Widget>| {
        let source = cx.observe::<ConfigMap>("source").await?;
        Ok(format!("{:?}", source.and_then(|source| source.select(|source| Some(value_of(source).len())))))
    });
    let operator = rig.run(controller.reads::<ConfigMap>()).await;
    assert_eq!(passes.all(&operator).await, ["None"]);

    rig.create(config_map("source", "one")).await;
    assert_eq!(passes.all(&operator).await, ["Some(3)"]);
    rig.patch::<ConfigMap>("source", data("two")).await;
    assert_eq!(passes.all(&operator).await, NONE);
    rig.patch::<ConfigMap>("source", data("three")).await;
    assert_eq!(passes.all(&operator).await, ["Some(5)"]);
    rig.delete::<ConfigMap>("source").await;
    assert_eq!(passes.all(&operator).await, ["None"]);
}

#[tokio::test]
async fn a_shared_secret_wakes_just_the_primaries_that_refer_to_it_with_no_mapper() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    for (name, secret) in [("a", "shared"), ("b", "shared"), ("c", "other")] {
        rig.create(Widget::with(name, secret)).await;
    }
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.require::<Secret>(&widget.spec.value).await?;
        Ok(widget.name_any())
    });
    let operator = rig.run(controller.reads::<Secret>()).await;
    assert_eq!(passes.all(&operator).await, ["!NotFound"; 3]);

    let named = |name: &str| Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..Default::default() },
        ..Default::default()
    };
    rig.create(named("shared")).await;
    assert_eq!(passes.sorted(&operator).await, ["a", "b"]);
    rig.create(named("other")).await;
    assert_eq!(passes.all(&operator).await, ["c"]);

    rig.patch::<Widget>("b", spec("other")).await;
    assert_eq!(passes.all(&operator).await, ["b"]);
    rig.patch::<Secret>("shared", label("rotated", "yes")).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    rig.delete::<Secret>("other").await;
    assert_eq!(passes.all(&operator).await, ["!NotFound"; 2]);
}

/// Walks ConfigMaps into, through and out of a set that holds those labelled `set=in`.
async fn a_set_is_followed(filter: fn() -> Filter<ConfigMap>, watch: Watch<ConfigMap>) {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("in", "")).await;
    let list = async move |_: &Widget, cx: &Context<Widget>| Ok(describe(&cx.list(filter()).await?));
    let operator = rig.run(passes.controller(list).watch(watch)).await;
    rig.create(config_map("x", "one")).await;
    rig.create(config_map("y", "one")).await;
    rig.patch::<ConfigMap>("y", label("set", "out")).await;
    assert_eq!(passes.all(&operator).await, [""]);

    for (name, change, seen) in [
        ("y", label("set", "in"), "y=one"),
        ("x", label("set", "in"), "x=one y=one"),
        ("x", data("two"), "x=two y=one"),
        ("y", label("set", "out"), "x=two"),
    ] {
        rig.patch::<ConfigMap>(name, change).await;
        assert_eq!(passes.all(&operator).await, [seen]);
    }
    rig.delete::<ConfigMap>("y").await;
    assert_eq!(passes.all(&operator).await, NONE);
    rig.delete::<ConfigMap>("x").await;
    assert_eq!(passes.all(&operator).await, [""]);
}

fn set_of(map: &ConfigMap) -> Vec<String> {
    map.labels().get("set").cloned().into_iter().collect()
}

#[tokio::test]
async fn a_list_by_label_wakes_when_a_member_joins_changes_or_leaves() {
    a_set_is_followed(|| Filter::new().label("set", "in"), Watch::new()).await;
}

#[tokio::test]
async fn a_list_by_expression_wakes_when_a_member_joins_changes_or_leaves() {
    let filter = || Filter::new().selector(Selector::from(Expression::In("set".into(), ["in".into()].into())));
    a_set_is_followed(filter, Watch::new()).await;
}

#[tokio::test]
async fn a_list_by_index_wakes_when_a_member_joins_changes_or_leaves() {
    const BY_SET: Index<ConfigMap> = Index::new("set", set_of);
    a_set_is_followed(|| BY_SET.is("in"), Watch::new().index(BY_SET)).await;
}

#[tokio::test]
async fn a_list_by_mapper_wakes_when_a_member_joins_changes_or_leaves() {
    a_set_is_followed(Filter::mapped, Watch::new().maps(set_of)).await;
}

#[tokio::test]
async fn a_moved_reference_wakes_the_old_primary_and_the_new_even_after_the_mapper_has_failed() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    for name in ["a", "b", "c"] {
        rig.create(Widget::with(name, name)).await;
    }
    rig.create(config_map("pointer", "a")).await;
    let points_at = Watch::new().maps(|map: &ConfigMap| {
        assert_ne!(value_of(map), "poison", "a mapper with a bug");
        [value_of(map).to_owned()]
    });
    let operator = rig.run(passes.controller(echo).watch(points_at)).await;
    assert_eq!(passes.sorted(&operator).await, ["a", "b", "c"]);

    for (target, woken) in [("b", &["a", "b"][..]), ("poison", &["b"]), ("c", &["b", "c"])] {
        rig.patch::<ConfigMap>("pointer", data(target)).await;
        assert_eq!(passes.sorted(&operator).await, woken);
    }
}

#[tokio::test]
async fn a_pass_that_ends_early_keeps_the_interests_that_it_did_not_reach_and_a_complete_one_drops_them() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "read")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| match &*widget.spec.value {
        "read" => read_source(widget, cx).await,
        "wait" => Err(Error::wait("not yet")),
        other => Ok(other.to_owned()),
    });
    let operator = rig.run(controller.reads::<ConfigMap>()).await;
    rig.patch::<Widget>("a", spec("wait")).await;
    assert_eq!(passes.all(&operator).await, ["absent", "!Waiting"]);
    rig.create(config_map("source", "one")).await;
    assert_eq!(passes.all(&operator).await, ["!Waiting"]);

    rig.patch::<Widget>("a", spec("complete")).await;
    assert_eq!(passes.all(&operator).await, ["complete"]);
    rig.delete::<ConfigMap>("source").await;
    assert_eq!(passes.all(&operator).await, NONE);
}

#[tokio::test]
async fn a_pass_that_read_one_object_in_two_states_is_followed_by_another() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "one")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let first = read_source(widget, cx).await?;
        checkpoint(cx).await?;
        while read_source(widget, cx).await? == "one" {
            checkpoint(cx).await?;
        }
        Ok(format!("{first} {} outdated={}", read_source(widget, cx).await?, cx.is_outdated()))
    });
    let operator = rig.run(controller.reads::<ConfigMap>()).await;

    let held = rig.run_into(rig.hold_checkpoint(), rig.create(Widget::with("a", ""))).await;
    rig.patch::<ConfigMap>("source", data("two")).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["one two outdated=true", "two two outdated=false"]);
}
