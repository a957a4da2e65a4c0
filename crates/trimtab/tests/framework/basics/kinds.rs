//! Custom and built-in kinds, namespaced or not, typed or untyped, and several controllers at once.

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Service, ServiceStatus},
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
    discovery::Scope,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};
use trimtab::{Context, Controller, Done, Error, Index, Name, Operator, Reconciler, Result, Watch};
use trimtab_cluster::{Match, Verb, install_crd};

use crate::support::{Rig, Widget, config_map, value_of};

/// Gives one ClusterRole a ConfigMap in one namespace.
struct Annex {
    role: String,
    namespace: String,
}

impl Reconciler<ClusterRole> for Annex {
    async fn reconcile(&self, role: &ClusterRole, cx: &Context<ClusterRole>) -> Result<Done> {
        if role.name_any() == self.role {
            let mut child = config_map("annex", "made");
            child.metadata.namespace = Some(self.namespace.clone());
            cx.apply(child).await?;
        }
        Ok(Done::new())
    }
}

#[tokio::test]
async fn a_cluster_scoped_built_in_kind_can_be_a_primary_and_its_status_is_left_alone() {
    let rig = Rig::new().await;
    let role: ClusterRole = from_value(json!({"metadata": {"name": rig.namespace}})).unwrap();
    let role = Api::all(rig.client.clone()).create(&PostParams::default(), &role).await.unwrap();
    let annex = Annex { role: role.name_any(), namespace: rig.namespace.clone() };
    let _operator = rig.run(Controller::new("annex", annex).owns::<ConfigMap>()).await;

    assert_eq!(rig.take_writes(), ["Apply configmaps/annex"]);
    assert_eq!(rig.get::<ConfigMap>("annex").await.unwrap().owner_references()[0].uid, role.uid().unwrap());
}

#[tokio::test]
async fn a_built_in_primary_can_be_given_a_condition() {
    let rig = Rig::new().await;
    rig.create::<Service>(from_value(json!({"metadata": {"name": "a"}, "spec": {"ports": [{"port": 80}]}})).unwrap())
        .await;
    let mark = async |_: &Service, cx: &Context<Service>| {
        cx.status_as(|status: &mut ServiceStatus| assert!(status.load_balancer.is_some()));
        cx.condition("Checked", true, "Fine", "all is well");
        Ok(Done::new())
    };
    let _operator = rig.run(Controller::new("checks", mark)).await;

    let conditions = rig.get::<Service>("a").await.unwrap().status.unwrap().conditions.unwrap();
    assert_eq!(conditions.iter().map(|condition| &condition.type_).collect::<Vec<_>>(), ["Checked"]);
}

#[tokio::test]
async fn untyped_objects_work_as_primaries_as_children_and_in_reads() {
    let rig = Rig::new().await;
    let reconcile = async |widget: &DynamicObject, cx: &Context<DynamicObject>| {
        let maps = ApiResource::erase::<ConfigMap>(&());
        let source: DynamicObject = cx.require(Name::new("source").kind(&maps)).await?;
        let text = format!("{}{}", widget.data["spec"]["value"], source.data["data"]["value"]);
        let child = cx.apply(DynamicObject::new("copy", &maps).data(json!({"data": {"value": text}}))).await?;
        let kind = child.select(|child| Some(child.types.as_ref()?.kind.clone()));
        cx.status_as(|status: &mut Value| status["seen"] = kind.into());
        Ok(Done::new())
    };
    rig.create(Widget::with("a", "x")).await;
    rig.create(config_map("source", "y")).await;
    let widgets = Watch::untyped(Widget::api_resource(), Scope::Namespaced);
    let maps = Watch::untyped(ApiResource::erase::<ConfigMap>(&()), Scope::Namespaced).owned();
    let _operator = rig.run(Controller::on(widgets, "untyped", reconcile).crd(Widget::crd()).watch(maps)).await;

    assert_eq!(value_of(&rig.get("copy").await.unwrap()), r#""x""y""#);
    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!((widget.reason(), widget.seen()), (Some("Reconciled"), Some("ConfigMap")));
}

#[tokio::test]
async fn controllers_share_their_watches_and_only_the_first_keeps_ready() {
    const BY_VALUE: Index<ConfigMap> = Index::new("value", |map| vec![value_of(map).into()]);
    let rig = Rig::new().await;
    let first = async |_: &Widget, cx: &Context<Widget>| {
        let count = cx.list(BY_VALUE.is("red")).await?.len();
        cx.status(|status| status.count = Some(count as i64));
        Ok(Done::new())
    };
    let second = async |_: &Widget, cx: &Context<Widget>| {
        cx.condition("Second", false, "Stuck", "");
        Err::<Done, _>(Error::terminal("this is not what Ready says"))
    };
    for (name, value) in [("a", "red"), ("b", "blue"), ("c", "red")] {
        rig.create(config_map(name, value)).await;
    }
    rig.create(Widget::with("a", "")).await;
    let operator = Operator::new("two")
        .controller(Controller::new("first", first).watch(Watch::new().index(BY_VALUE)))
        .controller(Controller::new("second", second).reads::<ConfigMap>());
    rig.spawn(operator).settled().await;

    let widget: Widget = rig.get("a").await.unwrap();
    assert_eq!(widget.reason(), Some("Reconciled"));
    assert_eq!(widget.status.map(|status| (status.count, status.conditions.len())), Some((Some(2), 2)));
    for resource in ["widgets", "configmaps"] {
        assert_eq!(rig.proxy.count(Match::verb(Verb::Watch).resource(resource).query_contains("sendInitialEvents")), 1);
    }
}

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "test.trimtab.rs", version = "v1", kind = "Strict", namespaced, status = "StrictStatus")]
struct StrictSpec {}

/// It has no `observedGeneration`, and a field without which the server takes no status.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct StrictStatus {
    replicas: u32,
    conditions: Vec<Condition>,
}

#[tokio::test]
async fn the_status_follows_the_schema_that_the_kind_has() {
    let rig = Rig::new().await;
    install_crd(&rig.client, &Strict::crd()).await.unwrap();
    rig.create(Strict::new("a", StrictSpec {})).await;
    let controller = || Controller::new("strict", async |_: &Strict, _: &Context<Strict>| Err(Error::wait("not yet")));
    rig.run(controller()).await.stop().await;
    let status = rig.get::<Strict>("a").await.unwrap().status.unwrap();
    assert_eq!((status.replicas, &*status.conditions[0].message), (0, "not yet"));

    rig.run(controller()).await.stop().await;
    assert_eq!(rig.take_writes(), ["Patch stricts/a/status"], "a field that the server drops would be sent again");
}
