//! A controller that makes whatever its Widget lists, and a user who meddles with the result.

use std::{collections::BTreeMap, ops::Deref};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    core::{GroupVersion, discovery::Scope},
};
use serde_json::{Value, from_value, json, to_value};
use trimtab::{Context, Controller, Desired, Done, Result, Watch};
use trimtab_cluster::Match;

use super::objects::{install_gizmos, named};
use crate::support::{Rig, Running, Widget, eventually};

pub(super) const NONE: [&str; 0] = [];

/// Applies each of the items, which are JSON, with the options that the value names.
pub(super) async fn make_items(widget: &Widget, cx: &Context<Widget>) -> Result<Done> {
    for item in &widget.spec.items {
        let desired = Desired::new(serde_json::from_str::<DynamicObject>(item)?);
        let desired = widget.spec.value.split_whitespace().fold(desired, |desired, option| match option {
            "adopt" => desired.adopt(),
            "replace" => desired.replace_if_immutable(),
            other => other.strip_prefix("from:").into_iter().fold(desired, Desired::take_over),
        });
        if widget.spec.value.contains("once") {
            cx.create_once(desired).await?
        } else {
            cx.apply(desired).await?
        };
    }
    Ok(Done::new())
}

fn resource_of(object: &Value) -> (ApiResource, Scope) {
    let [api_version, kind] = ["apiVersion", "kind"].map(|member| object[member].as_str().unwrap());
    let resource = ApiResource::from_gvk(&api_version.parse::<GroupVersion>().unwrap().with_kind(kind));
    (
        resource,
        if kind.starts_with("Cluster") || kind.ends_with("WebhookConfiguration") {
            Scope::Cluster
        } else {
            Scope::Namespaced
        },
    )
}

/// The declaration that owns the kind of `sample`.
pub(super) fn owned(sample: &Value) -> Watch<DynamicObject> {
    let (resource, scope) = resource_of(sample);
    Watch::untyped(resource, scope).owned()
}

/// [`make_items`] for the kinds of `samples`.
pub(super) fn maker<'a>(samples: impl IntoIterator<Item = &'a Value>) -> Controller<Widget> {
    let kinds: BTreeMap<_, _> =
        samples.into_iter().map(|it| (format!("{}{}", it["apiVersion"], it["kind"]), it)).collect();
    kinds.into_values().map(owned).fold(Controller::new("maker", make_items), Controller::watch)
}

pub(super) struct Home(Rig);

impl Deref for Home {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl Home {
    pub(super) async fn new() -> Self {
        let rig = Rig::new().await;
        install_gizmos(&rig.client).await;
        Self(rig)
    }

    /// Creates the Widget, or gives it these options and children.
    pub(super) async fn ask(&self, widget: &str, options: &str, children: &[&Value]) {
        let items: Vec<_> = children.iter().map(ToString::to_string).collect();
        let spec = json!({"value": options, "items": items});
        let object = json!({"apiVersion": "test.trimtab.rs/v1", "kind": "Widget", "spec": spec});
        let patch = Patch::Apply(named(widget, object));
        self.api::<Widget>().patch(widget, &PatchParams::apply("user").force(), &patch).await.unwrap();
    }

    /// Makes the Widget run a pass.
    pub(super) async fn poke(&self, widget: &str) {
        self.patch::<Widget>(widget, json!({"metadata": {"labels": {"poke": fastrand::u64(..).to_string()}}})).await;
    }

    /// Waits until the Widget's `Ready` has this reason. Returns the message, with `ns` for the namespace.
    pub(super) async fn until_reason(&self, widget: &str, reason: &str) -> String {
        let widget = self.until(widget, |widget: &Widget| widget.reason() == Some(reason)).await;
        widget.ready().unwrap().message.replace(&self.namespace, "ns")
    }

    /// The operator's writes to anything but Widgets since the last call, once it has settled.
    pub(super) async fn writes(&self, operator: &Running) -> Vec<String> {
        operator.settled().await;
        self.take_writes().into_iter().filter(|write| !write.contains(" widgets/")).collect()
    }

    /// Asserts that no write comes of another pass of each Widget, nor of a restart with `controller`.
    pub(super) async fn assert_quiet(&self, operator: Running, controller: Controller<Widget>) -> Running {
        self.writes(&operator).await;
        for widget in self.api::<Widget>().list(&ListParams::default()).await.unwrap() {
            self.poke(&widget.name_any()).await;
        }
        assert_eq!(self.writes(&operator).await, NONE, "on another pass");
        operator.stop().await;
        let operator = self.run(controller).await;
        assert_eq!(self.writes(&operator).await, NONE, "after a restart");
        assert_eq!(self.proxy.count(Match::any().query_contains("dryRun")), 0);
        operator
    }

    /// The object of the kind and in the namespace of `sample`.
    pub(super) fn at(&self, sample: &Value, name: &str) -> Place {
        let namespace = sample["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        let api = match resource_of(sample) {
            (resource, Scope::Cluster) => Api::all_with(self.client.clone(), &resource),
            (resource, Scope::Namespaced) => Api::namespaced_with(self.client.clone(), namespace, &resource),
        };
        Place { api, name: name.into() }
    }

    pub(super) async fn maps(&self) -> Vec<String> {
        self.api::<ConfigMap>().list(&ListParams::default()).await.unwrap().iter().map(ResourceExt::name_any).collect()
    }
}

/// Where an object is or will be. Its writes are those of the field manager `rival`.
pub(super) struct Place {
    pub(super) api: Api<DynamicObject>,
    pub(super) name: String,
}

impl Place {
    pub(super) async fn get(&self) -> Value {
        to_value(self.api.get_opt(&self.name).await.unwrap()).unwrap()
    }

    pub(super) async fn uid(&self) -> String {
        self.api.get(&self.name).await.unwrap().uid().unwrap()
    }

    pub(super) async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let object = self.get().await;
            if holds(&object) { Ok(object) } else { Err(object) }
        })
        .await
    }

    pub(super) async fn create(&self, object: &Value) -> Value {
        to_value(self.api.create(&Self::posted(), &self.typed(object)).await.unwrap()).unwrap()
    }

    pub(super) async fn replace(&self, object: &Value) {
        self.api.replace(&self.name, &Self::posted(), &self.typed(object)).await.unwrap();
    }

    pub(super) async fn merge(&self, patch: Value) {
        self.api.patch(&self.name, &PatchParams::apply("rival"), &Patch::Merge(patch)).await.unwrap();
    }

    pub(super) async fn apply_as(&self, manager: &str, object: Value) {
        let patch = Patch::Apply(named(&self.name, object));
        self.api.patch(&self.name, &PatchParams::apply(manager).force(), &patch).await.unwrap();
    }

    pub(super) async fn set_status(&self, status: Value) {
        let patch = Patch::Merge(json!({ "status": status }));
        self.api.patch_status(&self.name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub(super) async fn delete(&self) {
        self.api.delete(&self.name, &DeleteParams::background()).await.unwrap();
    }

    /// Puts a finalizer on the object, or takes it off.
    pub(super) async fn hold(&self, held: bool) {
        self.merge(json!({"metadata": {"finalizers": held.then_some(["test.rs/held"])}})).await;
    }

    fn typed(&self, object: &Value) -> DynamicObject {
        from_value(named(&self.name, object.clone())).unwrap()
    }

    fn posted() -> PostParams {
        PostParams { field_manager: Some("rival".into()), ..PostParams::default() }
    }
}
