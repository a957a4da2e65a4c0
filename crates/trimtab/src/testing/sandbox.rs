//! A namespace of one test's own.

use std::{
    fmt::{self, Debug},
    path::Path,
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_cluster::{Cluster, Match, Proxy, Request};

use super::{OrFail, eventually, report};
use crate::files;

/// The stand-in for the kubelet leaves Pods pending in a namespace where this label is `off`.
const KUBELET: &str = "cluster.trimtab.rs/kubelet";

/// A kind with a Rust type, derived or from `k8s-openapi`.
pub trait Typed: Resource<DynamicType = (), Scope: Scope> + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = (), Scope: Scope> + Clone + Debug + Serialize + DeserializeOwned> Typed for K {}

/// Lets one method serve kinds with and without a namespace.
pub trait Scope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, namespace: &str) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, namespace: &str) -> Api<K> {
        Api::namespaced(client, namespace)
    }
}

impl Scope for ClusterResourceScope {
    fn api<K: Resource<DynamicType = (), Scope = Self>>(client: Client, _: &str) -> Api<K> {
        Api::all(client)
    }
}

/// A new namespace. Its methods act there as an administrator, straight on the server.
pub struct Sandbox {
    /// An administrator's.
    pub client: Client,
    /// The namespace's name.
    pub namespace: String,
    /// The operator's way to the server, where a test can inject faults.
    pub proxy: Proxy,
    /// The requests that [`take_writes`](Self::take_writes) has cleared from the proxy's log.
    earlier: Mutex<Vec<Request>>,
}

impl Sandbox {
    /// A sandbox with no operator yet, whose proxy has an administrator's rights.
    pub async fn new(cluster: &Cluster) -> Self {
        Self::open(cluster.config(), None).await
    }

    /// With `account`, the proxy acts as the ServiceAccount of that name in the new namespace.
    pub(super) async fn open(mut config: Config, account: Option<&str>) -> Self {
        let client = Client::try_from(config.clone()).or_fail("cannot set up a client");
        let metadata = ObjectMeta { generate_name: Some("test-".into()), ..Default::default() };
        let namespace = Namespace { metadata, ..Default::default() };
        let namespace = Api::all(client.clone()).create(&PostParams::default(), &namespace).await;
        let namespace = namespace.or_fail("cannot create a namespace").name_any();
        if let Some(account) = account {
            config.auth_info.impersonate = Some(format!("system:serviceaccount:{namespace}:{account}"));
            config.default_namespace.clone_from(&namespace);
        }
        let proxy = Proxy::start(config).await.or_fail("cannot start the proxy");
        Self { client, namespace, proxy, earlier: Mutex::default() }
    }

    /// The objects of the kind `K`, for whatever the methods here do not cover.
    pub fn api<K: Typed>(&self) -> Api<K> {
        K::Scope::api(self.client.clone(), &self.namespace)
    }

    /// Creates `object`, whose name must be free.
    pub async fn create<K: Typed>(&self, object: K) -> K {
        self.api().create(&PostParams::default(), &object).await.or_fail(cannot::<K>("create", &object.name_any()))
    }

    /// Creates `object`, or makes it what is given here.
    pub async fn apply<K: Typed>(&self, object: K) -> K {
        files::apply_as_kubectl(self.api(), &object).await.or_fail(cannot::<K>("apply", &object.name_any()))
    }

    /// Applies a YAML file, or a folder of them. Objects that name no namespace go into this one.
    pub async fn apply_files(&self, path: impl AsRef<Path>) {
        for manifest in files::load(&[path.as_ref().to_owned()]).or_fail("cannot read the files") {
            manifest.apply(&self.client, &self.namespace).await.or_fail("the files are refused");
        }
    }

    /// The object, if it exists.
    pub async fn get<K: Typed>(&self, name: &str) -> Option<K> {
        self.api().get_opt(name).await.or_fail(cannot::<K>("get", name))
    }

    /// Edits the object with a JSON merge patch.
    pub async fn patch<K: Typed>(&self, name: &str, merge: Value) -> K {
        self.api().patch(name, &PatchParams::default(), &Patch::Merge(merge)).await.or_fail(cannot::<K>("patch", name))
    }

    /// Asks for the object's deletion, and waits neither for finalizers nor for the garbage collector.
    pub async fn delete<K: Typed>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::background()).await.or_fail(cannot::<K>("delete", name));
    }

    /// Waits until the object exists and `holds`.
    pub async fn until<K: Typed>(&self, name: &str, holds: impl Fn(&K) -> bool) -> K {
        eventually(async || match self.get(name).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(other),
        })
        .await
    }

    /// Waits until the object does not exist.
    pub async fn until_gone<K: Typed>(&self, name: &str) {
        eventually(async || self.get::<K>(name).await.map_or(Ok(()), Err)).await;
    }

    /// Whether new Pods here stay pending. By default they are marked as running and ready, though nothing runs.
    pub async fn stall_pods(&self, stall: bool) {
        let labels = json!({"metadata": {"labels": {KUBELET: stall.then_some("off")}}});
        self.patch::<Namespace>(&self.namespace, labels).await;
    }

    pub(super) async fn stalls_pods(&self) -> bool {
        let namespace = self.get::<Namespace>(&self.namespace).await;
        namespace.is_some_and(|namespace| namespace.labels().get(KUBELET).is_some_and(|value| value == "off"))
    }

    /// The operator's writes since the last call, Events aside, such as `Apply configmaps/a`. It clears the proxy's log.
    pub fn take_writes(&self) -> Vec<String> {
        let requests = self.proxy.requests(Match::any());
        self.proxy.clear_log();
        let writes = requests.iter().filter(|request| writes().matches(request)).map(report::name_of).collect();
        self.earlier.lock().extend(requests);
        writes
    }

    /// The operator's matching requests since the start.
    pub(super) fn history(&self, wanted: &Match) -> Vec<Request> {
        let earlier = self.earlier.lock();
        earlier.iter().filter(|request| wanted.matches(request)).cloned().chain(self.proxy.requests(wanted)).collect()
    }
}

impl Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sandbox").field(&self.namespace).finish()
    }
}

/// Events are left out: they are sent in the background, and may be dropped.
pub(super) fn writes() -> Match {
    Match::writes().except(Match::any().resource("events"))
}

fn cannot<K: Typed>(verb: &str, name: &str) -> String {
    format!("the test cannot {verb} {} {name}", K::kind(&()))
}
