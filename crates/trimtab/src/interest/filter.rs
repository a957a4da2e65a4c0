//! Users' filters, which keep changes that they do not care about from waking a primary.

use std::collections::BTreeMap;

use super::{Lens, lens::Differs};
use crate::{kind::KindId, object::View};

/// One controller's filters: for some kinds, whether a change to an object counts.
#[derive(Default)]
pub(crate) struct Filters(BTreeMap<KindId, Vec<Differs>>);

impl Filters {
    pub(crate) fn set(&mut self, kind: KindId, filters: &[Differs]) {
        if !filters.is_empty() {
            self.0.entry(kind).or_insert_with(|| filters.to_vec());
        }
    }

    /// Narrows the lenses that take in more than the pass named. What it selected or waited for always counts.
    pub(crate) fn narrow(&self, kind: KindId, lens: Lens) -> Lens {
        match lens {
            Lens::Whole | Lens::Fields(_) => self.of(kind).cloned().fold(lens, Lens::filtered),
            _ => lens,
        }
    }

    /// Whether a change is to be passed over. An object's coming, going and change of owner never are.
    pub(crate) fn ignore(&self, kind: KindId, old: Option<&View<'_>>, new: Option<&View<'_>>) -> bool {
        // Of a head too little is known to ask the filter.
        let Some((old, new)) = old.zip(new).filter(|(old, new)| !old.is_head() && !new.is_head()) else { return false };
        self.of(kind).any(|counts| !Lens::Ownership.differs(Some(old), Some(new)) && !counts(old, new))
    }

    fn of(&self, kind: KindId) -> impl Iterator<Item = &Differs> {
        self.0.get(&kind).into_iter().flatten()
    }
}
