//! What a running pass has seen.

use std::{collections::BTreeMap, sync::Arc};

use super::{Depth, Filters, Interests, Lens, SetLens};
use crate::{
    cache::{Cache, Members},
    kind::{Address, KindId},
    object::{Key, Object, View},
};

/// One look at one object, or at its absence.
struct Look {
    lens: Lens,
    seen: Option<Arc<Object>>,
}

/// A write of the pass's own. It carried the version of `before` as a precondition, so nothing lies between the two.
pub(crate) struct Step {
    pub(crate) address: Address,
    pub(crate) before: Option<Arc<Object>>,
    pub(crate) after: Option<Arc<Object>>,
}

/// Every look of one pass, with what it showed. A thing seen in two states has two looks, which cannot both hold.
#[derive(Default)]
pub(crate) struct Reading {
    objects: BTreeMap<Address, Vec<Look>>,
    sets: Vec<(SetLens, Members)>,
    /// Where the pass wrote over a change that it had not seen. The view may never show that change again.
    overtaken: Option<Address>,
    /// What the looks do not keep: both ends of each write, fetched bodies, and objects outside a selector.
    also_shown: Vec<(KindId, Arc<Object>)>,
}

impl Reading {
    pub(crate) fn look(&mut self, address: &Address, lens: Lens, seen: Option<&Arc<Object>>) {
        self.show(address.kind, seen.filter(|seen| seen.is_outside()));
        let seen = in_view(seen);
        let looks = self.objects.entry(address.clone()).or_default();
        let repeats = |look: &Look| look.lens.is(&lens) && look.seen.as_ref().map(Arc::as_ptr) == seen.map(Arc::as_ptr);
        if !looks.iter().any(repeats) {
            looks.push(Look { lens, seen: seen.cloned() });
        }
    }

    pub(crate) fn look_at_set(&mut self, lens: SetLens, members: Members) {
        let repeats =
            |(known, seen): &(SetLens, Members)| *known == lens && differences(known, seen, &members).next().is_none();
        if !self.sets.iter().any(repeats) {
            self.sets.push((lens, members));
        }
    }

    /// Adds to what is [`shown`](Self::shown), and to no interest.
    pub(crate) fn show<'a>(&mut self, kind: KindId, objects: impl IntoIterator<Item = &'a Arc<Object>>) {
        self.also_shown.extend(objects.into_iter().map(|object| (kind, object.clone())));
    }

    /// Moves each look that saw the start of `step` to its end, so that the pass's own write does not wake it.
    pub(crate) fn wrote(&mut self, cache: &Cache, step: &Step) {
        let address = &step.address;
        let [before, after] = &[&step.before, &step.after].map(|side| in_view(side.as_ref()).cloned());
        let kind = cache.kind(address.kind);
        let mut overtaken = false;
        self.show(address.kind, step.before.iter().chain(&step.after));

        for Look { lens, seen } in self.objects.entry(address.clone()).or_default() {
            // A look that ran alongside the write may already have seen its end.
            overtaken |= [before, after].iter().all(|side| lens.tells_apart(kind, seen.as_ref(), side.as_ref()));
            seen.clone_from(after);
        }

        for (lens, seen) in self.sets.iter_mut().filter(|(lens, _)| lens.query.kind == address.kind) {
            let [was, is] = [before, after].map(|side| {
                side.as_ref().filter(|object| lens.query.matches(object, &cache.terms(address.kind, object, true)))
            });
            overtaken |= [was, is].iter().all(|side| lens.differs(seen.get(&address.key), *side));
            overtaken |= lens.depth == Depth::Mapped && step.before.is_some() && was.is_none() && is.is_some();
            match is {
                Some(member) => seen.insert(address.key.clone(), member.clone()),
                None => seen.remove(&address.key),
            };
        }

        if overtaken {
            self.overtaken.get_or_insert_with(|| address.clone());
        }
    }

    /// Calls for another pass, whatever the view shows.
    pub(crate) fn outdate(&mut self, cause: Address) {
        self.overtaken.get_or_insert(cause);
    }

    /// The wake rule: something that the cache's present view shows differently from how the pass saw it.
    pub(crate) fn outdated_by(&self, cache: &Cache, filters: &Filters) -> Option<Address> {
        let in_objects = || {
            let outdated = |(address, looks): &(&Address, &Vec<Look>)| {
                let (kind, present) = (cache.kind(address.kind), cache.get(address));
                looks.iter().any(|look| look.lens.tells_apart(kind, look.seen.as_ref(), present))
            };
            self.objects.iter().find(outdated).map(|(address, _)| address.clone())
        };
        let in_set = |(lens, seen): &(SetLens, Members)| {
            let (kind, present) = (lens.query.kind, cache.members(&lens.query));
            let counts = |key: &&Key| {
                let [old, new] = [seen, &present].map(|side| side.get(*key).map(|it| View::new(cache.kind(kind), it)));
                !filters.ignore(kind, old.as_ref(), new.as_ref())
            };
            differences(lens, seen, &present).find(counts).map(|key| Address { kind, key: key.clone() })
        };
        self.overtaken.clone().or_else(in_objects).or_else(|| self.sets.iter().find_map(in_set))
    }

    /// Whether the pass has looked at this object or written it.
    pub(crate) fn visited(&self, address: &Address) -> bool {
        self.objects.contains_key(address)
    }

    /// Every version of every object that the pass has been shown, some more than once.
    pub(crate) fn shown(&self) -> impl Iterator<Item = (KindId, &Arc<Object>)> {
        let looks = self
            .objects
            .iter()
            .flat_map(|(address, looks)| looks.iter().filter_map(|look| Some((address.kind, look.seen.as_ref()?))));
        let sets = self.sets.iter().flat_map(|(lens, seen)| seen.values().map(|object| (lens.query.kind, object)));
        looks.chain(sets).chain(self.also_shown.iter().map(|(kind, object)| (*kind, object)))
    }

    pub(crate) fn visited_set(&self, lens: &SetLens) -> bool {
        self.sets.iter().any(|(known, _)| known == lens)
    }

    /// The looks without what they showed, which is all that is needed once they agree with the view.
    pub(crate) fn into_interests(self) -> Interests {
        let mut interests = Interests::default();
        interests.objects.reserve_exact(self.objects.len());
        for (Address { kind, key }, looks) in self.objects.into_iter().filter(|(_, looks)| !looks.is_empty()) {
            // The object's own key is held anyway.
            let key = looks.iter().find_map(|look| look.seen.as_ref()).map_or(key, |seen| seen.key.clone());
            let mut lenses = Vec::with_capacity(looks.len());
            lenses.extend(looks.into_iter().map(|look| look.lens));
            interests.objects.push((Address { kind, key }, lenses.into()));
        }
        interests.sets.reserve_exact(self.sets.len());
        interests.sets.extend(self.sets.into_iter().map(|(lens, _)| lens));
        interests
    }
}

/// What the view would show of an object that a request has returned.
fn in_view(object: Option<&Arc<Object>>) -> Option<&Arc<Object>> {
    object.filter(|object| !object.is_outside())
}

fn differences<'a>(lens: &'a SetLens, old: &'a Members, new: &'a Members) -> impl Iterator<Item = &'a Key> {
    old.keys().chain(new.keys()).filter(|key| lens.differs(old.get(key), new.get(key)))
}
