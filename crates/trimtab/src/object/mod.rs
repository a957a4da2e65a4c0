//! Objects as the cache holds them: compressed JSON and parsed identity, decoded only on demand.

mod body;
mod claim;
mod key;
mod mend;
mod parse;
mod partial;
mod text;
mod view;

use std::{collections::BTreeMap, fmt, hash::BuildHasher, sync::Arc};

use foldhash::quality::FixedState;
use serde::Deserialize;
use serde_json::Value;

use self::{
    body::{Body, Layout},
    partial::Form,
    text::Text,
};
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
    pub(crate) controlled_by: Option<Arc<str>>,
    pub(crate) claim: Option<Box<Claim>>,
    text: Text,
    layout: Layout,
}

/// How far an object's deletion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Alive,
    Deleting,
    /// Marked, with no finalizer or grace left. In a response this means that the server has removed it.
    Released,
}

/// The parts of the metadata that are parsed only when asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) finalizers: Vec<String>,
    /// In UTC and to the second, so that the order of the text is that of time.
    #[serde(rename = "creationTimestamp")]
    pub(crate) created: Option<String>,
}

impl Object {
    pub(crate) fn is_deleting(&self) -> bool {
        self.life != Life::Alive
    }

    /// Whether it is being deleted, and the garbage collector has yet to release its dependents.
    pub(crate) fn is_orphaning(&self) -> bool {
        self.is_deleting() && self.metadata().finalizers.iter().any(|name| name == "orphan")
    }

    /// The bytes of JSON that it stands for. It usually takes far fewer.
    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn is_packable(&self) -> bool {
        self.text.is_packable()
    }

    /// Holds this in less memory, by what it has in common with one of `similar`. The likeliest should come first.
    pub(crate) fn pack<'a>(&mut self, similar: impl Iterator<Item = &'a Self>) {
        self.text.pack(similar.map(|similar| &similar.text));
    }

    fn body(&self) -> Body<'_> {
        Body::new(self.text.unpack(), self.layout)
    }

    pub(crate) fn has_status(&self) -> bool {
        self.layout.status_at < self.layout.applied_at
    }

    pub(crate) fn metadata(&self) -> Metadata {
        self.body().metadata()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<String> {
        self.body().annotation(key)
    }

    pub(crate) fn status(&self) -> Value {
        if self.has_status() { self.body().status() } else { Value::Null }
    }

    /// Whether `manager` has applied anything to the object itself.
    pub(crate) fn is_applied_by(&self, manager: &str) -> bool {
        self.body().applied_by(manager, false).is_some()
    }

    /// Whether no reader could tell the two apart, the version aside. Behind a head, any change could be anything.
    pub(crate) fn reads_as(&self, other: &Self) -> bool {
        self.reads_as_if(other, || self.body().readable() == other.body().readable())
    }

    /// Unpacks nothing where the answer is known without.
    fn reads_as_if(&self, other: &Self, same_text: impl FnOnce() -> bool) -> bool {
        if self.is_head() || other.is_head() {
            return self.uid == other.uid && self.version == other.version;
        }
        self.layout == other.layout && same_text()
    }

    /// Whether both are the very same stored state. Versions alone do not say: a restored etcd uses them again.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let same_text = || self.text.checksum() == other.text.checksum();
        !self.is_stub() && self.version == other.version && self.reads_as_if(other, same_text)
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp(FixedState::default().hash_one((self.version.as_str(), self.text.checksum())))
    }
}

/// Tells one state of an object from its others, in one word and without unpacking it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp(u64);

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
