//! Random edits under random faults, after which the cluster must be what the specs ask for.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use trimtab::{Cleanup, Context, Controller, Done, Operator, Result};
use trimtab_cluster::{Fault, Match, Verb};

use super::kit::{FINALIZER, NONE, data, label, watches_of};
use crate::support::{Rig, Typed, Widget, config_map, eventually, value_of};

const SOURCES: usize = 20;
const ITEMS: [&str; 2] = ["x", "y"];

/// The shared ConfigMap that a Widget reads, if it exists.
fn source_of(widget: &Widget) -> String {
    format!("source-{}", widget.spec.value.parse::<usize>().unwrap() % SOURCES)
}

fn content(widget: &Widget, source: Option<&ConfigMap>) -> String {
    format!("{}+{}", widget.spec.value, source.map_or("nothing", value_of))
}

async fn reconcile(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    let content = content(widget, cx.get(source_of(widget)).await?.as_ref());
    for item in &widget.spec.items {
        cx.apply(config_map(&format!("{}-{item}", widget.name_any()), &content)).await?;
    }
    cx.status(|status| status.seen = Some(content));
    Ok(Done::new())
}

async fn clean_up(widget: &Widget, cx: &Context<Widget>) -> Result<Cleanup> {
    cx.remove::<ConfigMap>(format!("{}-x", widget.name_any())).await
}

fn operator() -> Operator {
    let controller = Controller::new("soak", reconcile).owns::<ConfigMap>().finalizer(FINALIZER, clean_up);
    Operator::new("test").controller(controller.backoff(Duration::from_millis(20), Duration::from_millis(500)))
}

fn random_widget(name: &str, rng: &mut Rng) -> Widget {
    let mut widget = Widget::with(name, &rng.usize(..1000).to_string());
    widget.spec.items = ITEMS.into_iter().filter(|_| rng.bool()).map(Into::into).collect();
    widget
}

async fn random_edit(rig: &Rig, name: &str, rng: &mut Rng) {
    let (widgets, maps) = (rig.api::<Widget>(), rig.api::<ConfigMap>());
    let (patch, post, delete) = (Default::default(), Default::default(), Default::default());
    let (widget, text) = (random_widget(name, rng), rng.u32(..).to_string());
    let (child, source) = (format!("{name}-{}", rng.choice(ITEMS).unwrap()), source_of(&widget));
    let outcome = match rng.u8(..13) {
        0..4 => widgets.patch(name, &patch, &Patch::Merge(json!({"spec": widget.spec}))).await.map(drop),
        4 => widgets.delete(name, &delete).await.map(drop),
        5 => async { widgets.delete(name, &delete).await.and(widgets.create(&post, &widget).await) }.await.map(drop),
        6 => widgets.patch_status(name, &patch, &Patch::Merge(json!({"status": {"seen": text}}))).await.map(drop),
        7 => maps.delete(&child, &delete).await.map(drop),
        8 => maps.patch(&child, &patch, &Patch::Merge(data(&text))).await.map(drop),
        9 => maps.patch(&child, &patch, &Patch::Merge(label("foreign", &text))).await.map(drop),
        10 => maps.create(&post, &config_map(&source, &text)).await.map(drop),
        11 => maps.patch(&source, &patch, &Patch::Merge(data(&text))).await.map(drop),
        _ => maps.delete(&source, &delete).await.map(drop),
    };
    match outcome {
        // The edit was aimed at random, so its object may be missing or its name taken.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
        outcome => outcome.unwrap(),
    }
}

/// Starts a fault, and returns what ends it.
fn random_fault(rig: &Rig, rng: &mut Rng) -> Box<dyn Any> {
    let (proxy, resource) = (&rig.proxy, rng.choice(["widgets", "configmaps"]).unwrap());
    let writes = Match::writes().resource(resource);
    match rng.u8(..9) {
        0 => return Box::new(proxy.inject(writes, Fault::status(rng.choice([409, 429, 500, 504]).unwrap()).times(5))),
        1 => return Box::new(proxy.inject(Match::verb(Verb::Get), Fault::reset().times(3))),
        2 => return Box::new(proxy.hold_request(writes)),
        3 => return Box::new(proxy.hold_response(writes)),
        4 => return Box::new(rig.pause(resource)),
        5 => proxy.hold_request(writes).reset(),
        6 => proxy.hold_response(writes).reset(),
        7 => proxy.cut_watches(watches_of(resource)),
        _ => proxy.force_relist(watches_of(resource)),
    }
    Box::new(())
}

async fn list<K: Typed>(rig: &Rig) -> BTreeMap<String, K> {
    let objects = rig.api::<K>().list(&Default::default()).await.unwrap();
    objects.into_iter().map(|object| (object.name_any(), object)).collect()
}

/// Each line that is in only one of what the specs ask for and what the cluster holds.
async fn discrepancies(rig: &Rig) -> Vec<String> {
    let (widgets, maps) = (list::<Widget>(rig).await, list::<ConfigMap>(rig).await);
    let (mut wanted, mut found) = (BTreeSet::new(), BTreeSet::new());
    for (name, widget) in &widgets {
        let (content, uid) = (content(widget, maps.get(&source_of(widget))), widget.uid());
        wanted.extend(widget.spec.items.iter().map(|item| format!("{name}-{item} {content} of {uid:?}")));
        wanted.insert(format!("{name} {:?}", (Some(&content), Some("Reconciled"), [FINALIZER], false)));
        let deleting = widget.metadata.deletion_timestamp.is_some();
        found.insert(format!("{name} {:?}", (widget.seen(), widget.reason(), widget.finalizers(), deleting)));
    }
    for (name, map) in maps.iter().filter(|(name, _)| !name.starts_with("source-")) {
        let owner = map.owner_references().first().map(|owner| &owner.uid);
        found.insert(format!("{name} {} of {owner:?}", value_of(map)));
    }
    let missing = wanted.difference(&found).map(|line| format!("missing: {line}"));
    missing.chain(found.difference(&wanted).map(|line| format!("unwanted: {line}"))).collect()
}

async fn soak(rig: &Rig, primaries: usize, edits: usize) {
    let seed = std::env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let widgets: Vec<_> = (0..primaries).map(|n| random_widget(&format!("w{n}"), &mut rng)).collect();
    stream::iter(widgets).for_each_concurrent(16, async |widget| drop(rig.create(widget).await)).await;
    let mut running = rig.spawn(operator());

    let mut faults = VecDeque::new();
    for edit in 0..edits {
        if rng.u8(..5) == 0 {
            faults.push_front(random_fault(rig, &mut rng));
            faults.truncate(3);
        }
        if edit == edits / 3 {
            drop(running);
            running = rig.spawn(operator());
        }
        // A start runs every primary, which would make up for any change that was lost before it had its turn.
        if edit == edits / 2 {
            faults.clear();
            running.settled().await;
        }
        random_edit(rig, &format!("w{}", rng.usize(..primaries)), &mut rng).await;
    }
    drop(faults);

    eventually(async || {
        running.settled().await;
        let left = discrepancies(rig).await;
        if left.is_empty() { Ok(()) } else { Err((seed, left)) }
    })
    .await;

    running.stop().await;
    rig.take_writes();
    rig.spawn(operator()).settled().await;
    assert_eq!(rig.take_writes(), NONE, "a fresh operator agrees that nothing is left to do");
}

#[tokio::test]
async fn two_hundred_primaries_end_as_their_specs_ask_after_random_edits_and_faults() {
    soak(&Rig::new().await, 200, 600).await;
}

#[tokio::test]
async fn a_few_busy_primaries_end_as_their_specs_ask_where_versions_are_not_numbers() {
    let rig = Rig::new().await;
    let _disguise = rig.disguise_versions();
    soak(&rig, 20, 200).await;
}
