//! Optional kinds, and kinds that a pass declares.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind},
    discovery::Scope,
};
use serde_json::{from_value, json};
use trimtab::{Context, Controller, Done, Filter, Name, Watch, workflow::Workflow};
use trimtab_cluster::{Fault, Match, Verb, install_crd};

use super::{NONE, labelled, operator};
use crate::support::{Notes, Rig, Widget, config_map, eventually, value_of};

fn extras(group: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "Extra"))
}

async fn install(rig: &Rig, kind: &ApiResource) {
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Extra", "plural": "extras"});
    let spec = json!({"group": kind.group, "names": names, "scope": "Namespaced", "versions": [version]});
    let crd = json!({"metadata": {"name": format!("extras.{}", kind.group)}, "spec": spec});
    install_crd(&rig.client, &from_value(crd).unwrap()).await.unwrap();
}

#[tokio::test]
async fn an_optional_kind_follows_its_crd_and_wakes_only_those_who_asked() {
    let (rig, passes, kind) = (Rig::new().await, Notes::default(), extras("optional.trimtab.rs"));
    let (notes, extra) = (passes.clone(), DynamicObject::new("extra", &kind));
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        notes.push(widget.name_any());
        match &*widget.name_any() {
            "asks" => {
                let served = cx.is_served::<DynamicObject>().await?;
                let found = cx.get::<DynamicObject>("another").await?.is_some();
                cx.status(|status| status.seen = Some(format!("{served} {found}")));
            }
            "insists" => _ = cx.apply(extra.clone()).await?,
            _ => {}
        }
        Ok(Done::new())
    };
    for name in ["asks", "insists", "ignores"] {
        rig.create(Widget::with(name, "")).await;
    }
    let watch = Watch::untyped(kind.clone(), Scope::Namespaced).optional().owned();
    let operator = rig.run(Controller::new("extras", reconcile).watch(watch)).await;
    assert_eq!(operator.noted(&passes).await, ["asks", "ignores", "insists"]);
    assert_eq!(operator.monitor.readiness(), Ok(()));
    assert_eq!(rig.get::<Widget>("asks").await.unwrap().seen(), Some("false false"));
    assert_eq!(rig.get::<Widget>("insists").await.unwrap().reason(), Some("NotServed"));

    install(&rig, &kind).await;
    rig.until("asks", |widget: &Widget| widget.seen() == Some("true false")).await;
    rig.until("insists", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    assert_eq!(operator.noted(&passes).await, ["asks", "insists"]);

    let crds = Api::<CustomResourceDefinition>::all(rig.client.clone());
    crds.delete("extras.optional.trimtab.rs", &DeleteParams::default()).await.unwrap();
    eventually(async || {
        assert_eq!(operator.monitor.readiness(), Ok(()));
        let (asks, insists) = tokio::join!(rig.get::<Widget>("asks"), rig.get::<Widget>("insists"));
        let (asks, insists) = (asks.unwrap(), insists.unwrap());
        let noticed = asks.seen() == Some("false false") && insists.reason() == Some("NotServed");
        noticed.then_some(()).ok_or((asks.status, insists.status))
    })
    .await;
    assert!(!passes.take().contains(&"ignores".into()));
}

#[tokio::test]
async fn an_absent_optional_kind_is_waited_for_even_with_a_selector() {
    let (rig, kind) = (Rig::new().await, extras("selected.trimtab.rs"));
    let extra = labelled(DynamicObject::new("extra", &kind), "app", "web");
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        match &*widget.name_any() {
            "applies" => _ = cx.apply(extra.clone()).await?,
            _ => _ = cx.remove::<DynamicObject>("old").await?,
        }
        Ok(Done::new())
    };
    tokio::join!(rig.create(Widget::with("applies", "")), rig.create(Widget::with("removes", "")));
    let watch = Watch::untyped(kind, Scope::Namespaced).optional().labels("app=web").owned();
    let _operator = rig.spawn(operator(Controller::new("extras", reconcile).watch(watch)));
    for (name, reason) in [("applies", "NotServed"), ("removes", "Reconciled")] {
        assert_eq!(rig.until(name, |widget: &Widget| widget.reason().is_some()).await.reason(), Some(reason));
    }
}

#[tokio::test]
async fn a_write_at_one_version_does_not_upset_the_readers_of_another_that_is_not_served() {
    let rig = Rig::new().await;
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        cx.apply(config_map("a", "")).await?;
        let old = cx.list(Filter::<DynamicObject>::new()).await?;
        cx.status(|status| status.count = Some(old.len() as i64));
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "")).await;
    let old = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1beta1", "ConfigMap"));
    let controller = Controller::new("versions", reconcile).owns::<ConfigMap>();
    let operator = rig.run(controller.watch(Watch::untyped(old, Scope::Namespaced).optional())).await;
    rig.delete::<ConfigMap>("a").await;
    operator.settled().await;
    assert_eq!(rig.get::<Widget>("a").await.unwrap().status.unwrap().count, Some(0));
    assert_eq!(rig.proxy.count(Match::verb(Verb::Get).resource("configmaps")), 0);
}

/// Declares, on every pass, the core kinds that the Widget's items name, and notes how many objects each has.
fn counter(passes: &Notes) -> Controller<Widget> {
    let passes = passes.clone();
    let count = async move |widget: &Widget, cx: &Context<Widget>| {
        let mut counts = widget.name_any();
        for name in &widget.spec.items {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", name));
            cx.watch(Watch::untyped(kind.clone(), Scope::Namespaced)).await?;
            counts += &format!(" {}", cx.list(Filter::<DynamicObject>::new().kind(&kind)).await?.len());
        }
        passes.push(counts);
        Ok(Done::new())
    };
    Controller::new("counter", count)
}

fn counting(name: &str, kinds: &[&str]) -> Widget {
    let mut widget = Widget::with(name, "");
    widget.spec.items = kinds.iter().map(|kind| kind.to_string()).collect();
    widget
}

#[tokio::test]
async fn a_kind_that_passes_declare_is_watched_once_and_let_go_with_its_last_user() {
    let (rig, passes) = (Rig::new().await, Notes::default());
    rig.create(config_map("earlier", "")).await;
    let operator = rig.run(counter(&passes)).await;
    tokio::join!(rig.create(counting("a", &["ConfigMap", "Secret"])), rig.create(counting("b", &["ConfigMap"])));
    assert_eq!(operator.noted(&passes).await, ["a 1 0", "b 1"]);

    rig.create(config_map("later", "")).await;
    assert_eq!(operator.noted(&passes).await, ["a 2 0", "b 2"]);

    let until_watched = async |kind, watches: usize| {
        let count = || operator.series("trimtab_watch_ready", kind).len();
        eventually(async || (count() == watches).then_some(()).ok_or(kind)).await;
    };
    until_watched("ConfigMap", 1).await;
    rig.patch::<Widget>("a", json!({"spec": {"items": []}})).await;
    until_watched("Secret", 0).await;
    until_watched("ConfigMap", 1).await;
    rig.delete::<Widget>("b").await;
    until_watched("ConfigMap", 0).await;
    passes.take();
    rig.create(config_map("unseen", "")).await;
    assert_eq!(operator.noted(&passes).await, NONE);
}

#[tokio::test]
async fn a_kind_that_a_pass_declares_counts_for_readiness_while_it_is_wanted() {
    let rig = Rig::new().await;
    let operator = rig.run(counter(&Notes::default())).await;
    let _forbidden = rig.proxy.inject(Match::any().resource("secrets"), Fault::status(403));
    rig.create(counting("a", &["Secret"])).await;
    rig.until("a", |widget: &Widget| widget.reason() == Some("NotSynced")).await;
    assert!(operator.monitor.readiness().unwrap_err().starts_with("Secret"));

    rig.create(counting("b", &[])).await;
    rig.until("b", |widget: &Widget| widget.reason() == Some("Reconciled")).await;
    rig.delete::<Widget>("a").await;
    eventually(async || operator.monitor.readiness()).await;
}

#[tokio::test]
async fn a_pass_joins_a_running_watch_and_its_children_of_that_kind_are_pruned() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        if !widget.spec.value.is_empty() {
            cx.watch(Watch::<ConfigMap>::new().owned().maps(|map| map.labels().get("for").map(Name::new))).await?;
            let mapped = cx.list::<ConfigMap>(Filter::mapped()).await?;
            cx.apply(config_map("child", &mapped.len().to_string())).await?;
        }
        Ok(Done::new())
    };
    let idle = async |_: &Widget, _: &Context<Widget>| Ok(Done::new());
    rig.create(labelled(config_map("plugin", ""), "for", "a")).await;
    let holder = Controller::new("holder", idle).reads::<ConfigMap>();
    let operator = rig.spawn(operator(Controller::new("joiner", reconcile)).controller(holder));
    operator.settled().await;

    rig.create(Widget::with("a", "on")).await;
    rig.until("child", |map: &ConfigMap| value_of(map) == "1").await;
    assert_eq!(operator.series("trimtab_watch_ready", "ConfigMap"), [1.0]);
    rig.patch::<Widget>("a", json!({"spec": {"value": ""}})).await;
    rig.until_gone::<ConfigMap>("child").await;
}

#[tokio::test]
async fn an_unwanted_step_takes_its_children_of_a_kind_that_the_pass_declares() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        cx.watch(Watch::<Secret>::new().owned()).await?;
        let mut flow = Workflow::new(cx);
        flow.step("secret")
            .wanted(widget.spec.value == "on")
            .does(async |()| cx.apply(Secret::default()).await.map(drop));
        flow.run().await.result().map(|()| Done::new())
    };
    rig.create(Widget::with("a", "on")).await;
    let operator = rig.run(Controller::new("steps", reconcile)).await;
    assert!(rig.get::<Secret>("a").await.is_some());
    rig.patch::<Widget>("a", json!({"spec": {"value": "off"}})).await;
    operator.settled().await;
    assert!(rig.get::<Secret>("a").await.is_none());
}

#[tokio::test]
async fn a_primary_cannot_put_a_path_in_the_kind_that_it_names() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &Widget, cx: &Context<Widget>| {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", &widget.spec.value, "ConfigMap"));
        cx.watch(Watch::untyped(kind, Scope::Namespaced)).await.map(|_| Done::new())
    };
    rig.create(Widget::with("a", &format!("v1/namespaces/{}/secrets?ignored=", rig.namespace))).await;
    let _operator = rig.spawn(operator(Controller::new("named", reconcile)));
    let widget = rig.until("a", |widget: &Widget| widget.reason().is_some()).await;
    assert!(widget.ready().unwrap().message.contains("cannot be the version"), "{:?}", widget.status);
    assert_eq!(rig.proxy.count(Match::any().resource("secrets")), 0);
}
