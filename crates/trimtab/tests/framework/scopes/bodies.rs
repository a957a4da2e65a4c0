//! Keeping less than every whole object, and sharing what is kept.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{from_value, json};
use trimtab::{Context, Controller, Done, Error, Filter, Index, Operator, Patch, Watch};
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
async fn a_relist_brings_back_no_body_that_the_limit_has_dropped() {
    let rig = Rig::new().await;
    // With this much metadata, what is left of the object is worth compressing.
    let labels = (0..10).map(|n| (format!("label-{n}"), noise(50)));
    let mut map = config_map("m", &noise(50_000));
    map.labels_mut().extend(labels);
    rig.create(map).await;
    let operator = rig.run(reader("reader", Watch::new().memory_limit(1_000), &Notes::default())).await;

    rig.proxy.force_relist(Match::verb(Verb::Watch).resource("configmaps"));
    rig.create(config_map("later", "")).await;
    operator.settled().await;
    let held = operator.series("trimtab_cache_bytes", "ConfigMap")[0];
    assert!(held < 10_000.0, "{held} bytes are held");
}

#[tokio::test]
async fn children_whose_bodies_are_not_kept_are_selected_from_repaired_and_pruned() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let notes = passes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        for item in &widget.spec.items {
            let child = cx.apply(config_map(item, "ours")).await?;
            notes.push(format!("{item} {:?}", child.select(|map| map.data.as_ref()?.get("theirs").cloned())));
        }
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let operator =
        rig.run(Controller::new("lean", reconcile).watch(Watch::<ConfigMap>::new().metadata_only().owned())).await;
    rig.patch::<Widget>("a", json!({"spec": {"items": ["x", "y"]}})).await;
    assert_eq!(operator.noted(&passes).await, ["x None", "y None"]);

    rig.take_writes();
    rig.patch::<ConfigMap>("x", json!({"data": {"theirs": "1", "value": "drift"}})).await;
    assert_eq!(operator.noted(&passes).await, [r#"x Some("1")"#, "y None"]);
    assert_eq!(rig.take_writes(), ["Apply configmaps/x"]);

    rig.patch::<Widget>("a", json!({"spec": {"items": ["y"]}})).await;
    assert_eq!(operator.noted(&passes).await, ["y None"]);
    assert_eq!(rig.take_writes(), ["Delete configmaps/x", "Patch widgets/a/status"]);
}

#[tokio::test]
async fn a_secret_that_was_fetched_on_demand_is_masked() {
    fn refuse(secret: &Secret) -> trimtab::Result<Done> {
        let password = &secret.data.as_ref().unwrap()["password"].0;
        Err(Error::terminal(format!("cannot log in with {}", String::from_utf8_lossy(password))))
    }
    let rig = Rig::new().await;
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"password": "correct-horse"}});
    tokio::join!(rig.create::<Secret>(from_value(secret).unwrap()), rig.create(Widget::with("a", "")));
    let secrets = || Watch::<Secret>::new().metadata_only();
    let list = async |_: &Widget, cx: &Context<Widget>| refuse(&cx.list(Filter::new()).await?[0]);
    let as_primary = Controller::on(secrets(), "primary", async |secret: &Secret, _: &Context<Secret>| refuse(secret));
    let operator = rig.spawn(operator(Controller::new("lister", list).watch(secrets())).controller(as_primary));
    operator.settled().await;

    let messages: Vec<_> = operator.monitor.unready_primaries().iter().map(|(_, why)| why.to_string()).collect();
    assert_eq!(messages, ["cannot log in with [redacted]"; 2]);
}

#[tokio::test]
async fn an_index_finds_objects_whose_bodies_are_not_kept() {
    const BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value_of(map).into()]);
    let (rig, passes) = (Rig::new().await, Notes::default());
    let notes = passes.clone();
    let find = async move |_: &Widget, cx: &Context<Widget>| {
        // The first list by a label files every object again.
        cx.list(Filter::<ConfigMap>::new().label("any", "thing")).await?;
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
