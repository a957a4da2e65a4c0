//! A foreign change that races one of our writes is never mistaken for its echo.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::{Context, Controller, Done, Operator, Patch, Result, Watch};
use trimtab_cluster::{Held, Match, Proxy};

use super::kit::{NONE, Passes, data, echo, label, read_source, spec, status_writes, writes_to};
use crate::support::{Rig, Widget, config_map, value_of};

/// Before the server carries a write out, and before its answer is heard.
pub(super) const MOMENTS: [fn(&Proxy, Match) -> Held; 2] = [Proxy::hold_request, Proxy::hold_response];

#[tokio::test]
async fn a_spec_edit_during_the_status_write_is_reconciled_without_its_event() {
    for hold in MOMENTS {
        let (rig, passes) = (Rig::new().await, Passes::default());
        let operator = rig.run(passes.controller(echo)).await;
        let held = rig.run_into(hold(&rig.proxy, status_writes()), rig.create(Widget::with("a", "one"))).await;
        let pause = rig.pause("widgets");
        rig.patch::<Widget>("a", spec("two")).await;
        held.release();
        rig.until("a", |widget: &Widget| widget.seen().is_some()).await;
        rig.relist_after(pause, "widgets");

        assert_eq!(passes.all(&operator).await, ["one", "two"]);
        let widget = rig.get::<Widget>("a").await.unwrap();
        assert_eq!((widget.seen(), widget.reason()), (Some("two"), Some("Reconciled")));
    }
}

#[tokio::test]
async fn a_spec_edit_during_a_status_write_that_changes_nothing_is_reconciled() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        // The server drops this field, so it answers with the version that it already had.
        cx.patch(widget, Patch::merge(json!({"status": {"unknown": 1}})).status()).await?;
        Ok(widget.spec.value.clone())
    });
    rig.create(Widget::with("a", "one")).await;
    let operator = rig.run(controller).await;
    assert_eq!(passes.all(&operator).await, ["one"]);

    let held = rig.proxy.hold_request(status_writes());
    let held = rig.run_into(held, rig.patch::<Widget>("a", label("run", "again"))).await;
    rig.patch::<Widget>("a", spec("two")).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["one", "two"]);
}

#[tokio::test]
async fn a_label_put_on_the_primary_during_our_write_is_kept_and_seen() {
    for hold in MOMENTS {
        let (rig, passes) = (Rig::new().await, Passes::default());
        let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
            cx.patch(widget, Patch::merge(label("ours", "yes"))).await?;
            Ok(widget.labels().keys().cloned().collect::<Vec<_>>().join(" "))
        });
        let operator = rig.run(controller).await;
        let held = rig.run_into(hold(&rig.proxy, writes_to("widgets")), rig.create(Widget::with("a", ""))).await;
        rig.patch::<Widget>("a", label("theirs", "yes")).await;
        held.release();
        assert_eq!(passes.all(&operator).await, ["", "ours theirs"]);
    }
}

/// Labels the ConfigMap `source` twice, and says what it read there before.
pub(super) async fn stamp_source(widget: &Widget, cx: &Context<Widget>) -> Result<String> {
    let source = cx.require::<ConfigMap>("source").await?;
    for key in ["first", "second"] {
        cx.patch(&source, Patch::merge(label(key, &widget.spec.value))).await?;
    }
    Ok(value_of(&source).to_owned())
}

#[tokio::test]
async fn an_edit_of_a_secondary_before_between_or_after_our_writes_is_kept_and_seen() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "0")).await;
    rig.create(Widget::with("a", "0")).await;
    let operator = rig.run(passes.controller(stamp_source).watch(Watch::<ConfigMap>::new().writable())).await;
    assert_eq!(passes.all(&operator).await, ["0"]);

    let moments = ["first", "second"].into_iter().flat_map(|write| MOMENTS.map(|hold| (write, hold)));
    for (round, (write, hold)) in moments.enumerate() {
        let (old, new) = (round.to_string(), (round + 1).to_string());
        let held = hold(&rig.proxy, writes_to("configmaps").body_contains(write));
        let held = rig.run_into(held, rig.patch::<Widget>("a", spec(&new))).await;
        rig.patch::<ConfigMap>("source", data(&new)).await;
        held.release();
        assert_eq!(passes.all(&operator).await, [old, new]);
    }
}

#[tokio::test]
async fn a_replace_never_overwrites_a_change_that_it_has_not_seen() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("source", "one")).await;
    let controller = passes.controller(async |_: &Widget, cx: &Context<Widget>| {
        let mut source = cx.require::<ConfigMap>("source").await?;
        source.labels_mut().insert("ours".into(), "yes".into());
        Ok(value_of(&cx.replace(&source).await?.read()?).to_owned())
    });
    let operator = rig.run(controller.watch(Watch::<ConfigMap>::new().writable())).await;

    let held = rig.run_into(rig.proxy.hold_request(writes_to("configmaps")), rig.create(Widget::with("a", ""))).await;
    rig.patch::<ConfigMap>("source", data("two")).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["!Conflict", "two"]);
}

#[tokio::test]
async fn an_answer_that_comes_after_newer_events_does_not_take_the_cache_back() {
    let (rig, writer, reader) = (Rig::new().await, Passes::default(), Passes::default());
    let create = writer.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.create(config_map("source", "one")).await?;
        read_source(widget, cx).await
    });
    let operator = rig.spawn(
        Operator::new("test")
            .controller(create.watch(Watch::<ConfigMap>::new().writable()))
            .controller(Controller::new("reader", reader.of(read_source)).reads::<ConfigMap>()),
    );
    operator.settled().await;

    let held = rig.run_into(rig.proxy.hold_response(writes_to("configmaps")), rig.create(Widget::with("a", ""))).await;
    while reader.next().await != "one" {}
    rig.delete::<ConfigMap>("source").await;
    assert_eq!(reader.next().await, "absent");
    held.release();
    assert_eq!(writer.next().await, "absent");
}

#[tokio::test]
async fn two_controllers_share_one_status_and_come_to_rest() {
    let rig = Rig::new().await;
    let mark = |name: &'static str| {
        Controller::new(name, async move |widget: &Widget, cx: &Context<Widget>| {
            cx.condition(name, true, "Seen", &widget.spec.value);
            Ok(Done::new())
        })
    };
    let operator = rig.spawn(Operator::new("test").controller(mark("left")).controller(mark("right")));
    operator.settled().await;

    let held = rig.run_into(rig.proxy.hold_request(status_writes()), rig.create(Widget::with("a", "one"))).await;
    rig.until("a", |widget: &Widget| widget.status.is_some()).await;
    held.release();
    operator.settled().await;
    let conditions = rig.get::<Widget>("a").await.unwrap().status.unwrap().conditions;
    let mut types: Vec<_> = conditions.into_iter().map(|condition| condition.type_).collect();
    types.sort();
    assert_eq!(types, ["Ready", "left", "right"]);
    assert_eq!(rig.take_writes().len(), 3, "one each, and one that met a conflict");
}

#[tokio::test]
async fn a_primary_that_leaves_the_selector_while_in_line_runs_when_it_is_back() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let operator =
        rig.spawn(Operator::new("test").selector("tier!=other").controller(passes.controller(echo).workers(1)));
    operator.settled().await;

    let held = rig.run_into(rig.proxy.hold_response(status_writes()), rig.create(Widget::with("busy", "busy"))).await;
    rig.create(Widget::with("a", "in line")).await;
    rig.patch::<Widget>("a", label("tier", "other")).await;
    let left = |event: &Value| event["type"] != "ADDED" && event["object"]["metadata"]["name"] == "a";
    rig.until_taken_in("widgets", left).await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["busy"]);

    rig.patch::<Widget>("a", label("tier", "ours")).await;
    assert_eq!(passes.all(&operator).await, ["in line"]);
}

#[tokio::test]
async fn a_primary_that_goes_while_in_line_or_panics_does_not_wedge_its_name() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        assert_ne!(widget.spec.value, "panic", "a reconciler with a bug");
        echo(widget, cx).await
    });
    let operator = rig.run(controller.workers(1)).await;

    let held = rig.run_into(rig.proxy.hold_response(status_writes()), rig.create(Widget::with("busy", "busy"))).await;
    rig.create(Widget::with("a", "in line")).await;
    rig.delete::<Widget>("a").await;
    rig.until_taken_in("widgets", |event| event["type"] == "DELETED").await;
    held.release();
    assert_eq!(passes.all(&operator).await, ["busy"]);

    rig.create(Widget::with("a", "panic")).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Panicked")).await;
    assert_eq!(passes.all(&operator).await, NONE);
    rig.patch::<Widget>("a", spec("back")).await;
    assert_eq!(passes.all(&operator).await, ["back"]);
}
