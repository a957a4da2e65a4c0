//! Objects of which the store knows only that they exist, since they are another replica's.
//!
//! Readers are shown one blank stub for all of them. Before anything happens at such a key its own stub is put back
//! among the entries, with the UID and the version, so the rest of the store needs no rules for them.

use std::{collections::BTreeMap, sync::Arc};

use uuid::Uuid;

use super::{Entry, Moment, Store};
use crate::object::{Key, Object};

#[derive(Default)]
pub(super) struct Stubs {
    filed: BTreeMap<Key, Filed>,
    blank: Option<Arc<Object>>,
}

struct Filed {
    uid: Uuid,
    version: u64,
    listed: Moment,
}

impl Filed {
    /// `None` unless the UID and the version can be spelt again from their numbers, as kube-apiserver's can.
    fn new(Entry { object, listed }: &Entry) -> Option<Self> {
        let filed =
            Self { uid: object.uid.parse().ok()?, version: object.version.as_str().parse().ok()?, listed: *listed };
        (filed.uid.to_string() == *object.uid && filed.version.to_string() == object.version.as_str()).then_some(filed)
    }
}

impl Stubs {
    /// A list comes in order, which leaves each node of a tree half empty. One that is built at once is full.
    pub(super) fn compact(&mut self) {
        self.filed = std::mem::take(&mut self.filed).into_iter().collect();
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.blank.as_ref().filter(|_| self.filed.contains_key(key))
    }
}

impl Store {
    /// Those of the stubs too.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys().chain(self.stubs.filed.keys())
    }

    pub(crate) fn has_stubs(&self) -> bool {
        !self.stubs.filed.is_empty() || self.objects(None).any(|object| object.is_stub())
    }

    /// Lets go of `whole`, if that is still in the view. Nothing has happened to the object, so this is no change.
    pub(in crate::cache) fn keep_stub_of(&mut self, whole: &Arc<Object>) {
        let Some(entry) = self.entries.get_mut(&whole.key).filter(|entry| Arc::ptr_eq(&entry.object, whole)) else {
            return;
        };
        let Some(filed) = Filed::new(entry) else {
            entry.object = Object::stub(whole.key.clone(), &whole.uid, whole.version.as_str());
            return;
        };
        self.stubs.filed.insert(whole.key.clone(), filed);
        self.stubs.blank.get_or_insert_with(|| Object::stub(Key::first_in(None), "", ""));
        self.entries.remove(&whole.key);
    }

    pub(super) fn unfile(&mut self, key: &Key) {
        if let Some(Filed { uid, version, listed }) = self.stubs.filed.remove(key) {
            let object = Object::stub(key.clone(), &uid.to_string(), &version.to_string());
            self.entries.insert(key.clone(), Entry { object, listed });
        }
    }

    /// Puts back those that no list has shown since `moment`.
    pub(in crate::cache) fn unfile_older_than(&mut self, moment: Moment) {
        let older = self.stubs.filed.iter().filter(|(_, filed)| filed.listed < moment);
        older.map(|(key, _)| key.clone()).collect::<Vec<_>>().iter().for_each(|key| self.unfile(key));
    }

    /// Puts `whole` in the place of the stub of that very version. Returns whether there was one.
    pub(super) fn fill(&mut self, whole: &Arc<Object>) -> bool {
        let stub = self.entries.get(&whole.key).filter(|entry| entry.object.is_stub() && entry.object.reads_as(whole));
        stub.map(|stub| stub.listed).map(|listed| self.set(Entry { object: whole.clone(), listed })).is_some()
    }
}
