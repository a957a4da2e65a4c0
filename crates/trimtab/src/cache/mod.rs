//! The one view of the cluster that all controllers share: a [`Store`] for each watch, and indexes for each kind.

mod bodies;
mod extent;
mod index;
mod query;
mod split;
mod store;

use std::{collections::BTreeMap, sync::Arc};

use self::{bodies::Bodies, index::Indexes, split::Split};
pub(crate) use self::{
    extent::Rewiring,
    index::{Extract, IndexId, Indexer, Term},
    query::Query,
    store::{Reply, Sight, Store, Ticket},
};
use crate::{
    kind::{Address, Kind, KindId},
    object::{Key, Object, View},
};

/// Label indexes are made on first use. The limit stops label keys that come from data from making one each.
const MAX_LABEL_INDEXES: usize = 16;

/// One kind in one namespace, or in all. An id is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    stores: BTreeMap<WatchId, Watched>,
    watches_added: usize,
    closed: Store,
    split: Option<Split>,
}

struct Watched {
    kind: KindId,
    namespace: Option<Arc<str>>,
    store: Store,
}

/// Everything about one kind.
struct Shelf {
    kind: Arc<Kind>,
    /// By namespace. The empty name stands for the whole cluster, and is then the only one.
    watches: BTreeMap<Arc<str>, WatchId>,
    indexes: Indexes,
    bodies: Option<Bodies>,
}

impl Cache {
    /// The id of `kind`, which is the same for all who ask.
    pub(crate) fn add_kind(&mut self, kind: &Kind) -> KindId {
        let same = |shelf: &Shelf| shelf.kind.is(kind) && shelf.kind.coverage == kind.coverage;
        KindId(self.shelves.iter().position(same).unwrap_or_else(|| {
            let reports_ready =
                kind.reports_ready || self.kinds().any(|(_, known)| known.is(kind) && known.reports_ready);
            self.shelves.push(Shelf {
                kind: Arc::new(Kind { reports_ready, ..kind.clone() }),
                watches: BTreeMap::new(),
                indexes: Indexes::default(),
                bodies: kind.coverage.bodies.as_ref().map(Bodies::new),
            });
            self.shelves.len() - 1
        }))
    }

    pub(crate) fn add_index(&mut self, kind: KindId, indexer: Indexer) -> IndexId {
        let index = self.shelves[kind.0].indexes.add(indexer);
        for (key, object) in self.members(&Query::all(kind)).into_iter().filter(|(_, object)| !object.is_stub()) {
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
    pub(crate) fn label_index(&mut self, kind: KindId, key: &str) -> Option<IndexId> {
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

    /// Each namespace in which `kind` is watched, where `None` is all, and whether it can be read there.
    pub(crate) fn sights(&self, kind: KindId) -> impl Iterator<Item = (Option<&str>, &Sight)> {
        let watches = self.shelves[kind.0].watches.iter();
        watches.map(|(name, watch)| (Some(&**name).filter(|name| !name.is_empty()), self.store(*watch).sight()))
    }

    pub(crate) fn namespace_of(&self, watch: WatchId) -> Option<&str> {
        self.stores.get(&watch)?.namespace.as_deref()
    }

    /// A watch that has been closed has an empty store, which is never listed.
    pub(crate) fn store(&self, watch: WatchId) -> &Store {
        self.stores.get(&watch).map_or(&self.closed, |watched| &watched.store)
    }

    /// Drain [`poll_change`](Self::poll_change) afterwards: until then the indexes are behind.
    pub(crate) fn store_mut(&mut self, watch: WatchId) -> Option<&mut Store> {
        self.stores.get_mut(&watch).map(|watched| &mut watched.store)
    }

    pub(crate) fn poll_change(&mut self, watch: WatchId) -> Option<Change> {
        let Watched { kind, store, .. } = self.stores.get_mut(&watch)?;
        let (kind, store::Change { key, old, new }) = (*kind, store.poll_change()?);
        if let Some(whole) = new.as_ref().filter(|new| self.shelves[kind.0].bodies.is_some() && !new.is_head()) {
            store.keep_head_of(whole);
        }
        let address = Address { kind, key };
        if self.keep_stub_if_elsewhere(watch, &address, new.as_ref()) {
            return Some(Change { new, ..self.file(address, old, None) });
        }
        Some(self.file(address, old, new))
    }

    /// Brings the indexes and the bodies in line with a move of the view.
    fn file(&mut self, address: Address, old: Option<Arc<Object>>, new: Option<Arc<Object>>) -> Change {
        let existed = |new: &Object| old.as_ref().is_some_and(|old| old.uid == new.uid && !old.is_stub());
        let new_terms = new.as_ref().map_or_else(Vec::new, |new| self.terms(address.kind, new, existed(new)));
        let shelf = &mut self.shelves[address.kind.0];
        let old_terms = shelf.indexes.file(&address.key, &new_terms);
        let old = match &mut shelf.bodies {
            Some(bodies) => bodies.follow(&address.key, old, new.as_ref()),
            None => old,
        };
        Change { address, old, new, old_terms, new_terms }
    }

    /// The whole objects of a kind whose stores hold heads.
    pub(crate) fn bodies(&mut self, kind: KindId) -> Option<&mut Bodies> {
        self.shelves[kind.0].bodies.as_mut()
    }

    /// Keeps a body that has been asked for, if it is that of the head in the view.
    pub(crate) fn keep_body(&mut self, address: &Address, whole: &Arc<Object>) {
        if self.get(address).is_some_and(|head| head.reads_as(whole))
            && let Some(bodies) = self.bodies(address.kind)
        {
            bodies.insert(whole.clone());
        }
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
        let Some(terms) = query.narrowing(indexes) else {
            let stores = self.watches(query.kind, namespace).into_iter().map(|watch| self.store(watch));
            return stores.flat_map(|store| store.objects(namespace)).filter_map(member).collect();
        };
        let keys = terms.iter().flat_map(|term| indexes.keys(term));
        keys.filter_map(|key| member(self.get(&Address { kind: query.kind, key: key.clone() })?)).collect()
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.shelves.iter().all(|shelf| shelf.indexes.is_empty())
            && self.stores.values().all(|Watched { store, .. }| store.is_empty())
    }
}
