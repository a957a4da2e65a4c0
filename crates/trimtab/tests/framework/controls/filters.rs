//! Filters keep changes from waking a primary, but never the ones that matter most.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Filter, Watch};
use trimtab_cluster::{Match, Verb};

use super::{FINALIZER, NONE, cleaning, data, heard, metadata, noting, spec};
use crate::support::{Notes, Rig, Widget, config_map, in_time, value_of};

fn unless_marked() -> Watch<ConfigMap> {
    Watch::new().wake_if(|_, new| !value_of(new).starts_with("skip"))
}

#[tokio::test]
async fn a_filter_on_the_primary_decides_which_edits_wake_it() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "one")).await;
    let controller = Controller::new("picky", noting(&notes)).wake_if(|old, new| {
        assert_ne!(new.spec.value, "poison", "a filter with a bug");
        (old.spec.value != new.spec.value && new.spec.value != "skip") || new.annotations().contains_key("force")
    });
    let operator = rig.run(controller).await;
    assert_eq!(notes.take(), ["one"]);

    for (edit, passes) in [
        (spec("skip"), &[][..]),
        (spec("two"), &["two"]),
        (metadata("annotations", json!({"force": "yes"})), &["two"]),
        (metadata("annotations", json!({"force": null})), &[]),
        (spec("poison"), &["poison"]),
    ] {
        rig.patch::<Widget>("a", edit).await;
        assert_eq!(heard(&operator, &notes).await, passes);
    }
}

#[tokio::test]
async fn no_filter_swallows_a_deletion_a_successor_a_pause_or_a_missing_finalizer() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "one")).await;
    let controller = Controller::on(Watch::new().wake_if(|_, _| false), "deaf", noting(&notes));
    let needs = |widget: &Widget| widget.spec.value == "held";
    let operator = rig.run(controller.finalizer_if(FINALIZER, needs, cleaning(&notes, "cleanup"))).await;

    // A list shows the two as one change.
    let watches = || Match::verb(Verb::Watch).resource("widgets");
    let pause = rig.proxy.pause_watches(watches());
    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "successor")).await;
    rig.proxy.force_relist(watches());
    drop(pause);
    assert_eq!(heard(&operator, &notes).await, ["one", "successor"]);

    for (edit, passes) in [
        (spec("two"), &[][..]),
        (metadata("annotations", json!({"trimtab.rs/paused": "true"})), &[]),
        (metadata("annotations", json!(null)), &["two"]),
        (spec("held"), &["held"]),
        (metadata("finalizers", json!([])), &["held"]),
    ] {
        rig.patch::<Widget>("a", edit).await;
        assert_eq!(heard(&operator, &notes).await, passes);
    }
    rig.delete::<Widget>("a").await;
    assert_eq!(heard(&operator, &notes).await, ["cleanup a"]);
}

#[tokio::test]
async fn a_filter_on_a_kind_mutes_edits_to_what_was_read_applied_listed_or_mapped_and_nothing_else() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        passes.push("pass");
        cx.apply(config_map("applied", "wanted")).await?;
        cx.get::<ConfigMap>("read").await?;
        cx.list(Filter::<ConfigMap>::new().label("set", "in")).await?;
        cx.observe::<ConfigMap>("selected").await?.map(|map| map.select(|map| map.data.clone()));
        Ok(Done::new())
    };
    for name in ["read", "listed", "mapped", "selected"] {
        rig.create(config_map(name, "")).await;
    }
    rig.patch::<ConfigMap>("listed", metadata("labels", json!({"set": "in"}))).await;
    rig.patch::<ConfigMap>("mapped", metadata("labels", json!({"of": "a"}))).await;
    rig.create(Widget::with("a", "")).await;
    let maps = unless_marked().owned().maps(|map| map.labels().get("of").cloned());
    let operator = rig.run(Controller::new("picky", reconcile).watch(maps)).await;
    notes.take();

    for name in ["applied", "read", "listed", "mapped"] {
        rig.patch::<ConfigMap>(name, data("news")).await;
        assert_eq!(heard(&operator, &notes).await, ["pass"], "{name}");
    }
    for name in ["applied", "read", "listed", "mapped"] {
        rig.patch::<ConfigMap>(name, data("skip")).await;
    }
    assert_eq!(heard(&operator, &notes).await, NONE);

    for (name, edit) in [
        ("selected", data("skip")),
        ("listed", metadata("labels", json!(null))),
        ("mapped", metadata("labels", json!(null))),
    ] {
        rig.patch::<ConfigMap>(name, edit).await;
        assert_eq!(heard(&operator, &notes).await, ["pass"], "{name}");
    }
    rig.delete::<ConfigMap>("read").await;
    assert_eq!(heard(&operator, &notes).await, ["pass"]);
}

#[tokio::test]
async fn a_filter_also_mutes_an_edit_that_comes_during_a_pass() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        let listed = cx.list(Filter::<ConfigMap>::new()).await?;
        let source = cx.require::<ConfigMap>("source").await?;
        cx.patch(&listed[0], trimtab::Patch::merge(metadata("labels", json!({"seen": "yes"})))).await?;
        passes.push(value_of(&source));
        Ok(Done::new())
    };
    rig.create(config_map("first", "")).await;
    rig.create(config_map("source", "one")).await;
    let operator = rig.run(Controller::new("picky", reconcile).watch(unless_marked().writable())).await;

    let held = rig.proxy.hold_request(Match::writes().name("first"));
    rig.create(Widget::with("a", "")).await;
    in_time(held.arrived()).await;
    rig.patch::<ConfigMap>("source", data("skip")).await;
    rig.proxy.delivered(Match::verb(Verb::Watch), |event| event["object"]["data"]["value"] == "skip").await;
    held.release();
    assert_eq!(heard(&operator, &notes).await, ["one"]);
}

#[tokio::test]
async fn a_filter_works_on_a_kind_that_the_pass_declares() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        cx.watch(unless_marked()).await?;
        passes.push(value_of(&cx.require("source").await?));
        Ok(Done::new())
    };
    rig.create(config_map("source", "one")).await;
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(Controller::new("picky", reconcile)).await;
    for (value, passes) in [("skip", ["one"]), ("two", ["two"])] {
        rig.patch::<ConfigMap>("source", data(value)).await;
        assert_eq!(heard(&operator, &notes).await, passes);
    }
}

#[tokio::test]
async fn a_filter_is_not_asked_about_objects_of_which_only_the_metadata_is_kept() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        passes.push(value_of(&cx.list(Filter::new()).await?[0]));
        Ok(Done::new())
    };
    rig.create(config_map("a", "one")).await;
    rig.create(Widget::with("a", "")).await;
    let maps = Watch::<ConfigMap>::new().metadata_only().wake_if(|old, new| old.data != new.data);
    let operator = rig.run(Controller::new("picky", reconcile).watch(maps)).await;
    rig.patch::<ConfigMap>("a", data("two")).await;
    assert_eq!(heard(&operator, &notes).await, ["one", "two"]);
}
