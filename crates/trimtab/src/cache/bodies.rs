//! The whole objects of a kind whose stores hold only their heads.

use std::sync::Arc;

use lru::LruCache;

use crate::{
    object::{Key, Object},
    scope::BodyLimit,
};

/// The most recently used, up to a limit in bytes.
pub(crate) struct Bodies {
    held: LruCache<Key, Arc<Object>>,
    bytes: usize,
    limit: usize,
    on_demand: bool,
}

impl Bodies {
    pub(super) fn new(limit: &BodyLimit) -> Self {
        Self { held: LruCache::unbounded(), bytes: 0, limit: limit.bytes, on_demand: limit.on_demand }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole of `head`, if that very version is held.
    pub(crate) fn get(&mut self, head: &Object) -> Option<Arc<Object>> {
        self.held.get(&head.key).filter(|whole| whole.reads_as(head)).cloned()
    }

    /// Follows a move of the view. Returns all that is known of `old`.
    pub(super) fn follow(
        &mut self,
        key: &Key,
        old: Option<Arc<Object>>,
        new: Option<&Arc<Object>>,
    ) -> Option<Arc<Object>> {
        let held = self.remove(key);
        if let Some(whole) = new.filter(|new| !new.is_head() && (held.is_some() || !self.on_demand)) {
            self.insert(whole.clone());
        }
        old.map(|old| held.filter(|whole| whole.reads_as(&old)).unwrap_or(old))
    }

    pub(crate) fn insert(&mut self, whole: Arc<Object>) {
        self.remove(&whole.key);
        if whole.size() > self.limit {
            return;
        }
        self.bytes += whole.size();
        self.held.put(whole.key.clone(), whole);
        while self.bytes > self.limit
            && let Some((_, evicted)) = self.held.pop_lru()
        {
            self.bytes -= evicted.size();
        }
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Object>> {
        self.held.pop(key).inspect(|removed| self.bytes -= removed.size())
    }
}
