//! A child as the user asks for it, and as it goes to the server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    KubeObject, format,
    json::{self, map_at},
    kind::Kind,
    object::{Claim, Key, Object, Origin},
};

/// An object for [`Context::apply`](crate::Context::apply), with options. A plain object converts into one with none.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # let deployment = Deployment::default();
/// let moved_here = trimtab::Desired::new(deployment).adopt().take_over("old-operator");
/// ```
#[derive(Clone, Debug)]
pub struct Desired<T> {
    pub(crate) object: T,
    pub(crate) options: Options,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) adopt: bool,
    pub(crate) take_over: Vec<String>,
    pub(crate) replace: bool,
}

impl<T> Desired<T> {
    /// `object` with no options.
    pub fn new(object: T) -> Self {
        Self { object, options: Options::default() }
    }

    /// Makes an existing object of this name the primary's child, unless something else controls it. By default such
    /// an object is left alone and the pass waits for it to go.
    #[must_use]
    pub fn adopt(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// Takes over, once, every field that the earlier field `manager` set, so that those no longer asked for are
    /// removed. Call it once for each manager.
    #[must_use]
    pub fn take_over(mut self, manager: impl Into<String>) -> Self {
        self.options.take_over.push(manager.into());
        self
    }

    /// Deletes the object and creates it again if the change is to an immutable field. By default that is a terminal
    /// error with the reason `ImmutableField`.
    #[must_use]
    pub fn replace_if_immutable(mut self) -> Self {
        self.options.replace = true;
        self
    }
}

impl<T: KubeObject> From<T> for Desired<T> {
    fn from(object: T) -> Self {
        Self::new(object)
    }
}

/// Metadata that the server sets, or that a request adds as it is sent.
const NOT_APPLIED: &[&str] = &[
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// Reduces an object to the fields that an apply to it, or to its status, comes to own.
pub(crate) fn normalize(body: &mut Value, kind: &Kind, status: bool) {
    map_at(body, &[]).retain(|key, _| (key == "status") == status && key != "apiVersion" && key != "kind");
    if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
        // An empty collection here makes the server store a new version on every apply.
        metadata.retain(|key, value| !NOT_APPLIED.contains(&key.as_str()) && !json::is_empty(value));
    }
    // The server moves `stringData` into `data`, where nobody would own it and a dropped key would stay.
    if kind.is_secret()
        && let Some(Value::Object(plain)) = map_at(body, &[]).remove("stringData")
    {
        for (key, text) in plain {
            map_at(body, &["data"]).insert(key, text.as_str().map(|text| BASE64_STANDARD.encode(text)).into());
        }
    }
}

/// The primary that a child is made for.
pub(crate) struct Owner<'a> {
    pub(crate) controller: &'a str,
    pub(crate) kind: &'a Kind,
    pub(crate) object: &'a Object,
    /// Whether the child is in the primary's cluster.
    pub(crate) same_cluster: bool,
}

impl Owner<'_> {
    /// Whether an owner reference works from `child`. It cannot leave a namespace or a cluster.
    pub(crate) fn reaches(&self, child: &Key) -> bool {
        self.same_cluster && self.object.key.namespace().is_none_or(|namespace| child.namespace() == Some(namespace))
    }

    /// Marks `body` as this primary's child.
    pub(crate) fn claim(&self, body: &mut Value, child: &Key, origin: Origin) {
        let annotations = map_at(body, &["metadata", "annotations"]);
        // A body built from a copy of some child must not carry that child's marks.
        for mark in [format::ORIGIN, format::REWRITES, format::TOOK_OVER] {
            annotations.remove(mark);
        }
        crate::workflow::mark_child(annotations);
        annotations.insert(format::CLAIM.into(), Claim::annotation(self.controller, &self.object.uid, child).into());
        annotations.extend(origin.annotation().map(|origin| (format::ORIGIN.into(), origin.into())));

        if self.reaches(child) {
            let ours = json!({
                "apiVersion": self.kind.resource.api_version,
                "kind": self.kind.resource.kind,
                "name": self.object.key.name(),
                "uid": &*self.object.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            });
            let others = json::items(&body["metadata"]["ownerReferences"]).iter().filter(|o| o["uid"] != ours["uid"]);
            let references = others.cloned().chain([ours.clone()]).collect();
            map_at(body, &["metadata"]).insert("ownerReferences".into(), references);
        }
    }

    /// What `object` is to this primary.
    pub(crate) fn standing(&self, object: &Object) -> Standing {
        let uid = &*self.object.uid;
        let claimed = object.claim.as_ref().map(|claim| *claim.controller == *self.controller && *claim.owner == *uid);
        let referenced = object.controlled_by.as_deref().map(|owner| owner == uid);
        match (referenced, claimed) {
            (Some(false), _) => Standing::Taken,
            (Some(true), Some(false)) => Standing::Taken,
            (Some(true), _) => Standing::Ours,
            (None, Some(true)) if self.reaches(&object.key) => Standing::Stripped,
            (None, Some(true)) => Standing::Ours,
            // Such a child has no reference to lose, so its claim is all that says another primary has it.
            (None, Some(false)) if !self.reaches(&object.key) => Standing::Taken,
            (None, None) if object.is_applied_by(&format::child_manager(self.controller)) => Standing::Stripped,
            (None, _) => Standing::Stranger,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Ours,
    /// Ours, but without its owner reference. That is drift, unless the primary is being deleted and has orphaned it.
    Stripped,
    /// Nobody's, and so open to adoption.
    Stranger,
    /// Another owner's, or another controller's.
    Taken,
}
