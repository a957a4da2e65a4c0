//! Label and field selectors, on primaries and on other kinds.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
    discovery::Scope,
};
use serde_json::{from_value, json};
use trimtab::{Cleanup, Context, Controller, Done, Filter, Operator, Watch};
use trimtab_cluster::install_crd;

use super::{NONE, copy, labelled, mirror, operator};
use crate::support::{Notes, Rig, Widget, config_map, value_of};

fn widget(name: &str, team: &str) -> Widget {
    labelled(Widget::with(name, "1"), "team", team)
}

#[tokio::test]
async fn only_selected_primaries_run() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    tokio::join!(rig.create(widget("a", "red")), rig.create(widget("b", "blue")), rig.create(Widget::with("c", "1")));
    let operator = rig.spawn(operator(mirror(&passes)).selector("team in (red, green)"));
    assert_eq!(operator.noted(&passes).await, ["a=1"]);

    rig.patch::<Widget>("b", json!({"metadata": {"labels": {"team": "green"}}})).await;
    rig.patch::<Widget>("a", json!({"metadata": {"labels": {"team": "blue"}}, "spec": {"value": "2"}})).await;
    assert_eq!(operator.noted(&passes).await, ["b=1"]);
    assert_eq!(value_of(&rig.get("a").await.unwrap()), "1", "one that leaves keeps its children");
}

#[tokio::test]
async fn two_controllers_split_a_kind_and_each_keeps_ready_on_its_own() {
    let (rig, red, blue) = (Rig::new().await, Notes::default(), Notes::default());
    let team = |name: &str, passes| {
        let primaries = Watch::<Widget>::new().labels(format!("team={name}"));
        Controller::on(primaries, name, copy(passes))
            .crd(<Widget as kube::CustomResourceExt>::crd())
            .owns::<ConfigMap>()
    };
    tokio::join!(rig.create(widget("a", "red")), rig.create(widget("b", "blue")));
    let operator = rig.spawn(operator(team("red", &red)).controller(team("blue", &blue)));
    assert_eq!(operator.noted(&red).await, ["a=1"]);
    assert_eq!(operator.noted(&blue).await, ["b=1"]);
    for name in ["a", "b"] {
        assert_eq!(rig.get::<Widget>(name).await.unwrap().reason(), Some("Reconciled"));
    }
}

#[tokio::test]
async fn two_versions_of_a_kind_are_split_by_label() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema});
    let spec = json!({
        "group": "split.trimtab.rs",
        "names": {"kind": "Part", "plural": "parts"},
        "scope": "Namespaced",
        "versions": [version("v1"), version("v2")],
    });
    let crd = json!({"metadata": {"name": "parts.split.trimtab.rs"}, "spec": spec});
    install_crd(&rig.client, &from_value(crd).unwrap()).await.unwrap();

    let mut operator = Operator::new("test");
    for version in ["v1", "v2"] {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("split.trimtab.rs", version, "Part"));
        let part = labelled(DynamicObject::new(&format!("for-{version}"), &kind), "version", version);
        let parts = Api::<DynamicObject>::namespaced_with(rig.client.clone(), &rig.namespace, &kind);
        parts.create(&PostParams::default(), &part).await.unwrap();
        let passes = passes.clone();
        let note = async move |part: &DynamicObject, _: &Context<DynamicObject>| {
            passes.push(format!("{} as {}", part.name_any(), part.types.as_ref().unwrap().api_version));
            Ok(Done::new())
        };
        let primaries = Watch::untyped(kind, Scope::Namespaced).labels(format!("version={version}"));
        operator = operator.controller(Controller::on(primaries, version, note));
    }
    let operator = rig.spawn(operator);
    assert_eq!(operator.noted(&passes).await, ["for-v1 as split.trimtab.rs/v1", "for-v2 as split.trimtab.rs/v2"]);
}

/// An operator for one team, whose cleanup notes `team:name`.
fn cleaner(team: &'static str, cleanups: &Notes) -> Operator {
    let cleanups = cleanups.clone();
    let clean_up = async move |widget: &Widget, _: &Context<Widget>| {
        cleanups.push(format!("{team}:{}", widget.name_any()));
        Ok(Cleanup::Done)
    };
    operator(mirror(&Notes::default()).finalizer("example.com/clean", clean_up)).selector(format!("team={team}"))
}

#[tokio::test]
async fn a_primary_that_leaves_the_selector_is_cleaned_up_once_by_the_last_to_serve_it() {
    let (rig, cleanups) = (Rig::new().await, Notes::default());
    tokio::join!(rig.create(widget("moved", "red")), rig.create(widget("dropped", "red")));
    let red = rig.spawn(cleaner("red", &cleanups));
    red.settled().await;
    assert_eq!(rig.take_writes().len(), 6, "the record costs no write of its own");
    red.stop().await;

    rig.patch::<Widget>("moved", json!({"metadata": {"labels": {"team": "blue"}}})).await;
    rig.patch::<Widget>("dropped", json!({"metadata": {"labels": null}})).await;
    let (red, blue) = (rig.spawn(cleaner("red", &cleanups)), rig.spawn(cleaner("blue", &cleanups)));
    tokio::join!(red.settled(), blue.settled());
    assert_eq!(cleanups.take(), NONE);

    for name in ["moved", "dropped"] {
        rig.delete::<Widget>(name).await;
        rig.until_gone::<Widget>(name).await;
    }
    red.settled().await;
    assert_eq!(blue.noted(&cleanups).await, ["blue:moved", "red:dropped"]);
}

#[tokio::test]
async fn no_filter_hides_that_a_primary_has_joined_the_selector() {
    for narrow in [Controller::generation_only, |all: Controller<Widget>| all.wake_if(|_, _| false)] {
        let (rig, passes) = (Rig::new().await, Notes::default());
        rig.create(widget("a", "blue")).await;
        let operator = rig.spawn(operator(narrow(mirror(&passes))).selector("team=red"));
        assert_eq!(operator.noted(&passes).await, NONE);

        rig.patch::<Widget>("a", json!({"metadata": {"labels": {"team": "red"}}})).await;
        assert_eq!(operator.noted(&passes).await, ["a=1"]);
        rig.patch::<Widget>("a", json!({"metadata": {"labels": {"unrelated": ""}}})).await;
        assert_eq!(operator.noted(&passes).await, NONE);
    }
}

fn secret(name: &str, type_: &str) -> Secret {
    from_value(json!({"metadata": {"name": name}, "type": type_})).unwrap()
}

#[tokio::test]
async fn field_selectors_narrow_primaries_and_other_kinds() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    let (for_primaries, for_lists) = (passes.clone(), passes.clone());
    let note = async move |secret: &Secret, _: &Context<Secret>| {
        for_primaries.push(secret.name_any());
        Ok(Done::new())
    };
    let list = async move |_: &Widget, cx: &Context<Widget>| {
        let names: Vec<_> = cx.list::<Secret>(Filter::new()).await?.iter().map(Secret::name_any).collect();
        for_lists.push(format!("lists {}", names.join(" ")));
        Ok(Done::new())
    };
    tokio::join!(rig.create(secret("x1", "example.com/x")), rig.create(secret("y1", "example.com/y")));
    rig.create(Widget::with("a", "")).await;
    let of_type = |type_| Watch::<Secret>::new().fields(format!("type=example.com/{type_}"));
    let lister = Controller::new("lister", list).watch(of_type("y"));
    let operator = rig.spawn(operator(Controller::on(of_type("x"), "noter", note)).controller(lister));
    assert_eq!(operator.noted(&passes).await, ["lists y1", "x1"]);

    rig.create(secret("z1", "Opaque")).await;
    assert_eq!(operator.noted(&passes).await, NONE);
    assert_eq!(operator.series("trimtab_cache_objects", "Secret"), [1.0, 1.0]);
}

fn selective(passes: &Notes) -> Controller<Widget> {
    let passes = passes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(widget.name_any());
        cx.apply(labelled(config_map(&widget.name_any(), "ours"), "app", &widget.spec.value)).await?;
        Ok(Done::new())
    };
    Controller::new("selective", reconcile).watch(Watch::<ConfigMap>::new().labels("app=web").owned())
}

#[tokio::test]
async fn a_child_that_loses_the_selected_label_is_repaired_and_not_made_anew() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "web")).await;
    let operator = rig.run(selective(&passes)).await;
    let before = rig.get::<ConfigMap>("a").await.unwrap();
    passes.take();

    rig.patch::<ConfigMap>("a", json!({"metadata": {"labels": {"app": null}}})).await;
    assert_eq!(operator.noted(&passes).await, ["a"]);
    let after = rig.get::<ConfigMap>("a").await.unwrap();
    assert_eq!((after.labels(), after.uid()), (before.labels(), before.uid()));
}

#[tokio::test]
async fn a_stranger_outside_the_selector_is_untouched_and_its_going_is_noticed() {
    let rig = Rig::new().await;
    let stranger = rig.create(config_map("a", "theirs")).await;
    rig.create(Widget::with("a", "web")).await;
    let _operator = rig.spawn(operator(selective(&Notes::default())));
    rig.until("a", |widget: &Widget| widget.ready().is_some_and(|ready| ready.status == "False")).await;
    assert_eq!(rig.get::<ConfigMap>("a").await.unwrap().resource_version(), stranger.resource_version());

    rig.delete::<ConfigMap>("a").await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
}

#[tokio::test]
async fn a_child_that_its_watch_would_not_show_is_refused() {
    let rig = Rig::new().await;
    rig.create(Widget::with("a", "other")).await;
    let _operator = rig.run(selective(&Notes::default())).await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().reason(), Some("OutsideSelector"));
    assert!(rig.get::<ConfigMap>("a").await.is_none());
}
