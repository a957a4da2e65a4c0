//! Cleanup always runs, finalizers survive company, and nothing is written to the dead or to their successors.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Operator, Patch, Result, Watch};
use trimtab_cluster::{Fault, Match};

use super::{
    kit::{FINALIZER, Gadget, NONE, Passes, checkpoint, echo, finalizers, spec, status_writes, writes_to},
    races::MOMENTS,
};
use crate::support::{Rig, Widget, config_map, value_of};

const THEIRS: &str = "example.com/theirs";

fn finalizer_edits() -> Match {
    writes_to("widgets").no_subresource()
}

fn with_cleanup(passes: &Passes) -> Controller<Widget> {
    passes.controller(echo).finalizer(FINALIZER, passes.cleanup())
}

#[tokio::test]
async fn a_deletion_during_our_own_write_is_cleaned_up() {
    for (hold, generation_only) in MOMENTS.into_iter().flat_map(|hold| [(hold, false), (hold, true)]) {
        let (rig, passes) = (Rig::new().await, Passes::default());
        let controller = with_cleanup(&passes);
        let operator = rig.run(if generation_only { controller.generation_only() } else { controller }).await;
        let held = rig.run_into(hold(&rig.proxy, status_writes()), rig.create(Widget::with("a", "one"))).await;
        rig.delete::<Widget>("a").await;
        held.release();
        assert_eq!(passes.all(&operator).await, ["one", "cleanup"]);
        assert!(rig.get::<Widget>("a").await.is_none());
    }
}

#[tokio::test]
async fn a_primary_that_deletes_itself_is_cleaned_up() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "")).await;
    let expire = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.delete(widget).await?;
        Ok("expired".to_owned())
    });
    let operator = rig.run(expire.finalizer(FINALIZER, passes.cleanup())).await;
    assert_eq!(passes.all(&operator).await, ["expired", "cleanup"]);
    assert!(rig.get::<Widget>("a").await.is_none());
}

#[tokio::test]
async fn a_primary_that_is_deleted_before_its_finalizer_lands_is_never_reconciled() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let operator = rig.run(with_cleanup(&passes)).await;
    for held_by in [&[][..], &[THEIRS]] {
        let held = rig.run_into(rig.proxy.hold_request(finalizer_edits()), rig.create(Widget::with("a", ""))).await;
        rig.patch::<Widget>("a", finalizers(held_by)).await;
        rig.delete::<Widget>("a").await;
        held.release();
        assert_eq!(passes.all(&operator).await, NONE);
        assert_eq!(rig.get::<Widget>("a").await.iter().flat_map(Widget::finalizers).collect::<Vec<_>>(), held_by);
    }
}

#[tokio::test]
async fn a_pending_cleanup_keeps_the_finalizer_until_what_it_waits_for_has_gone() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("slow", "")).await;
    rig.create(Widget::with("a", "")).await;
    let cleanup = async |_: &Widget, cx: &Context<Widget>| {
        Ok(if cx.observe::<ConfigMap>("slow").await?.is_some() { Cleanup::Pending } else { Cleanup::Done })
    };
    let operator = rig.run(passes.controller(echo).reads::<ConfigMap>().finalizer(FINALIZER, cleanup)).await;

    rig.delete::<Widget>("a").await;
    operator.settled().await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().reason(), Some("Terminating"));
    rig.delete::<ConfigMap>("slow").await;
    operator.settled().await;
    assert!(rig.get::<Widget>("a").await.is_none());
}

#[tokio::test]
async fn finalizer_edits_neither_lose_nor_restore_those_of_others() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let operator = rig.run(with_cleanup(&passes)).await;
    let stored = async || rig.get::<Widget>("a").await.unwrap().finalizers().to_vec();

    let held = rig.run_into(rig.proxy.hold_request(finalizer_edits()), rig.create(Widget::with("a", "one"))).await;
    rig.patch::<Widget>("a", finalizers(&["example.com/first", THEIRS])).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["one"]);
    assert_eq!(stored().await, ["example.com/first", THEIRS, FINALIZER]);

    let held = rig.run_into(rig.proxy.hold_request(finalizer_edits()), rig.delete::<Widget>("a")).await;
    rig.patch::<Widget>("a", finalizers(&[THEIRS, FINALIZER])).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["cleanup"]);
    assert_eq!(stored().await, [THEIRS]);
}

#[tokio::test]
async fn a_finalizer_that_is_stripped_before_our_write_is_answered_is_put_back_before_the_pass() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, _: &Context<Widget>| Ok(widget.finalizers().join(" ")));
    let operator = rig.run(controller.finalizer(FINALIZER, passes.cleanup())).await;

    let held = rig.run_into(rig.proxy.hold_response(finalizer_edits()), rig.create(Widget::with("a", ""))).await;
    rig.patch::<Widget>("a", finalizers(&[THEIRS])).await;
    rig.until_taken_in("widgets", |event| event["object"]["metadata"]["finalizers"] == json!([THEIRS])).await;
    held.release();
    assert_eq!(passes.all(&operator).await, [format!("{THEIRS} {FINALIZER}")]);
}

#[tokio::test]
async fn a_stripped_finalizer_is_put_back_even_on_a_primary_narrowed_to_its_generation() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(with_cleanup(&passes).generation_only()).await;
    rig.patch::<Widget>("a", finalizers(&[FINALIZER, THEIRS])).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    rig.patch::<Widget>("a", finalizers(&[])).await;
    assert_eq!(passes.all(&operator).await, ["one"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
}

#[tokio::test]
async fn the_finalizers_of_several_controllers_are_each_added_once_and_all_removed() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let names = ["a", "b", "c", "d"];
    let operator = rig.spawn(names.iter().fold(Operator::new("test"), |operator, name| {
        let controller = Controller::new(*name, async |_: &Widget, _: &Context<Widget>| Ok(Done::new()));
        operator.controller(controller.finalizer(format!("example.com/{name}"), passes.cleanup()))
    }));
    rig.create(Widget::with("a", "")).await;
    operator.settled().await;
    let mut stored = rig.get::<Widget>("a").await.unwrap().finalizers().to_vec();
    stored.sort();
    assert_eq!(stored, names.map(|name| format!("example.com/{name}")));

    rig.delete::<Widget>("a").await;
    assert_eq!(passes.all(&operator).await, ["cleanup"; 4]);
    assert!(rig.get::<Widget>("a").await.is_none());
}

#[tokio::test]
async fn a_finalizer_is_removed_whoever_put_it_there_and_outlives_an_apply_of_the_spec() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let mut inherited = Widget::with("inherited", "");
    inherited.finalizers_mut().push(FINALIZER.into());
    let earlier_release = kube::api::PatchParams::apply("earlier-release");
    rig.api::<Widget>().patch("inherited", &earlier_release, &kube::api::Patch::Apply(inherited)).await.unwrap();
    rig.create(Widget::with("fresh", "")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        Ok(cx.patch(widget, Patch::apply(spec("applied"))).await?.read()?.finalizers().join(" "))
    });
    let operator = rig.run(controller.finalizer(FINALIZER, passes.cleanup())).await;
    assert_eq!(passes.all(&operator).await, [FINALIZER; 2]);

    for name in ["inherited", "fresh"] {
        rig.delete::<Widget>(name).await;
        assert_eq!(passes.all(&operator).await, ["cleanup"]);
        assert!(rig.get::<Widget>(name).await.is_none());
    }
}

#[tokio::test]
async fn removing_the_finalizer_of_an_object_that_has_gone_spares_its_successor() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(with_cleanup(&passes)).await;

    let held = rig.run_into(rig.proxy.hold_request(finalizer_edits()), rig.delete::<Widget>("a")).await;
    rig.patch::<Widget>("a", finalizers(&[])).await;
    let mut successor = Widget::with("a", "successor");
    successor.finalizers_mut().extend([FINALIZER.into(), THEIRS.into()]);
    rig.create(successor).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["one", "cleanup", "successor"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER, THEIRS]);
}

#[tokio::test]
async fn a_deleted_namespace_is_cleaned_up_and_a_refusal_on_the_way_is_reported() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "one")).await;
    let _operator = rig.run(with_cleanup(&passes)).await;

    let refusal = rig.proxy.inject(finalizer_edits(), Fault::status(403));
    Api::<Namespace>::all(rig.client.clone()).delete(&rig.namespace, &DeleteParams::default()).await.unwrap();
    rig.until("a", |widget: &Widget| widget.reason() == Some("Forbidden")).await;
    drop(refusal);
    rig.until_gone::<Widget>("a").await;
}

#[tokio::test]
async fn the_status_of_a_deleted_primary_never_lands_on_its_successor() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        if widget.spec.value == "first" {
            cx.status(|status| status.count = Some(1));
            cx.flush_status().await?;
        }
        Ok(widget.spec.value.clone())
    });
    let operator = rig.run(controller).await;

    let held = rig.run_into(rig.proxy.hold_request(status_writes()), rig.create(Widget::with("a", "first"))).await;
    rig.delete::<Widget>("a").await;
    rig.create(Widget::with("a", "successor")).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["!Deleted", "successor"]);
    assert_eq!(rig.get::<Widget>("a").await.unwrap().status.unwrap().count, None);
}

const FORMS: [&str; 9] =
    ["merge", "json", "fields", "replace", "merge-status", "json-status", "fields-status", "replace-status", "delete"];

/// Writes in the given form to the Gadget that is named after it.
async fn write_in(form: &str, cx: &Context<Widget>) -> Result<()> {
    let mut gadget = cx.require::<Gadget>(form).await?;
    gadget.spec.value = "stale".into();
    gadget.status.get_or_insert_default().seen = Some("stale".into());
    let fields = json!({"spec": gadget.spec, "status": gadget.status});
    let operations =
        ["spec", "status"].map(|key| json!({"op": "add", "path": format!("/{key}"), "value": fields[key]}));
    let patch = match form {
        "delete" => return cx.delete(&gadget).await,
        "replace" => return cx.replace(&gadget).await.map(drop),
        "replace-status" => return cx.replace_status(&gadget).await.map(drop),
        "merge" | "merge-status" => Patch::merge(fields),
        "json" | "json-status" => Patch::json(json!(operations)),
        _ => Patch::apply(fields),
    };
    cx.patch(&gadget, if form.ends_with("status") { patch.status() } else { patch }).await.map(drop)
}

#[tokio::test]
async fn no_form_of_write_brings_an_object_back_or_lands_on_its_successor() {
    for successor in [None, Some("successor")] {
        let (rig, passes) = (Rig::with_gadgets().await, Passes::default());
        for form in FORMS {
            rig.create(Gadget::with(form, "first")).await;
        }
        let controller = passes.controller(async |_: &Widget, cx: &Context<Widget>| {
            let mut outcomes = Vec::new();
            for form in FORMS {
                outcomes.push(write_in(form, cx).await.map_or_else(|e| e.ready_reason().to_owned(), |()| "ok".into()));
            }
            checkpoint(cx).await?;
            Ok(outcomes.join(" "))
        });
        let _operator = rig.run(controller.watch(Watch::<Gadget>::new().writable())).await;

        let _pause = rig.pause("gadgets");
        for form in FORMS {
            rig.delete::<Gadget>(form).await;
            if let Some(value) = successor {
                rig.create(Gadget::with(form, value)).await;
            }
        }
        let written = rig.run_into(rig.hold_checkpoint(), rig.create(Widget::with("a", ""))).await;
        assert_eq!(rig.proxy.count(writes_to("gadgets")), FORMS.len());
        for form in FORMS {
            let state = rig.get(form).await.as_ref().map(Gadget::state);
            assert_eq!(state, successor.map(|value| format!("{value}/")), "after {form}");
        }
        written.release();
        assert_eq!(passes.next().await, "Conflict ".repeat(8) + "ok");
    }
}

#[tokio::test]
async fn a_cleanup_on_an_old_view_leaves_the_children_of_a_successor_alone() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(Widget::with("a", "first")).await;
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        Ok(cx.apply(config_map("volume", &widget.spec.value)).await?.name().to_owned())
    });
    let cleanup = async |_: &Widget, cx: &Context<Widget>| {
        checkpoint(cx).await?;
        let cleanup = cx.remove::<ConfigMap>("volume").await;
        checkpoint(cx).await?;
        cleanup
    };
    let _operator = rig.run(controller.owns::<ConfigMap>().finalizer(FINALIZER, cleanup)).await;

    let before = rig.run_into(rig.hold_checkpoint(), rig.delete::<Widget>("a")).await;
    let _pauses = [rig.pause("widgets"), rig.pause("configmaps")];
    rig.delete::<ConfigMap>("volume").await;
    rig.patch::<Widget>("a", finalizers(&[])).await;
    let successor = rig.create(Widget::with("a", "second")).await;
    let mut volume = config_map("volume", "second");
    volume.owner_references_mut().extend(kube::Resource::controller_owner_ref(&successor, &()));
    rig.create(volume).await;

    let _after = rig.run_into(rig.hold_checkpoint(), async { before.release() }).await;
    assert_eq!(rig.take_writes().last().unwrap(), "Delete configmaps/volume", "it did act on the old view");
    assert_eq!(value_of(&rig.get("volume").await.unwrap()), "second");
}
