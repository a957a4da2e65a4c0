//! A pass's own writes wake nobody who already knows of them, and everybody who does not.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::json;
use trimtab::{Context, Controller, Filter, Operator, Patch, Result, Watch};

use super::kit::{Gadget, NONE, Passes, data, echo, label, read_source, spec, writes_to};
use crate::support::{Rig, Widget, config_map, value_of};

/// Ties a Gadget to the Widget that it names, but only once its status has caught up with its spec.
fn once_observed() -> Watch<Gadget> {
    Watch::new().maps(|gadget: &Gadget| {
        let observed = gadget.status.as_ref()?.observed_generation == gadget.metadata.generation;
        observed.then(|| gadget.spec.value.clone())
    })
}

async fn mark_observed<K>(gadget: &Gadget, cx: &Context<K>) -> Result<()> {
    let observed = json!({"status": {"observedGeneration": gadget.metadata.generation}});
    cx.patch(gadget, Patch::merge(observed).status()).await.map(drop)
}

async fn count_mapped(_: &Widget, cx: &Context<Widget>) -> Result<String> {
    Ok(format!("{} mapped", cx.list(Filter::<Gadget>::mapped()).await?.len()))
}

#[tokio::test]
async fn an_own_write_that_makes_a_mapper_answer_wakes_the_writer() {
    let (rig, passes) = (Rig::with_gadgets().await, Passes::default());
    rig.create(Gadget::with("g", "a")).await;
    rig.create(Widget::with("a", "")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let mapped = count_mapped(widget, cx).await?;
        mark_observed(&cx.require("g").await?, cx).await?;
        Ok(mapped)
    });
    let operator = rig.run(controller.watch(once_observed().writable())).await;
    assert_eq!(passes.all(&operator).await, ["0 mapped", "1 mapped"]);
}

#[tokio::test]
async fn one_controllers_status_write_reaches_the_mapper_of_another() {
    let (rig, widgets, gadgets) = (Rig::with_gadgets().await, Passes::default(), Passes::default());
    rig.create(Widget::with("a", "")).await;
    // The framework writes `observedGeneration` for this one.
    let observe = gadgets.of(async |gadget: &Gadget, _: &Context<Gadget>| Ok(gadget.name_any()));
    let operator = rig.spawn(
        Operator::new("test")
            .controller(widgets.controller(count_mapped).watch(once_observed()))
            .controller(Controller::new("gadgets", observe)),
    );
    assert_eq!(widgets.all(&operator).await, ["0 mapped"]);

    rig.create(Gadget::with("g", "a")).await;
    assert_eq!(widgets.all(&operator).await, ["1 mapped"]);
    assert_eq!(gadgets.all(&operator).await, ["g"]);
}

#[tokio::test]
async fn one_primarys_write_wakes_another_of_the_same_controller_but_not_itself() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "one")).await;
    rig.create(Widget::with("reader", "")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        if widget.name_any() == "writer" {
            for value in ["interim", &widget.spec.value] {
                cx.patch(&cx.require::<ConfigMap>("source").await?, Patch::merge(data(value))).await?;
            }
        }
        Ok(format!("{} {}", widget.name_any(), read_source(widget, cx).await?))
    });
    let operator = rig.run(controller.watch(Watch::<ConfigMap>::new().writable()).workers(1)).await;
    rig.create(Widget::with("writer", "two")).await;
    assert_eq!(passes.all(&operator).await, ["reader one", "writer two", "reader two"]);

    rig.delete::<Widget>("reader").await;
    operator.settled().await;
    rig.patch::<ConfigMap>("source", data("foreign")).await;
    assert_eq!(passes.all(&operator).await, ["writer two"]);
}

#[tokio::test]
async fn every_form_of_write_to_the_primary_persists_in_one_pass_and_is_not_sent_again() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "kept")).await;
    let write = async |widget: &Widget, cx: &Context<Widget>| {
        let add = json!([{"op": "add", "path": "/metadata/labels/json", "value": "yes"}]);
        cx.patch(widget, Patch::merge(label("merge", "yes"))).await?;
        cx.patch(widget, Patch::json(add)).await?;
        let mut widget = cx.patch(widget, Patch::apply(label("fields", "yes"))).await?.read()?;
        widget.labels_mut().insert("replace".into(), "yes".into());
        let mut widget = cx.replace(&widget).await?.read()?;
        widget.status.get_or_insert_default().count = Some(1);
        cx.replace_status(&widget).await?;
        cx.patch(&widget, Patch::merge(json!({"status": {"seen": "merged"}})).status()).await?;
        Ok(widget.name_any())
    };
    let operator = rig.run(passes.controller(write)).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    let widget = rig.get::<Widget>("a").await.unwrap();
    assert_eq!(widget.labels().keys().collect::<Vec<_>>(), ["fields", "json", "merge", "replace"]);
    assert_eq!((&*widget.spec.value, widget.seen(), widget.reason()), ("kept", Some("merged"), Some("Reconciled")));
    assert_eq!(widget.status.unwrap().count, Some(1));

    rig.take_writes();
    rig.patch::<Widget>("a", label("foreign", "yes")).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), NONE);
}

#[tokio::test]
async fn an_applied_patch_whose_metadata_only_names_the_object_is_not_sent_again() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.patch(widget, Patch::apply(json!({"metadata": {"name": "a"}, "spec": {"value": "two"}}))).await?;
        Ok(widget.name_any())
    });
    let operator = rig.run(controller.keeps_ready(false)).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), ["Apply widgets/a"]);

    rig.patch::<Widget>("a", label("foreign", "yes")).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), NONE);
}

#[tokio::test]
async fn a_patch_that_removes_what_is_not_there_is_not_sent() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.patch(widget, Patch::merge(json!({"metadata": {"annotations": {"restart": null}}}))).await?;
        cx.patch(widget, Patch::merge(json!({"metadata": {"finalizers": [], "labels": {}}}))).await?;
        cx.patch(widget, Patch::merge(spec("ignored by the status")).status()).await?;
        Ok(widget.name_any())
    });
    let operator = rig.run(controller.keeps_ready(false)).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), NONE);

    rig.patch::<Widget>("a", json!({"metadata": {"annotations": {"restart": "now"}}})).await;
    assert_eq!(passes.all(&operator).await, ["a"]);
    assert_eq!(rig.take_writes(), ["Patch widgets/a"]);
}

#[tokio::test]
async fn the_status_describes_a_generation_that_the_pass_itself_wrote() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.condition("Defaulted", true, "Done", "");
        echo(&cx.patch(widget, Patch::merge(spec("default"))).await?.read()?, cx).await
    });
    let operator = rig.run(controller).await;
    assert_eq!(passes.all(&operator).await, ["default"]);
    let status = rig.get::<Widget>("a").await.unwrap().status.unwrap();
    assert_eq!(status.observed_generation, Some(2));
    assert_eq!(status.conditions.iter().map(|it| it.observed_generation).collect::<Vec<_>>(), [Some(2); 2]);
}

#[tokio::test]
async fn the_status_never_describes_a_foreign_generation_that_the_pass_wrote_over() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.patch(widget, Patch::merge(json!({"spec": {"items": ["default"]}}))).await?;
        let observed = widget.status.as_ref().and_then(|status| status.observed_generation);
        Ok(format!("{} after {observed:?}", widget.spec.value))
    });
    let operator = rig.run(controller).await;
    let held = rig.run_into(rig.proxy.hold_request(writes_to("widgets")), rig.create(Widget::with("a", "one"))).await;
    rig.patch::<Widget>("a", spec("two")).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["one after None", "two after Some(1)"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().status.unwrap().observed_generation, Some(3));
}

#[tokio::test]
async fn an_object_that_is_newer_than_the_cache_can_be_written() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("edited", "wanted")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let server = Api::<ConfigMap>::namespaced(cx.client().clone(), &widget.namespace().unwrap());
        cx.delete(&server.get("new").await?).await?;
        cx.patch(&server.get("edited").await?, Patch::merge(data("wanted"))).await?;
        Ok("written".to_owned())
    });
    let _operator = rig.run(controller.watch(Watch::<ConfigMap>::new().writable())).await;

    let _pause = rig.pause("configmaps");
    rig.create(config_map("new", "")).await;
    rig.patch::<ConfigMap>("edited", data("foreign")).await;
    rig.create(Widget::with("a", "")).await;
    assert_eq!(passes.next().await, "written");
    assert_eq!(rig.get::<ConfigMap>("new").await, None);
    assert_eq!(value_of(&rig.get("edited").await.unwrap()), "wanted");
}
