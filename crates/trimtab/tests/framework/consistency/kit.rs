//! What these tests share: a record of passes, a second custom kind, and ways to put events in order.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
    core::crd::merge_crds,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab::{Cleanup, Context, Controller, Done, Index, KubeObject, Reconciler, Result};
use trimtab_cluster::{Held, Match, Paused, Rewriting, Verb, install_crd};

use crate::support::{Rig, Running, Typed, Widget, eventually, in_time, value_of};

pub(super) const NONE: [&str; 0] = [];
pub(super) const FINALIZER: &str = "test.trimtab.rs/cleanup";

/// What each pass had to say, in order. One that ends in an error says `!` and the reason.
#[derive(Clone, Default)]
pub(super) struct Passes(Arc<Mutex<VecDeque<String>>>);

impl Passes {
    /// A controller of Widgets that records here.
    pub(super) fn controller(&self, code: impl Reconciler<Widget, String>) -> Controller<Widget> {
        Controller::new("traced", self.of(code))
    }

    pub(super) fn of<K: KubeObject>(&self, code: impl Reconciler<K, String>) -> impl Reconciler<K> {
        Traced { passes: self.clone(), code }
    }

    /// A finalizer that is done at once, and says `cleanup`.
    pub(super) fn cleanup(&self) -> impl Reconciler<Widget, Cleanup> + use<> {
        let passes = self.clone();
        async move |_: &Widget, _: &Context<Widget>| {
            passes.push("cleanup");
            Ok(Cleanup::Done)
        }
    }

    pub(super) fn push(&self, note: impl Into<String>) {
        self.0.lock().unwrap().push_back(note.into());
    }

    /// The next pass, for when the operator cannot settle.
    pub(super) async fn next(&self) -> String {
        eventually(async || self.0.lock().unwrap().pop_front().ok_or("no pass")).await
    }

    /// Every pass not yet taken, once the operator has settled.
    pub(super) async fn all(&self, operator: &Running) -> Vec<String> {
        operator.settled().await;
        self.0.lock().unwrap().drain(..).collect()
    }

    /// The same for several primaries, which run in no fixed order.
    pub(super) async fn sorted(&self, operator: &Running) -> Vec<String> {
        let mut all = self.all(operator).await;
        all.sort();
        all
    }
}

struct Traced<R> {
    passes: Passes,
    code: R,
}

impl<K: KubeObject, R: Reconciler<K, String>> Reconciler<K> for Traced<R> {
    async fn reconcile(&self, primary: &K, cx: &Context<K>) -> Result<Done> {
        let said = self.code.reconcile(primary, cx).await;
        self.passes.push(said.clone().unwrap_or_else(|error| format!("!{}", error.ready_reason())));
        said.map(|_| Done::new())
    }
}

/// A reconciler that says the spec's value, and copies it into the status.
pub(super) async fn echo(widget: &Widget, cx: &Context<Widget>) -> Result<String> {
    cx.status(|status| status.seen = Some(widget.spec.value.clone()));
    Ok(widget.spec.value.clone())
}

/// A reconciler that says the value of the ConfigMap `source`.
pub(super) async fn read_source(_: &Widget, cx: &Context<Widget>) -> Result<String> {
    Ok(cx.get::<ConfigMap>("source").await?.as_ref().map_or("absent", value_of).to_owned())
}

/// Such as `a=one b=two`.
pub(super) fn describe(maps: &[ConfigMap]) -> String {
    maps.iter().map(|map| format!("{}={}", map.name_any(), value_of(map))).collect::<Vec<_>>().join(" ")
}

/// A place in a pass at which [`Rig::hold_checkpoint`] can stop it.
pub(super) async fn checkpoint<K>(cx: &Context<K>) -> Result<()> {
    Api::<ConfigMap>::default_namespaced(cx.client().clone()).get_opt("checkpoint").await?;
    Ok(())
}

pub(super) fn spec(value: &str) -> Value {
    json!({"spec": {"value": value}})
}

pub(super) fn data(value: &str) -> Value {
    json!({"data": {"value": value}})
}

pub(super) fn label(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

pub(super) fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

pub(super) fn writes_to(resource: &str) -> Match {
    Match::writes().resource(resource)
}

pub(super) fn watches_of(resource: &str) -> Match {
    Match::verb(Verb::Watch).resource(resource)
}

pub(super) fn status_writes() -> Match {
    writes_to("widgets").subresource("status")
}

/// A secondary with a status, served at two versions.
#[derive(Clone, Debug, Default, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "consistency.trimtab.rs", version = "v1", kind = "Gadget", namespaced, status = "GadgetStatus")]
pub(super) struct GadgetSpec {
    pub(super) value: String,
}

#[derive(Clone, Debug, Default, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "consistency.trimtab.rs", version = "v2", kind = "Gadget", root = "GadgetV2", namespaced)]
#[kube(status = "GadgetStatus")]
pub(super) struct GadgetV2Spec {
    pub(super) value: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GadgetStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seen: Option<String>,
}

/// Files a Gadget under its [`state`](Gadget::state).
pub(super) const BY_STATE: Index<Gadget> = Index::new("state", |gadget| vec![gadget.state()]);

impl Gadget {
    pub(super) fn with(name: &str, value: &str) -> Self {
        Self::new(name, GadgetSpec { value: value.into() })
    }

    /// The spec's value and the status's, such as `one/two`.
    pub(super) fn state(&self) -> String {
        let seen = self.status.as_ref().and_then(|status| status.seen.as_deref());
        format!("{}/{}", self.spec.value, seen.unwrap_or_default())
    }
}

impl Rig {
    pub(super) async fn with_gadgets() -> Self {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let (rig, crd) = (Self::new().await, merge_crds(vec![Gadget::crd(), GadgetV2::crd()], "v1").unwrap());
        INSTALLED.get_or_init(async || install_crd(&rig.client, &crd).await.unwrap()).await;
        rig
    }

    pub(super) async fn edit_status<K: Typed>(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({ "status": status }));
        self.api::<K>().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub(super) fn pause(&self, resource: &str) -> Paused {
        self.proxy.pause_watches(watches_of(resource))
    }

    /// Ends a pause by throwing its events away, so that only a list can tell what happened.
    pub(super) fn relist_after(&self, pause: Paused, resource: &str) {
        self.proxy.force_relist(watches_of(resource));
        drop(pause);
    }

    /// Waits until the cache has such an event. The next watch is asked for only once the last has been read to its end.
    pub(super) async fn until_taken_in(&self, resource: &str, event: impl Fn(&Value) -> bool + Send + Sync + 'static) {
        in_time(self.proxy.delivered(watches_of(resource), event)).await;
        let reopened = self.proxy.hold_request(watches_of(resource));
        self.run_into(reopened, async { self.proxy.cut_watches(watches_of(resource)) }).await.release();
    }

    pub(super) fn hold_checkpoint(&self) -> Held {
        self.proxy.hold_request(Match::any().name("checkpoint"))
    }

    /// Does `trigger`, and returns once that has brought a request into `held`.
    pub(super) async fn run_into<T>(&self, held: Held, trigger: impl Future<Output = T>) -> Held {
        trigger.await;
        in_time(held.arrived()).await;
        held
    }

    /// Shows the operator a server whose versions are not numbers.
    pub(super) fn disguise_versions(&self) -> [Rewriting; 2] {
        let responses = self.proxy.rewrite(Match::any(), |body| {
            each_string(body, "", &|key, text| {
                if key == "resourceVersion" {
                    text.insert_str(0, DISGUISE);
                }
            });
        });
        let requests = self.proxy.rewrite_requests(Match::any(), |query, body| {
            *query = query.replace(DISGUISE, "");
            body.iter_mut().for_each(|body| each_string(body, "", &|_, text| *text = text.replace(DISGUISE, "")));
        });
        [responses, requests]
    }
}

pub(super) const DISGUISE: &str = "opaque-";

fn each_string(value: &mut Value, key: &str, edit: &impl Fn(&str, &mut String)) {
    match value {
        Value::String(text) => edit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, key, edit)),
        Value::Object(map) => map.iter_mut().for_each(|(key, member)| each_string(member, key, edit)),
        _ => {}
    }
}
