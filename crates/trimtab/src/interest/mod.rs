//! The wake rule: a primary runs again when the cache's view differs from what its last pass saw.
//!
//! While a pass runs, its [`Reading`] holds what it saw. When it ends, either that differs from the view and another
//! pass follows, or it is the view. So a primary at rest needs no snapshot or digest, only its lenses: a change wakes
//! it if one of them tells the old object from the new.

mod filter;
mod lens;
mod reading;

use std::{collections::BTreeSet, hash::BuildHasher};

use foldhash::{HashMap, fast::RandomState};

pub(crate) use self::{
    filter::Filters,
    lens::{Depth, Differs, Lens, SetLens},
    reading::{Reading, Step},
};
use crate::{
    cache::{Change, IndexId, Query},
    kind::{Address, KindId},
    object::View,
    sparse::Sparse,
};

/// A primary of one controller, for as long as the engine knows it.
pub(crate) type PrimaryId = usize;

/// All that one primary depends on.
#[derive(Default)]
pub(crate) struct Interests {
    /// Sorted by address.
    objects: Vec<(Address, Box<[Lens]>)>,
    sets: Vec<SetLens>,
}

impl Interests {
    pub(crate) fn lenses(&self, address: &Address) -> &[Lens] {
        self.objects.binary_search_by(|(known, _)| known.cmp(address)).map_or(&[], |at| &self.objects[at].1)
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = (&Address, &[Lens])> {
        self.objects.iter().map(|(address, lenses)| (address, &lenses[..]))
    }

    pub(crate) fn sets(&self) -> &[SetLens] {
        &self.sets
    }

    /// The set interests that see `change`.
    pub(crate) fn sets_seeing(&self, change: &Change) -> impl Iterator<Item = &SetLens> {
        self.sets.iter().filter(|lens| lens.query.kind == change.address.kind).filter(|lens| {
            let old = change.old.as_ref().filter(|old| lens.query.matches(old, &change.old_terms));
            let new = change.new.as_ref().filter(|new| lens.query.matches(new, &change.new_terms));
            lens.differs(old, new)
        })
    }

    pub(crate) fn see(
        &self,
        change: &Change,
        old: Option<&View<'_>>,
        new: Option<&View<'_>>,
        filters: &Filters,
    ) -> bool {
        let ignored = |set: &SetLens| {
            let holds = |side: Option<&View<'_>>, terms| side.is_some_and(|object| set.query.matches(object, terms));
            filters.ignore(change.address.kind, old, new)
                && holds(old, &change.old_terms)
                && holds(new, &change.new_terms)
        };
        self.lenses(&change.address).iter().any(|lens| lens.differs(old, new))
            || self.sets_seeing(change).any(|set| !ignored(set))
    }

    /// What follows a pass that ended early: its own interests, and those of earlier passes that it did not reach.
    pub(crate) fn extended_by(mut self, reading: Reading) -> Self {
        self.objects.retain(|(address, _)| !reading.visited(address));
        self.sets.retain(|lens| !reading.visited_set(lens));
        let fresh = reading.into_interests();
        self.objects.extend(fresh.objects);
        self.objects.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.sets.extend(fresh.sets);
        self
    }

    /// Drops the lenses on an object that is watched by other means.
    pub(crate) fn without(mut self, address: &Address, lens: &Lens) -> Self {
        self.objects.retain(|(known, lenses)| known != address || !lenses.iter().all(|known| known.is(lens)));
        self.objects.shrink_to_fit();
        self
    }
}

/// The narrowest thing that every member of a set has in common: hashes of what sort of thing, and of its value.
type Anchor = (u64, u64);

/// Everyone's interests, turned around: from a change to the few primaries that it might concern.
///
/// They are filed by hash, which is quick to search. A collision only adds a primary whose lenses then see nothing.
#[derive(Default)]
pub(crate) struct Audience {
    interests: HashMap<PrimaryId, Interests>,
    by_object: BTreeSet<(u64, PrimaryId)>,
    by_anchor: BTreeSet<(Anchor, PrimaryId)>,
    hasher: RandomState,
}

impl Audience {
    pub(crate) fn of(&self, primary: PrimaryId) -> Option<&Interests> {
        self.interests.get(&primary)
    }

    /// Gives a primary what `revise` makes of its interests. Most passes look at what the last one did.
    pub(crate) fn revise(&mut self, primary: PrimaryId, revise: impl FnOnce(Interests) -> Interests) {
        let earlier = self.interests.get_mut(&primary).map(std::mem::take).unwrap_or_default();
        let (old_objects, old_anchors) = self.places_of(&earlier);
        let interests = revise(earlier);
        let (new_objects, new_anchors) = self.places_of(&interests);
        refile(&mut self.by_object, primary, old_objects, new_objects);
        refile(&mut self.by_anchor, primary, old_anchors, new_anchors);
        self.interests.insert(primary, interests);
    }

    pub(crate) fn remove(&mut self, primary: PrimaryId) {
        self.revise(primary, |_| Interests::default());
        self.interests.remove(&primary);
        self.interests.shrink_if_sparse();
    }

    fn places_of(&self, interests: &Interests) -> (Vec<u64>, Vec<Anchor>) {
        let objects = interests.objects.iter().map(|(address, _)| self.hasher.hash_one(address));
        (objects.collect(), interests.sets.iter().map(|set| self.anchor_of(&set.query)).collect())
    }

    /// The primaries that looked at `address` by name.
    pub(crate) fn of_object(&self, address: &Address) -> impl Iterator<Item = PrimaryId> {
        let looked = |interests: &Interests| !interests.lenses(address).is_empty();
        self.near_object(address).filter(move |primary| self.of(*primary).is_some_and(looked))
    }

    /// The primaries with an interest that could see `change`, each once.
    pub(crate) fn near(&self, change: &Change) -> Vec<PrimaryId> {
        let Change { address, old_terms, new_terms, .. } = change;
        let places = [None, address.key.namespace()].map(|namespace| self.anchor(address.kind, None, namespace));
        let terms = old_terms.iter().chain(new_terms.iter().filter(|term| !old_terms.contains(term))).map(|term| {
            match self.anchor(address.kind, Some(term.index), term.value.as_deref()) {
                // An object that the index has no answer for could be under any value.
                (index, _) if term.value.is_none() => ((index, 0), (index, u64::MAX)),
                anchor => (anchor, anchor),
            }
        });
        let spans = places.into_iter().map(|anchor| (anchor, anchor)).chain(terms);
        let anchored = spans.flat_map(|(first, last)| self.by_anchor.range((first, 0)..=(last, PrimaryId::MAX)));

        let mut near: Vec<_> = self.near_object(address).chain(anchored.map(|(_, primary)| *primary)).collect();
        near.sort_unstable();
        near.dedup();
        near
    }

    fn near_object(&self, address: &Address) -> impl Iterator<Item = PrimaryId> {
        let hash = self.hasher.hash_one(address);
        self.by_object.range((hash, 0)..=(hash, PrimaryId::MAX)).map(|(_, primary)| *primary)
    }

    fn anchor_of(&self, query: &Query) -> Anchor {
        match &query.term {
            Some(term) => self.anchor(query.kind, Some(term.index), term.value.as_deref()),
            None => self.anchor(query.kind, None, query.namespace.as_deref()),
        }
    }

    /// With no index, `value` is a namespace, or `None` for the whole kind.
    fn anchor(&self, kind: KindId, index: Option<IndexId>, value: Option<&str>) -> Anchor {
        (self.hasher.hash_one((kind, index)), self.hasher.hash_one(value))
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.interests.is_empty() && self.by_object.is_empty() && self.by_anchor.is_empty()
    }
}

fn refile<Place: Ord>(files: &mut BTreeSet<(Place, PrimaryId)>, primary: PrimaryId, old: Vec<Place>, new: Vec<Place>) {
    if old != new {
        old.into_iter().for_each(|place| _ = files.remove(&(place, primary)));
        files.extend(new.into_iter().map(|place| (place, primary)));
    }
}
