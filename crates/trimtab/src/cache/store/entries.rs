//! A store's objects, by key and in order.

use std::{collections::BTreeSet, ops::RangeBounds, sync::Arc};

use foldhash::HashMap;

use super::Moment;
use crate::{
    object::{Key, Object},
    sparse::Sparse,
};

pub(super) struct Entry {
    pub(super) object: Arc<Object>,
    pub(super) listed: Moment,
}

/// A write looks its key up a dozen times, and in a tree each look would follow a pointer for every comparison.
#[derive(Default)]
pub(super) struct Entries {
    by_key: HashMap<Key, Entry>,
    order: BTreeSet<Key>,
}

impl Entries {
    pub(super) fn get(&self, key: &Key) -> Option<&Entry> {
        self.by_key.get(key)
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut Entry> {
        self.by_key.get_mut(key)
    }

    pub(super) fn contains_key(&self, key: &Key) -> bool {
        self.by_key.contains_key(key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.order.iter()
    }

    pub(super) fn range<R: RangeBounds<Key>>(&self, keys: R) -> impl DoubleEndedIterator<Item = &Entry> + use<'_, R> {
        self.order.range(keys).filter_map(|key| self.get(key))
    }

    pub(super) fn insert(&mut self, key: Key, entry: Entry) -> Option<Entry> {
        let old = self.by_key.insert(key.clone(), entry);
        if old.is_none() {
            self.order.insert(key);
        }
        old
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.by_key.remove(key)?;
        self.by_key.shrink_if_sparse();
        self.order.remove(key);
        Some(entry)
    }
}
