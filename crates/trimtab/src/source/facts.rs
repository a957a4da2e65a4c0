//! What a source has been told, and when. Later word outranks earlier, in whatever order the two arrive.

use std::{hash::Hash, sync::Arc};

use foldhash::HashMap;

/// A point in a source's own history. A poll speaks for the moment at which it began.
pub(super) type Moment = u64;

/// The value at one key, or its absence.
pub(super) struct Fact<V> {
    pub(super) value: Option<Arc<V>>,
    pub(super) at: Moment,
}

pub(super) struct Facts<K, V> {
    known: HashMap<K, Fact<V>>,
    /// When all other keys were absent, if the source has ever said.
    complete: Option<Moment>,
    clock: Moment,
}

impl<K: Eq + Hash, V> Facts<K, V> {
    pub(super) fn new() -> Self {
        Self { known: HashMap::default(), complete: None, clock: 0 }
    }

    pub(super) fn tick(&mut self) -> Moment {
        self.clock += 1;
        self.clock
    }

    pub(super) fn get(&self, key: &K) -> Option<Fact<V>> {
        match self.known.get(key) {
            Some(fact) => Some(Fact { value: fact.value.clone(), at: fact.at }),
            None => self.complete.map(|at| Fact { value: None, at }),
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.known.values().filter_map(|fact| fact.value.as_deref())
    }

    pub(super) fn complete(&self) -> Option<Moment> {
        self.complete
    }

    pub(super) fn learn(&mut self, key: K, value: Option<V>, at: Moment) {
        if self.known.get(&key).is_none_or(|known| known.at < at) {
            self.known.insert(key, Fact { value: value.map(Arc::new), at });
        }
    }

    pub(super) fn learn_all(&mut self, values: HashMap<K, V>, at: Moment) {
        if self.complete < Some(at) {
            self.complete = Some(at);
            self.known.retain(|_, known| known.at > at);
            values.into_iter().for_each(|(key, value)| self.learn(key, Some(value), at));
        }
    }

    pub(super) fn forget(&mut self, key: &K) {
        self.known.remove(key);
    }

    pub(super) fn forget_all(&mut self) {
        (self.known, self.complete) = Default::default();
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.known.len()
    }
}
