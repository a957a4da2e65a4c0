//! A set of objects, described.

use std::sync::Arc;

use kube::core::{Expression, Selector, SelectorExt};

use super::{Term, index::Indexes};
use crate::{kind::KindId, object::Object};

/// The objects of one kind that meet all of these conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Query {
    pub(crate) kind: KindId,
    pub(crate) namespace: Option<Arc<str>>,
    pub(crate) term: Option<Term>,
    pub(crate) labels: Selector,
}

impl Query {
    pub(crate) fn all(kind: KindId) -> Self {
        Self { kind, namespace: None, term: None, labels: Selector::default() }
    }

    pub(crate) fn by_term(kind: KindId, term: Term) -> Self {
        Self { term: Some(term), ..Self::all(kind) }
    }

    /// Terms under which every member is filed, if an index can tell.
    pub(super) fn narrowing(&self, indexes: &Indexes) -> Option<Vec<Term>> {
        if let Some(term) = &self.term {
            let unknown = indexes.can_fail(term.index).then_some(Term { index: term.index, value: None });
            return Some([term.clone()].into_iter().chain(unknown).collect());
        }
        self.labels.clone().into_iter().find_map(|expression| {
            let Expression::In(key, values) = expression else { return None };
            let (_, index) = indexes.labels().find(|(label, _)| *label == key)?;
            Some(values.into_iter().map(|value| Term { index, value: Some(value.into()) }).collect())
        })
    }

    /// Whether `object`, which is filed under `terms`, belongs to the set.
    pub(crate) fn matches(&self, object: &Object, terms: &[Term]) -> bool {
        let filed_under = |wanted: &Term| {
            terms.iter().any(|term| term.index == wanted.index && (term.value.is_none() || term.value == wanted.value))
        };
        self.namespace.as_deref().is_none_or(|namespace| object.key.namespace() == Some(namespace))
            && self.term.as_ref().is_none_or(filed_under)
            && (self.labels.selects_all() || self.labels.matches(&object.metadata().labels))
    }
}
