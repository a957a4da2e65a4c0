//! An object that does not fit its Rust type troubles only those who need it, and is never taken for absent.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt, ResourceExt, api::DynamicObject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab::{Cleanup, Context, Controller, Filter, Index, Watch};
use trimtab_cluster::install_crd;

use super::kit::{FINALIZER, NONE, Passes, data, describe};
use crate::support::{Rig, Widget, config_map, value_of};

/// The schema takes ports that the Rust type does not.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "consistency.trimtab.rs", version = "v1", kind = "Route", namespaced, status = "RouteStatus")]
struct RouteSpec {
    target: String,
    #[schemars(with = "i64")]
    port: u16,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct RouteStatus {
    #[schemars(with = "i64")]
    bound: u16,
}

struct Routes(kube::Api<DynamicObject>);

impl Routes {
    async fn new(rig: &Rig) -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        INSTALLED.get_or_init(async || install_crd(&rig.client, &Route::crd()).await.unwrap()).await;
        Self(kube::Api::namespaced_with(rig.client.clone(), &rig.namespace, &Route::api_resource()))
    }

    async fn set(&self, name: &str, target: &str, port: i64) {
        let spec = json!({"spec": {"target": target, "port": port}});
        let route = kube::api::Patch::Apply(DynamicObject::new(name, &Route::api_resource()).data(spec));
        self.0.patch(name, &kube::api::PatchParams::apply("test"), &route).await.unwrap();
    }

    async fn set_status(&self, name: &str, status: Value) {
        let patch = kube::api::Patch::Merge(json!({ "status": status }));
        self.0.patch_status(name, &Default::default(), &patch).await.unwrap();
    }

    async fn delete(&self, name: &str) {
        self.0.delete(name, &Default::default()).await.unwrap();
    }

    async fn finalizers(&self, name: &str) -> Option<Vec<String>> {
        Some(self.0.get_opt(name).await.unwrap()?.finalizers().to_vec())
    }
}

fn controller_of_routes(passes: &Passes) -> Controller<Route> {
    Controller::new("routes", passes.of(async |route: &Route, _: &Context<Route>| Ok(route.finalizers().join(" "))))
}

#[tokio::test]
async fn a_primary_gets_its_finalizer_only_once_it_can_be_decoded_and_then_keeps_it_until_its_cleanup() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let routes = Routes::new(&rig).await;
    for name in ["abandoned", "mended"] {
        routes.set(name, "", -1).await;
    }
    let cleanup = async |_: &Route, _: &Context<Route>| Ok(Cleanup::Done);
    let operator = rig.run(controller_of_routes(&passes).finalizer(FINALIZER, cleanup)).await;
    routes.delete("abandoned").await;
    assert_eq!(routes.finalizers("abandoned").await, None);

    routes.set("mended", "", 80).await;
    assert_eq!(passes.all(&operator).await, [FINALIZER]);

    routes.set("mended", "", -1).await;
    routes.delete("mended").await;
    operator.settled().await;
    assert_eq!(routes.finalizers("mended").await.unwrap(), [FINALIZER]);
    routes.set("mended", "", 80).await;
    operator.settled().await;
    assert_eq!(routes.finalizers("mended").await, None);
}

#[tokio::test]
async fn a_primary_narrowed_to_its_generation_runs_once_its_status_is_mended() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    let routes = Routes::new(&rig).await;
    routes.set("a", "", 80).await;
    routes.set_status("a", json!({"bound": -1})).await;
    let operator = rig.run(controller_of_routes(&passes).generation_only()).await;
    assert_eq!(passes.all(&operator).await, NONE);
    routes.set_status("a", json!({"bound": 80})).await;
    assert_eq!(passes.all(&operator).await, [""]);
}

#[tokio::test]
async fn an_object_that_was_never_decoded_fails_only_the_look_ups_that_would_find_it() {
    const BY_TARGET: Index<Route> = Index::new("target", |route| vec![route.spec.target.clone()]);
    let (rig, passes) = (Rig::new().await, Passes::default());
    let routes = Routes::new(&rig).await;
    routes.set("bad", "a", 70_000).await;
    for name in ["a", "b", "c"] {
        rig.create(Widget::with(name, "")).await;
    }
    let controller = passes.controller(async |widget: &Widget, cx: &Context<Widget>| {
        let found = [cx.list(BY_TARGET.is(widget.name_any())).await, cx.list(Filter::mapped()).await];
        let found = found.map(|found| found.map_or_else(|e| e.ready_reason().to_owned(), |all| all.len().to_string()));
        Ok(format!("{} {}", widget.name_any(), found.join(" ")))
    });
    let watch = Watch::new().index(BY_TARGET).maps(|route| [route.spec.target.clone()]);
    let operator = rig.run(controller.watch(watch)).await;
    assert_eq!(passes.sorted(&operator).await, ["a Undecodable Undecodable", "b 0 0", "c 0 0"]);

    routes.set("bad", "b", 70_000).await;
    assert_eq!(passes.sorted(&operator).await, ["a 0 0", "b Undecodable Undecodable"]);
    routes.set("bad", "b", 80).await;
    assert_eq!(passes.all(&operator).await, ["b 1 1"]);
}

#[tokio::test]
async fn an_object_on_which_a_mapper_panics_is_handed_to_nobody_as_theirs() {
    let (rig, passes) = (Rig::new().await, Passes::default());
    rig.create(config_map("pointer", "poison")).await;
    rig.create(Widget::with("a", "")).await;
    let points_at = Watch::new().maps(|map| {
        assert_ne!(value_of(map), "poison", "a mapper with a bug");
        [value_of(map).to_owned()]
    });
    let list = async |_: &Widget, cx: &Context<Widget>| Ok(describe(&cx.list(Filter::mapped()).await?));
    let operator = rig.run(passes.controller(list).watch(points_at)).await;
    assert_eq!(passes.all(&operator).await, ["!Panicked"]);
    rig.patch::<ConfigMap>("pointer", data("b")).await;
    assert_eq!(passes.all(&operator).await, [""]);
}
