//! Kinds, with their Rust types erased.

use std::{any::TypeId, fmt};

use kube::{
    Resource,
    core::{ApiResource, NamespaceResourceScope},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{object::Key, scope::Coverage};

/// A Kubernetes object as a Rust type: one from `k8s-openapi`, a derived custom resource, or `DynamicObject`.
pub trait KubeObject: Resource + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource + Serialize + DeserializeOwned + Send + Sync + 'static> KubeObject for K {}

/// A declared kind's place in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KindId(pub(crate) usize);

/// Where one object lives in the cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(crate) kind: KindId,
    pub(crate) key: Key,
}

/// One version of one resource of the API, and what is seen of it.
#[derive(Clone, Debug)]
pub(crate) struct Kind {
    pub(crate) resource: ApiResource,
    pub(crate) namespaced: bool,
    /// Whether a controller here keeps its `Ready` condition, so that an object without one is not ready yet.
    pub(crate) reports_ready: bool,
    pub(crate) coverage: Coverage,
}

/// The groups that Kubernetes itself serves. A `k8s.io` suffix is no guide: snapshots and gateways are custom kinds.
const BUILT_IN_GROUPS: &[&str] = &[
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

impl Kind {
    pub(crate) fn of<K: KubeObject<DynamicType = ()>>() -> Self {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        Self::new(ApiResource::erase::<K>(&()), namespaced)
    }

    pub(crate) fn new(resource: ApiResource, namespaced: bool) -> Self {
        Self { resource, namespaced, reports_ready: false, coverage: Coverage::default() }
    }

    /// The group and the kind, for matching on.
    pub(crate) fn name(&self) -> (&str, &str) {
        (&self.resource.group, &self.resource.kind)
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.name() == ("", "Secret")
    }

    /// Whether deleting one could destroy something that applying it again would not bring back.
    pub(crate) fn can_hold_data(&self) -> bool {
        match self.name() {
            ("", "Secret" | "PersistentVolumeClaim" | "PersistentVolume" | "Namespace")
            | ("apps", "StatefulSet")
            | ("apiextensions.k8s.io", _) => true,
            _ => !self.is_built_in(),
        }
    }

    pub(crate) fn is_built_in(&self) -> bool {
        BUILT_IN_GROUPS.contains(&self.resource.group.as_str())
    }

    /// Whether both are one version of one resource in one cluster, whatever is seen of it.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.resource == other.resource && self.coverage.cluster == other.coverage.cluster
    }

    /// Whether both are the same stored objects, at any version.
    pub(crate) fn shares_storage_with(&self, other: &Self) -> bool {
        (&self.resource.group, &self.resource.plural, &self.coverage.cluster)
            == (&other.resource.group, &other.resource.plural, &other.coverage.cluster)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.kind)
    }
}
