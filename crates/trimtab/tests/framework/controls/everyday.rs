//! What other frameworks have a feature for, and the wake rule or plain code does here.

use futures::future::join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, PatchParams, PostParams},
    discovery::Scope,
};
use serde_json::{from_value, json};
use trimtab::{Context, Controller, Done, Filter, Operator, Patch, Result, Watch};
use trimtab_cluster::{Match, install_crd};

use super::{FINALIZER, NONE, cleaning, data, heard, metadata, noting, spec};
use crate::support::{Notes, Rig, Widget, config_map, eventually, in_time, value_of};

async fn mirror(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    cx.apply(config_map(&widget.name_any(), &widget.spec.value)).await?;
    Ok(Done::new())
}

#[tokio::test]
async fn a_burst_of_creates_edits_and_deletes_leaves_just_the_survivors_and_no_trace_in_the_metrics() {
    let (rig, name) = (Rig::new().await, |n| format!("burst-{n:02}"));
    let controller = Controller::new("mirror", mirror).owns::<ConfigMap>();
    let operator = rig.run(controller.finalizer(FINALIZER, cleaning(&Notes::default(), ""))).await;
    join_all((0..50).map(async |n| rig.create(Widget::with(&name(n), "one")).await)).await;
    join_all((0..20).map(async |n| rig.patch::<Widget>(&name(n), spec("two")).await)).await;
    join_all((20..50).map(async |n| rig.delete::<Widget>(&name(n)).await)).await;

    let wanted: Vec<_> = (0..20).map(|n| (name(n), "two".to_owned())).collect();
    operator.settled().await;
    eventually(async || {
        let maps = rig.api::<ConfigMap>().list(&ListParams::default()).await.unwrap();
        let maps: Vec<_> = maps.iter().map(|map| (map.name_any(), value_of(map).to_owned())).collect();
        if maps == wanted { Ok(()) } else { Err(maps) }
    })
    .await;
    assert_eq!(rig.api::<Widget>().list(&ListParams::default()).await.unwrap().items.len(), 20);
    assert!(!operator.monitor.metrics().contains("burst-"));
}

#[tokio::test]
async fn a_pass_that_knows_another_will_follow_can_leave_the_status_to_it() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let (passes, user) = (notes.clone(), rig.api::<Widget>());
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(format!("{} outdated={}", widget.spec.value, cx.is_outdated()));
        if widget.spec.value == "one" {
            user.patch("a", &PatchParams::default(), &kube::api::Patch::Merge(spec("two"))).await?;
            while !cx.is_outdated() {
                tokio::task::yield_now().await;
            }
        }
        if !cx.is_outdated() {
            cx.status(|status| status.seen = Some(widget.spec.value.clone()));
        }
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "one")).await;
    let _operator = rig.run(Controller::new("thrifty", reconcile).keeps_ready(false)).await;
    assert_eq!(notes.take(), ["one outdated=false", "two outdated=false"]);
    assert_eq!(rig.take_writes(), ["Patch widgets/a/status"]);
}

#[tokio::test]
async fn the_untyped_child_of_a_cluster_scoped_primary_is_created_updated_and_collected() {
    let rig = Rig::new().await;
    let (name, maps) = (rig.namespace.clone(), || ApiResource::erase::<ConfigMap>(&()));
    let reconcile = async move |role: &ClusterRole, cx: &Context<ClusterRole>| {
        if role.name_any() == name {
            cx.apply(DynamicObject::new("annex", &maps()).within(&name).data(data(&role.labels()["value"]))).await?;
        }
        Ok(Done::new())
    };
    let roles = Api::<ClusterRole>::all(rig.client.clone());
    let role = from_value(json!({"metadata": {"name": rig.namespace, "labels": {"value": "one"}}})).unwrap();
    roles.create(&PostParams::default(), &role).await.unwrap();
    let controller = Controller::new("annex", reconcile).watch(Watch::untyped(maps(), Scope::Namespaced).owned());
    let _operator = rig.spawn(Operator::new("test").controller(controller));
    rig.until("annex", |map| value_of(map) == "one").await;

    let edit = kube::api::Patch::Merge(metadata("labels", json!({"value": "two"})));
    roles.patch(&rig.namespace, &PatchParams::default(), &edit).await.unwrap();
    rig.until("annex", |map| value_of(map) == "two").await;
    roles.delete(&rig.namespace, &DeleteParams::background()).await.unwrap();
    rig.until_gone::<ConfigMap>("annex").await;
}

#[tokio::test]
async fn a_deployment_can_be_given_a_condition_beside_those_of_its_own_controller() {
    let rig = Rig::new().await;
    let (labels, containers) = (json!({"app": "a"}), json!([{"name": "a", "image": "none"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    rig.create::<Deployment>(from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap()).await;
    let mark = async |_: &Deployment, cx: &Context<Deployment>| {
        cx.condition("Checked", true, "Fine", "");
        Ok(Done::new())
    };
    let _operator = rig.run(Controller::new("checks", mark)).await;
    rig.until("a", |deployment: &Deployment| {
        let conditions = deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.filter(|condition| ["Checked", "Available"].contains(&&*condition.type_)).count() == 2
    })
    .await;
}

#[tokio::test]
async fn one_pass_can_edit_the_primary_and_its_status_and_take_the_edits_back() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |widget: &Widget, cx: &Context<Widget>| {
        passes.push(&widget.spec.value);
        let mark = (widget.spec.value == "marked").then(|| "yes".to_owned());
        cx.patch(widget, Patch::apply(json!({"spec": {"items": ["ours"]}}))).await?;
        cx.patch(widget, Patch::apply(json!({"status": {"count": 7}})).status()).await?;
        cx.patch(widget, Patch::merge(metadata("annotations", json!({"mark": mark})))).await?;
        cx.status(|status| status.seen = mark);
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "marked")).await;
    let controller = Controller::new("marks", reconcile).generation_only();
    let operator = rig.run(controller.finalizer(FINALIZER, cleaning(&notes, ""))).await;
    let widget = rig.get::<Widget>("a").await.unwrap();
    assert_eq!((&*widget.spec.value, &*widget.spec.items[0], &*widget.finalizers()[0]), ("marked", "ours", FINALIZER));
    assert_eq!((&*widget.annotations()["mark"], widget.seen()), ("yes", Some("yes")));
    let applies = widget.managed_fields().iter().filter(|entry| entry.operation.as_deref() == Some("Apply"));
    assert_eq!(applies.map(|entry| entry.manager.as_deref()).collect::<Vec<_>>(), [Some("trimtab/marks/patch"); 2]);

    // The status write races an edit of the metadata, and removes a field that another manager wrote last.
    let theirs = kube::api::Patch::Merge(json!({"status": {"seen": "theirs"}}));
    rig.api::<Widget>().patch_status("a", &PatchParams::default(), &theirs).await.unwrap();
    let held = rig.proxy.hold_request(Match::writes().body_contains(r#""seen":null"#));
    rig.patch::<Widget>("a", spec("plain")).await;
    in_time(held.arrived()).await;
    rig.patch::<Widget>("a", metadata("labels", json!({"team": "blue"}))).await;
    held.release();
    assert_eq!(heard(&operator, &notes).await, ["marked", "plain"]);
    let widget = rig.get::<Widget>("a").await.unwrap();
    assert_eq!((widget.annotations().get("mark"), widget.seen(), widget.reason()), (None, None, Some("Reconciled")));
}

#[tokio::test]
async fn the_status_follows_the_objects_whose_annotation_names_the_primary() {
    let rig = Rig::new().await;
    let reconcile = async |_: &Widget, cx: &Context<Widget>| {
        let mapped = cx.list(Filter::<ConfigMap>::mapped()).await?;
        cx.status(|status| status.seen = Some(mapped.iter().map(value_of).collect()));
        Ok(Done::new())
    };
    let targets = |map: &ConfigMap| map.annotations()["for"].split(',').map(str::to_owned).collect::<Vec<_>>();
    let operator = rig.run(Controller::new("mapped", reconcile).watch(Watch::new().maps(targets))).await;
    let seen = async || {
        operator.settled().await;
        let widgets = rig.api::<Widget>().list(&ListParams::default()).await.unwrap();
        widgets.iter().map(|widget| widget.seen().unwrap().to_owned()).collect::<Vec<_>>()
    };
    // The secondary is there before its primaries are.
    let mut shared = config_map("shared", "one");
    shared.annotations_mut().insert("for".into(), "a,b".into());
    rig.create(shared).await;
    operator.settled().await;
    for name in ["a", "b", "c"] {
        rig.create(Widget::with(name, "")).await;
    }
    assert_eq!(seen().await, ["one", "one", ""]);
    rig.patch::<ConfigMap>("shared", data("two")).await;
    assert_eq!(seen().await, ["two", "two", ""]);
    rig.patch::<ConfigMap>("shared", metadata("annotations", json!({"for": "b,c"}))).await;
    assert_eq!(seen().await, ["", "two", "two"]);
    rig.delete::<ConfigMap>("shared").await;
    assert_eq!(seen().await, ["", "", ""]);
}

#[tokio::test]
async fn a_new_primary_finds_and_follows_a_shared_object_that_others_already_read() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let passes = notes.clone();
    let reconcile = async move |_: &Widget, cx: &Context<Widget>| {
        passes.push(value_of(&cx.require("shared").await?));
        Ok(Done::new())
    };
    rig.create(config_map("shared", "one")).await;
    rig.create(Widget::with("a", "")).await;
    let operator = rig.run(Controller::new("readers", reconcile).reads::<ConfigMap>()).await;
    rig.create(Widget::with("b", "")).await;
    assert_eq!(heard(&operator, &notes).await, ["one"; 2]);
    rig.patch::<ConfigMap>("shared", data("two")).await;
    assert_eq!(heard(&operator, &notes).await, ["two"; 2]);
}

#[tokio::test]
async fn a_child_whose_owner_reference_names_an_old_version_is_still_followed() {
    let rig = Rig::new().await;
    let mut crd = Widget::crd();
    (crd.metadata.name, crd.spec.group) = (Some("widgets.moving.trimtab.rs".into()), "moving.trimtab.rs".into());
    crd.spec.versions.push(crd.spec.versions[0].clone());
    crd.spec.versions[1].name = "v2".into();
    let at = |version: &str| ApiResource {
        group: "moving.trimtab.rs".into(),
        version: version.into(),
        api_version: format!("moving.trimtab.rs/{version}"),
        ..Widget::api_resource()
    };
    let mut store_at = async |version: &str| {
        crd.spec.versions.iter_mut().for_each(|served| served.storage = served.name == version);
        install_crd(&rig.client, &crd).await.unwrap();
    };
    let controller = |version| {
        // Only the first release applies the child, so its owner reference stays as that wrote it.
        let reconcile = async move |_: &DynamicObject, cx: &Context<DynamicObject>| {
            if version == "v1" {
                cx.apply(config_map("child", "one")).await?;
            }
            cx.keep::<ConfigMap>("child")?;
            let children = cx.list(Filter::<ConfigMap>::children()).await?;
            cx.status_as(|status: &mut serde_json::Value| status["seen"] = value_of(&children[0]).into());
            Ok(Done::new())
        };
        Controller::on(Watch::untyped(at(version), Scope::Namespaced), "moving", reconcile).owns::<ConfigMap>()
    };
    store_at("v1").await;
    let primaries = Api::<DynamicObject>::namespaced_with(rig.client.clone(), &rig.namespace, &at("v1"));
    primaries.create(&PostParams::default(), &DynamicObject::new("a", &at("v1")).data(spec(""))).await.unwrap();
    rig.run(controller("v1")).await.stop().await;

    store_at("v2").await;
    let operator = rig.run(controller("v2")).await;
    let child = rig.patch::<ConfigMap>("child", data("two")).await;
    operator.settled().await;
    assert_eq!(child.owner_references()[0].api_version, "moving.trimtab.rs/v1");
    assert_eq!(primaries.get("a").await.unwrap().data["status"]["seen"], "two");
}

#[tokio::test]
async fn an_operator_that_is_stopped_before_it_starts_does_nothing() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    rig.create(Widget::with("a", "pass")).await;
    let operator = Operator::new("test").namespace(&rig.namespace).controller(Controller::new("idle", noting(&notes)));
    in_time(operator.run(rig.proxy.client().unwrap(), async {})).await.unwrap();
    assert_eq!(notes.take(), NONE);
}
