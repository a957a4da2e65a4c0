//! The one view of the cluster that all controllers share: a [`Store`] for each watch, and indexes for each kind.

mod index;
mod query;
mod store;

use std::{collections::BTreeMap, sync::Arc};

use self::index::Indexes;
pub(crate) use self::{
    index::{Extract, IndexId, Indexer, Term},
    query::Query,
    store::{Reply, Store, Ticket},
};
use crate::{
    kind::{Address, Kind, KindId},
    object::{Key, Object, View},
};

/// Label indexes are made on first use. The limit stops label keys that come from data from making one each.
const MAX_LABEL_INDEXES: usize = 16;

/// One kind in one namespace, or in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WatchId(usize);

/// The objects that answer a [`Query`].
pub(crate) type Members = BTreeMap<Key, Arc<Object>>;

/// A move of the view, with the index terms on either side of it.
pub(crate) struct Change {
    pub(crate) address: Address,
    pub(crate) old: Option<Arc<Object>>,
    pub(crate) new: Option<Arc<Object>>,
    pub(crate) old_terms: Box<[Term]>,
    pub(crate) new_terms: Vec<Term>,
}

#[derive(Default)]
pub(crate) struct Cache {
    shelves: Vec<Shelf>,
    stores: Vec<(KindId, Store)>,
}

/// Everything about one kind.
struct Shelf {
    kind: Arc<Kind>,
    /// By namespace. The empty name stands for the whole cluster, and is then the only one.
    watches: BTreeMap<Arc<str>, WatchId>,
    indexes: Indexes,
}

impl Cache {
    /// The id of `kind`, which is the same for all who ask.
    pub(crate) fn add_kind(&mut self, kind: &Kind) -> KindId {
        KindId(self.shelves.iter().position(|shelf| shelf.kind.resource == kind.resource).unwrap_or_else(|| {
            let kind = Arc::new(kind.clone());
            self.shelves.push(Shelf { kind, watches: BTreeMap::new(), indexes: Indexes::default() });
            self.shelves.len() - 1
        }))
    }

    pub(crate) fn add_watch(&mut self, kind: KindId, namespace: Option<&str>) -> WatchId {
        let watch = WatchId(self.stores.len());
        self.stores.push((kind, Store::default()));
        self.shelves[kind.0].watches.insert(namespace.unwrap_or_default().into(), watch);
        watch
    }

    pub(crate) fn add_index(&mut self, kind: KindId, indexer: Indexer) -> IndexId {
        let index = self.shelves[kind.0].indexes.add(indexer);
        for (key, object) in self.members(&Query::all(kind)) {
            let terms = self.terms(kind, &object, true);
            self.shelves[kind.0].indexes.file(&key, &terms);
        }
        index
    }

    /// Of these labels, the one that the fewest objects have, as an index term.
    pub(crate) fn narrowest_label(
        &mut self,
        kind: KindId,
        labels: impl Iterator<Item = (String, String)>,
    ) -> Option<Term> {
        let term = |(key, value): (String, String)| {
            Some(Term { index: self.label_index(kind, &key)?, value: Some(value.into()) })
        };
        let terms: Vec<_> = labels.filter_map(term).collect();
        // Counting them in step ends with the smallest, so a label that every object has costs nothing.
        let mut counts: Vec<_> = terms.iter().map(|term| self.shelves[kind.0].indexes.keys(term)).collect();
        let first_to_end = (0..counts.len()).cycle().find(|&at| counts[at].next().is_none())?;
        Some(terms[first_to_end].clone())
    }

    /// The index on the label `key`, unless there are too many.
    fn label_index(&mut self, kind: KindId, key: &str) -> Option<IndexId> {
        let indexes = &self.shelves[kind.0].indexes;
        let known = indexes.labels().find(|(label, _)| *label == key).map(|(_, index)| index);
        let has_room = indexes.labels().count() < MAX_LABEL_INDEXES;
        known.or_else(|| has_room.then(|| self.add_index(kind, Indexer::Label(key.to_owned()))))
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = (KindId, &Arc<Kind>)> {
        self.shelves.iter().enumerate().map(|(id, shelf)| (KindId(id), &shelf.kind))
    }

    pub(crate) fn kind(&self, kind: KindId) -> &Arc<Kind> {
        &self.shelves[kind.0].kind
    }

    /// The watch that sees `kind` in `namespace`, if any does.
    pub(crate) fn watch_of(&self, kind: KindId, namespace: Option<&str>) -> Option<WatchId> {
        let watches = &self.shelves[kind.0].watches;
        watches.get("").or_else(|| watches.get(namespace?)).copied()
    }

    /// The watches that see `kind` in `namespace`, or in any.
    pub(crate) fn watches(&self, kind: KindId, namespace: Option<&str>) -> Vec<WatchId> {
        match namespace {
            Some(_) => self.watch_of(kind, namespace).into_iter().collect(),
            None => self.shelves[kind.0].watches.values().copied().collect(),
        }
    }

    pub(crate) fn store(&self, watch: WatchId) -> &Store {
        &self.stores[watch.0].1
    }

    /// Drain [`poll_change`](Self::poll_change) afterwards: until then the indexes are behind.
    pub(crate) fn store_mut(&mut self, watch: WatchId) -> &mut Store {
        &mut self.stores[watch.0].1
    }

    pub(crate) fn poll_change(&mut self, watch: WatchId) -> Option<Change> {
        let (kind, store) = &mut self.stores[watch.0];
        let (kind, store::Change { key, old, new }) = (*kind, store.poll_change()?);
        let new_terms = new
            .as_ref()
            .map_or_else(Vec::new, |new| self.terms(kind, new, old.as_ref().is_some_and(|old| old.uid == new.uid)));
        let old_terms = self.shelves[kind.0].indexes.file(&key, &new_terms);
        Some(Change { address: Address { kind, key }, old, new, old_terms, new_terms })
    }

    pub(crate) fn get(&self, address: &Address) -> Option<&Arc<Object>> {
        self.store(self.watch_of(address.kind, address.key.namespace())?).get(&address.key)
    }

    /// The index terms for any version of an object, in the view or not.
    pub(crate) fn terms(&self, kind: KindId, object: &Object, existed: bool) -> Vec<Term> {
        let shelf = &self.shelves[kind.0];
        shelf.indexes.terms(&View::new(&shelf.kind, object), existed)
    }

    /// One of the [`members`](Self::members) that counts only because its place in the query's index is unknown.
    pub(crate) fn unfiled(&self, query: &Query) -> Option<Key> {
        let unknown = Term { index: query.term.as_ref()?.index, value: None };
        self.members(&Query { term: Some(unknown), ..query.clone() }).into_keys().next()
    }

    pub(crate) fn members(&self, query: &Query) -> Members {
        let indexes = &self.shelves[query.kind.0].indexes;
        let member = |object: &Arc<Object>| {
            query.matches(object, indexes.filed(&object.key)).then(|| (object.key.clone(), object.clone()))
        };
        let namespace = query.namespace.as_deref();
        match &query.term {
            Some(term) => {
                let unknown = Term { index: term.index, value: None };
                let keys = indexes.keys(term).chain(indexes.keys(&unknown));
                keys.filter_map(|key| member(self.get(&Address { kind: query.kind, key: key.clone() })?)).collect()
            }
            None => {
                let stores = self.watches(query.kind, namespace).into_iter().map(|watch| self.store(watch));
                stores.flat_map(|store| store.objects(namespace)).filter_map(member).collect()
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.shelves.iter().all(|shelf| shelf.indexes.is_empty())
            && self.stores.iter().all(|(_, store)| store.is_level() && store.objects(None).next().is_none())
    }
}
