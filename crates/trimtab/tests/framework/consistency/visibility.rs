//! A write that has returned is seen by every read in the process, with no help from the watch.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;
use trimtab::{Context, Controller, Done, Filter, Operator, Patch, Result, Watch};
use trimtab_cluster::{Match, Verb};

use super::kit::{BY_STATE, DISGUISE, Gadget, GadgetStatus, NONE, Passes, data, spec, writes_to};
use crate::support::{Notes, Rig, Widget, config_map, value_of};

/// Each form of write, and the state in which it leaves the Gadget.
const FORMS: [(&str, &str); 12] = [
    ("create", "create/"),
    ("merge", "merge/"),
    ("json", "json/"),
    ("fields", "fields/"),
    ("replace", "replace/"),
    ("merge status", "replace/merge"),
    ("json status", "replace/json"),
    ("fields status", "replace/fields"),
    ("replace status", "replace/replace"),
    ("delete", "absent"),
    ("apply", "apply/"),
    ("remove", "absent"),
];

async fn write(form: &str, cx: &Context<Widget>) -> Result<()> {
    let mut gadget = cx.get::<Gadget>("g").await?.unwrap_or_else(|| Gadget::with("g", form));
    let operation = |path| json!([{"op": "replace", "path": path, "value": "json"}]);
    let status = |seen| json!({"status": {"seen": seen}});
    match form {
        "create" => drop(cx.create(gadget).await?),
        "merge" => drop(cx.patch(&gadget, Patch::merge(spec(form))).await?),
        "json" => drop(cx.patch(&gadget, Patch::json(operation("/spec/value"))).await?),
        "fields" => drop(cx.patch(&gadget, Patch::apply(spec(form))).await?),
        "replace" => {
            gadget.spec.value = form.into();
            cx.replace(&gadget).await?;
        }
        "merge status" => drop(cx.patch(&gadget, Patch::merge(status("merge")).status()).await?),
        "json status" => drop(cx.patch(&gadget, Patch::json(operation("/status/seen")).status()).await?),
        "fields status" => drop(cx.patch(&gadget, Patch::apply(status("fields")).status()).await?),
        "replace status" => {
            gadget.status = Some(GadgetStatus { seen: Some("replace".into()), ..Default::default() });
            cx.replace_status(&gadget).await?;
        }
        "delete" => cx.delete(&gadget).await?,
        "apply" => drop(cx.apply(Gadget::with("g", form)).await?),
        "remove" => drop(cx.remove::<Gadget>("g").await?),
        _ => {}
    }
    Ok(())
}

/// The Gadget's state by name, by list and by index. A stale index entry would show as one too many.
async fn read_three_ways<K>(cx: &Context<K>) -> Result<String> {
    let states = |gadgets: Vec<Gadget>| gadgets.iter().map(Gadget::state).reduce(|a, b| a + &b);
    let mut indexed = Vec::new();
    for (_, state) in FORMS {
        indexed.extend(cx.list(BY_STATE.is(state)).await?);
    }
    let found = [Vec::from_iter(cx.get("g").await?), cx.list(Filter::new()).await?, indexed];
    Ok(found.map(|gadgets| states(gadgets).unwrap_or("absent".into())).join(" "))
}

async fn every_form_is_seen_at_once(rig: &Rig) {
    let (writer, reader) = (Passes::default(), Passes::default());
    let writes = writer.controller(async |widget: &Widget, cx: &Context<Widget>| {
        write(&widget.spec.value, cx).await?;
        read_three_ways(cx).await
    });
    let reads = reader.of(async |_: &Secret, cx: &Context<Secret>| read_three_ways(cx).await);
    rig.create(Widget::with("writer", "nothing")).await;
    let metadata = ObjectMeta { name: Some("reader".into()), ..Default::default() };
    rig.create(Secret { metadata, ..Default::default() }).await;
    let operator = rig.spawn(
        Operator::new("test")
            .controller(writes.watch(Watch::new().index(BY_STATE).owned()))
            .controller(Controller::new("reader", reads).watch(Watch::new().index(BY_STATE))),
    );
    for passes in [&writer, &reader] {
        assert_eq!(passes.all(&operator).await, ["absent absent absent"]);
    }

    let pause = rig.pause("gadgets");
    for (form, state) in FORMS {
        rig.patch::<Widget>("writer", spec(form)).await;
        let everywhere = [state; 3].join(" ");
        assert_eq!(writer.next().await, everywhere, "the writer, after {form}");
        assert_eq!(reader.next().await, everywhere, "another controller, after {form}");
        assert_eq!(rig.get("g").await.as_ref().map_or("absent".into(), Gadget::state), state);
    }
    assert_eq!(rig.proxy.count(writes_to("gadgets")), FORMS.len());
    assert_eq!(rig.proxy.count(Match::verb(Verb::Get).resource("gadgets")), 0, "reads come from the cache");

    drop(pause);
    for passes in [&writer, &reader] {
        assert_eq!(passes.all(&operator).await, NONE, "the late events take nobody back in time");
    }
}

#[tokio::test]
async fn every_form_of_write_is_seen_at_once_by_every_read_in_every_controller() {
    every_form_is_seen_at_once(&Rig::with_gadgets().await).await;
}

#[tokio::test]
async fn every_form_of_write_is_seen_at_once_where_versions_are_not_numbers() {
    let rig = Rig::with_gadgets().await;
    let _disguise = rig.disguise_versions();
    every_form_is_seen_at_once(&rig).await;
    assert_ne!(rig.proxy.count(writes_to("gadgets").body_contains(DISGUISE)), 0);
}

#[tokio::test]
async fn counting_children_behind_a_lagging_watch_makes_no_duplicates() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let (wanted, present) = (widget.spec.value.parse()?, cx.list(Filter::<ConfigMap>::children()).await?);
        for _ in present.len()..wanted {
            let metadata = ObjectMeta { generate_name: Some("replica-".into()), ..Default::default() };
            cx.create(ConfigMap { metadata, ..Default::default() }).await?;
        }
        for surplus in present.iter().skip(wanted) {
            cx.delete(surplus).await?;
        }
        Ok(format!("{} to {wanted}", present.len()))
    });
    let operator = rig.run(controller.owns::<ConfigMap>()).await;

    let pause = rig.pause("configmaps");
    rig.create(Widget::with("a", "3")).await;
    assert_eq!(passes.next().await, "0 to 3");
    for (wanted, counted) in [("4", "3 to 4"), ("1", "4 to 1"), ("2", "1 to 2")] {
        rig.patch::<Widget>("a", spec(wanted)).await;
        assert_eq!(passes.next().await, counted);
    }
    drop(pause);
    assert_eq!(passes.all(&operator).await, NONE);
    assert_eq!(rig.api::<ConfigMap>().list(&Default::default()).await.unwrap().items.len(), 2);
}

#[tokio::test]
async fn hundreds_of_primaries_that_write_and_read_back_at_once_never_read_the_past() {
    const PRIMARIES: usize = 250;
    let (rig, passes) = (Rig::new().await, Passes::default());
    let create = async |n| drop(rig.create(Widget::with(&format!("w{n}"), "")).await);
    stream::iter(0..PRIMARIES).for_each_concurrent(16, create).await;

    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        cx.create(config_map(&widget.name_any(), "created")).await?;
        let created = cx.require::<ConfigMap>(widget.name_any()).await?;
        cx.patch(&created, Patch::merge(data("patched"))).await?;
        let patched = cx.require::<ConfigMap>(widget.name_any()).await?;
        Ok(format!("{} {}", value_of(&created), value_of(&patched)))
    });
    let operator = rig.run(controller.watch(Watch::<ConfigMap>::new().writable()).keeps_ready(false)).await;
    assert_eq!(passes.all(&operator).await, ["created patched"; PRIMARIES]);
}

#[tokio::test]
async fn a_counter_in_the_status_never_misses_a_step() {
    let (rig, counts) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "")).await;
    let notes = counts.clone();
    let count = async move |widget: &Widget, cx: &Context<Widget>| {
        let count = widget.status.as_ref().and_then(|status| status.count).unwrap_or(0) + 1;
        notes.push(count.to_string());
        cx.status(|status| status.count = Some(count));
        Ok(if count < 20 { Done::again() } else { Done::new() })
    };

    let pause = rig.pause("widgets");
    let operator = rig.spawn(Operator::new("test").controller(Controller::new("counter", count)));
    rig.until("a", |widget: &Widget| widget.status.as_ref().is_some_and(|status| status.count >= Some(10))).await;
    drop(pause);
    operator.settled().await;
    assert_eq!(counts.take(), (1..=20).map(|count| count.to_string()).collect::<Vec<_>>());
}
