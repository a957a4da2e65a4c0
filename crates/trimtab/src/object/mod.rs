//! Objects as the cache holds them: compact JSON and parsed identity, decoded only on demand.

mod claim;
mod key;
mod mend;
mod parse;
mod partial;
mod view;

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use self::partial::Form;
pub(crate) use self::{
    claim::{Claim, Origin},
    key::{Key, Version},
    view::View,
};

/// One version of one object.
#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) key: Key,
    pub(crate) uid: Arc<str>,
    pub(crate) version: Version,
    pub(crate) generation: Option<i64>,
    pub(crate) life: Life,
    form: Form,
    /// The UID in the controlling owner reference.
    pub(crate) controlled_by: Option<Box<str>>,
    pub(crate) claim: Option<Box<Claim>>,
    /// Three runs of `,"key":value`: the metadata without version and managedFields, the content, and the status.
    /// Equal bytes mean that nothing changed which a reader could see.
    members: Box<str>,
    content_at: usize,
    status_at: usize,
    applied: Box<[Applied]>,
}

/// How far an object's deletion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Alive,
    Deleting,
    /// Marked, with no finalizer or grace left. In a response this means that the server has removed it.
    Released,
}

/// The fields that one of our managers owns through server-side apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Applied {
    manager: Box<str>,
    status: bool,
    pub(crate) api_version: Box<str>,
    pub(crate) fields: Box<str>,
}

/// The parts of the metadata that are parsed only when asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) finalizers: Vec<String>,
}

impl Object {
    pub(crate) fn is_deleting(&self) -> bool {
        self.life != Life::Alive
    }

    /// The bytes of JSON that it holds.
    pub(crate) fn size(&self) -> usize {
        self.members.len() + self.applied.iter().map(|applied| applied.fields.len()).sum::<usize>()
    }

    pub(crate) fn has_status(&self) -> bool {
        self.status_at < self.members.len()
    }

    pub(crate) fn metadata(&self) -> Metadata {
        let members = self.members[..self.content_at].trim_start_matches(',');
        serde_json::from_str(&["{", members, "}"].concat()).unwrap_or_default()
    }

    pub(crate) fn status(&self) -> Value {
        let status = self.members[self.status_at..].split_once(':');
        status.and_then(|(_, json)| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// What `manager` has applied to the object itself, or to its status.
    pub(crate) fn applied_by(&self, manager: &str, status: bool) -> Option<&Applied> {
        self.applied.iter().find(|applied| &*applied.manager == manager && applied.status == status)
    }

    /// Whether no reader could tell the two apart, the version aside. Behind a head, any change could be anything.
    pub(crate) fn reads_as(&self, other: &Self) -> bool {
        if self.is_head() || other.is_head() {
            return self.uid == other.uid && self.version == other.version;
        }
        self.members == other.members
    }

    /// Whether at most the status sets the two apart.
    pub(crate) fn reads_as_but_for_status(&self, other: &Self) -> bool {
        self.members[..self.status_at] == other.members[..other.status_at]
    }

    /// Whether both are the very same stored state. Versions alone do not say: a restored etcd uses them again.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.version == other.version && self.reads_as(other) && (self.is_head() || self.applied == other.applied)
    }
}

// Bodies stay out of logs and test output: one could be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}) at {}", self.key, self.uid, self.version.as_str())
    }
}

#[cfg(test)]
impl Object {
    pub(crate) fn from_value(value: &Value) -> Arc<Self> {
        Arc::new(serde_json::from_str(&value.to_string()).unwrap())
    }
}
