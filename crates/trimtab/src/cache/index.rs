//! Look-ups by something other than name: a label, an owner, or a user's function.

use std::{collections::BTreeSet, hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::RandomState};

use crate::{
    object::{Key, View},
    sparse::Sparse,
};

/// One of a kind's indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct IndexId(usize);

/// A value under which an index files an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub(crate) index: IndexId,
    /// `None` for an object that the user's function has never had an answer for, and so might belong under any value.
    pub(crate) value: Option<Arc<str>>,
}

/// The values for one object, or `None` if the user's function panicked or needs a part that cannot be decoded.
pub(crate) type Extract = Arc<dyn Fn(&View<'_>) -> Option<Vec<Arc<str>>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Indexer {
    /// By the value of this label.
    Label(String),
    /// By the UID of the primary for which this controller made the object.
    Owner(Arc<str>),
    /// By a user's index or mapper.
    Custom(Extract),
}

impl Indexer {
    fn values(&self, object: &View<'_>) -> Option<Vec<Arc<str>>> {
        match self {
            Self::Label(key) => Some(object.metadata().labels.remove(key).map(Arc::from).into_iter().collect()),
            Self::Owner(controller) => {
                let claim = object.claim.iter().filter(|claim| *claim.controller == **controller);
                Some(claim.map(|claim| claim.owner.clone()).collect())
            }
            // A head lacks what the function reads, so it stays where its whole was filed.
            Self::Custom(_) if object.is_head() => None,
            Self::Custom(extract) => extract(object),
        }
    }
}

/// All the indexes of one kind.
#[derive(Default)]
pub(crate) struct Indexes {
    indexers: Vec<Indexer>,
    /// By the hash of a term, so that a search compares almost no strings.
    keys: BTreeSet<(u64, Key)>,
    terms: HashMap<Key, Box<[Term]>>,
    hasher: RandomState,
}

impl Indexes {
    /// Adds an index, which knows no object until that is [filed](Self::file) again.
    pub(crate) fn add(&mut self, indexer: Indexer) -> IndexId {
        self.indexers.push(indexer);
        IndexId(self.indexers.len() - 1)
    }

    /// The label indexes, by label key.
    pub(crate) fn labels(&self) -> impl Iterator<Item = (&str, IndexId)> {
        self.indexers.iter().enumerate().filter_map(|(id, indexer)| match indexer {
            Indexer::Label(key) => Some((key.as_str(), IndexId(id))),
            _ => None,
        })
    }

    /// The keys that are filed under `term`, and any whose term has the same hash.
    pub(crate) fn keys(&self, term: &Term) -> impl Iterator<Item = &Key> + use<'_> {
        let first = self.place(term, &Key::first_in(None));
        self.keys.range(&first..).take_while(move |(hash, _)| *hash == first.0).map(|(_, key)| key)
    }

    /// Whether an index can be left without an answer for an object.
    pub(crate) fn can_fail(&self, index: IndexId) -> bool {
        matches!(self.indexers[index.0], Indexer::Custom(_))
    }

    fn place(&self, term: &Term, key: &Key) -> (u64, Key) {
        (self.hasher.hash_one(term), key.clone())
    }

    /// The terms under which `key` is filed.
    pub(crate) fn filed(&self, key: &Key) -> &[Term] {
        self.terms.get(key).map_or(&[], |terms| terms)
    }

    /// The terms for this version of an object. One that stops decoding stays where it was: those who depend on it
    /// meet the error, and nobody else does.
    pub(crate) fn terms(&self, object: &View<'_>, existed: bool) -> Vec<Term> {
        let mut terms = Vec::new();
        for (id, indexer) in self.indexers.iter().enumerate() {
            let index = IndexId(id);
            match indexer.values(object) {
                Some(values) => terms.extend(values.into_iter().map(|value| Term { index, value: Some(value) })),
                None if existed => terms.extend(self.filed(&object.key).iter().filter(|t| t.index == index).cloned()),
                None => terms.push(Term { index, value: None }),
            }
        }
        terms
    }

    /// Files `key` under `terms` alone, and returns the terms it had.
    pub(crate) fn file(&mut self, key: &Key, terms: &[Term]) -> Box<[Term]> {
        if self.filed(key) == terms {
            return terms.into();
        }
        let old = if terms.is_empty() { self.terms.remove(key) } else { self.terms.insert(key.clone(), terms.into()) };
        for term in old.iter().flatten() {
            self.keys.remove(&self.place(term, key));
        }
        for term in terms {
            self.keys.insert(self.place(term, key));
        }
        self.terms.shrink_if_sparse();
        old.unwrap_or_default()
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.terms.is_empty()
    }
}
