//! Keeping less than every whole object, and sharing what is kept.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Context, Controller, Done, Filter, Index, Operator, Patch, Watch};
use trimtab_cluster::{Match, Verb};

use super::{NONE, copy, labelled, operator};
use crate::support::{Notes, Rig, Running, Widget, config_map, eventually, value_of};

/// Reads the ConfigMap that each Widget names, and notes the start of its value.
fn reader(name: &str, maps: Watch<ConfigMap>, passes: &Notes) -> Controller<Widget> {
    let passes = passes.clone();
    let read = async move |widget: &Widget, cx: &Context<Widget>| {
        let map = cx.get::<ConfigMap>(&widget.spec.value).await?;
        passes.push(format!("{:.3}", map.as_ref().map_or("-", value_of)));
        Ok(Done::new())
    };
    Controller::new(name, read).watch(maps).generation_only()
}

/// Text that cannot be compressed much.
fn noise(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| rng.alphanumeric()).collect()
}

fn fetches(rig: &Rig) -> usize {
    rig.proxy.count(Match::verb(Verb::Get).resource("configmaps"))
}

#[tokio::test]
async fn a_metadata_watch_fetches_only_what_is_read_and_only_when_it_has_changed() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    tokio::join!(rig.create(config_map("small", "one")), rig.create(config_map("large", &noise(200_000))));
    rig.create(Widget::with("a", "small")).await;
    let operator = rig.run(reader("reader", Watch::new().metadata_only(), &passes)).await;
    rig.create(Widget::with("b", "small")).await;
    assert_eq!(operator.noted(&passes).await, ["one", "one"]);
    assert_eq!(fetches(&rig), 1);
    assert!(operator.series("trimtab_cache_bytes", "ConfigMap")[0] < 10_000.0);

    rig.patch::<ConfigMap>("large", json!({"data": {"more": ""}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    rig.patch::<ConfigMap>("small", json!({"data": {"value": "two"}})).await;
    assert_eq!(operator.noted(&passes).await, ["two", "two"]);
    rig.delete::<ConfigMap>("small").await;
    assert_eq!(operator.noted(&passes).await, ["-", "-"]);
}

#[tokio::test]
async fn a_memory_limit_far_too_small_still_converges_without_wasted_passes_or_writes() {
    for whole_cluster in [false, true] {
        let (rig, passes) = (Rig::new().await, Notes::default());
        let maps = || Watch::<ConfigMap>::new().owned().memory_limit(30_000);
        let start = || {
            let operator = operator(Controller::new("mirror", copy(&passes)).watch(maps()));
            let operator = operator.selector(format!("test={}", rig.namespace));
            if whole_cluster { Running::new(operator, rig.proxy.client().unwrap()) } else { rig.spawn(operator) }
        };
        let (names, first, second) = (["a", "b", "c", "d", "e", "f"], noise(20_000), noise(20_001));
        let operator = start();
        for name in names {
            rig.create(labelled(Widget::with(name, &first), "test", &rig.namespace)).await;
        }
        assert_eq!(operator.noted(&passes).await.len(), names.len());
        for name in names {
            rig.patch::<Widget>(name, json!({"spec": {"value": second}})).await;
        }
        assert_eq!(operator.noted(&passes).await.len(), names.len());
        assert!(whole_cluster || operator.series("trimtab_cache_bytes", "ConfigMap")[0] < 40_000.0);

        rig.patch::<ConfigMap>("a", json!({"data": {"value": "drift"}})).await;
        rig.delete::<ConfigMap>("b").await;
        operator.settled().await;
        for name in names {
            assert!(value_of(&rig.get(name).await.unwrap()) == second, "{name} is wrong");
        }

        operator.stop().await;
        rig.take_writes();
        let operator = start();
        operator.settled().await;
        assert_eq!(rig.take_writes(), NONE);
        rig.delete::<Widget>("c").await;
        rig.until_gone::<ConfigMap>("c").await;
    }
}

#[tokio::test]
async fn an_index_finds_objects_whose_bodies_are_not_kept() {
    const BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value_of(map).into()]);
    let (rig, passes) = (Rig::new().await, Notes::default());
    let notes = passes.clone();
    let find = async move |_: &Widget, cx: &Context<Widget>| {
        notes.push(cx.list(BY_VALUE.is("x")).await?.iter().map(ConfigMap::name_any).collect::<String>());
        Ok(Done::new())
    };
    tokio::join!(rig.create(config_map("p", "x")), rig.create(config_map("q", "y")), rig.create(Widget::with("a", "")));
    let operator = rig.run(Controller::new("finder", find).watch(Watch::new().metadata_only().index(BY_VALUE))).await;
    assert_eq!(passes.take(), ["p"]);
    rig.patch::<ConfigMap>("q", json!({"data": {"value": "x"}})).await;
    assert_eq!(operator.noted(&passes).await, ["pq"]);
}

#[tokio::test]
async fn what_a_transform_removes_takes_no_memory_and_wakes_nobody() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(config_map("m", "one")).await;
    rig.create(Widget::with("a", "m")).await;
    let slim = |map: &mut ConfigMap| map.data.iter_mut().for_each(|data| data.retain(|key, _| key == "value"));
    let operator = rig.run(reader("reader", Watch::new().transform(slim), &passes)).await;
    assert_eq!(passes.take(), ["one"]);

    rig.patch::<ConfigMap>("m", json!({"data": {"bulk": noise(100_000)}})).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    assert!(operator.series("trimtab_cache_bytes", "ConfigMap")[0] < 10_000.0);
    rig.patch::<ConfigMap>("m", json!({"data": {"value": "two"}})).await;
    assert_eq!(operator.noted(&passes).await, ["two"]);
}

#[tokio::test]
async fn controllers_share_a_watch_unless_they_see_different_things() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let operator = Operator::new("test")
        .controller(reader("one", Watch::new(), &passes))
        .controller(reader("two", Watch::new(), &passes))
        .controller(reader("three", Watch::new().labels("app"), &passes));
    let operator = rig.spawn(operator);
    operator.settled().await;
    assert_eq!(operator.series("trimtab_watch_ready", "ConfigMap"), [1.0, 1.0]);
    assert_eq!(operator.series("trimtab_watch_ready", "Widget"), [1.0]);
}

#[tokio::test]
async fn a_write_through_one_cache_is_read_at_once_from_another() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(labelled(config_map("m", "old"), "app", "web")).await;
    let write = async |_: &Widget, cx: &Context<Widget>| {
        for map in cx.list::<ConfigMap>(Filter::new()).await? {
            cx.patch(&map, Patch::merge(json!({"data": {"value": "new"}}))).await?;
        }
        Ok(Done::new())
    };
    let writer = Controller::new("writer", write).watch(Watch::<ConfigMap>::new().writable());
    let operator = rig.spawn(operator(writer).controller(reader("reader", Watch::new().labels("app"), &passes)));
    operator.settled().await;

    let paused = rig.proxy.pause_watches(Match::any().resource("configmaps"));
    rig.create(Widget::with("a", "m")).await;
    eventually(async || passes.take().contains(&"new".into()).then_some(()).ok_or("not yet")).await;
    drop(paused);
    assert_eq!(operator.noted(&passes).await, NONE, "the late events bring nothing new");
}
