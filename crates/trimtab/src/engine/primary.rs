//! What the engine keeps for each primary.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::ControllerId;
use crate::{
    cache::{Cache, Change},
    interest::{Filters, Interests, Reading, SetLens},
    kind::Address,
    object::{Key, Object},
    queue::Bucket,
};

pub(super) struct Primary<M> {
    pub(super) controller: ControllerId,
    pub(super) key: Key,
    pub(super) uid: Arc<str>,
    /// Timed retries since the last pass that did not fail.
    pub(super) retries: u32,
    pub(super) bucket: Bucket,
    /// Whether any version has been seen to orphan its children. The garbage collector soon removes the sign.
    pub(super) orphans: bool,
    pub(super) memory: M,
    /// Its last known state, from when it left the view until its controller has heard of that.
    pub(super) departed: Option<Arc<Object>>,
    pub(super) run: Option<Box<Run>>,
}

impl<M: Default> Primary<M> {
    pub(super) fn new(controller: ControllerId, object: &Object) -> Self {
        let (key, uid) = (object.key.clone(), object.uid.clone());
        Self {
            controller,
            key,
            uid,
            retries: 0,
            bucket: Bucket::default(),
            orphans: object.is_orphaning(),
            memory: M::default(),
            departed: None,
            run: None,
        }
    }
}

/// A pass in progress.
#[derive(Default)]
pub(super) struct Run {
    pub(super) reading: Reading,
    pub(super) waited: Duration,
    /// Whether it is for a departed primary, and no other departure has come since.
    pub(super) farewell: bool,
    /// Changes under the interests of earlier passes. They matter only if this pass ends before it gets there.
    disturbances: BTreeMap<Address, Disturbance>,
}

struct Disturbance {
    /// The object as it was when the pass started.
    at_start: Option<Arc<Object>>,
    /// The sets that saw it change.
    sets: Vec<SetLens>,
}

impl Run {
    pub(super) fn note(&mut self, earlier: &Interests, change: &Change) {
        let first = || Disturbance { at_start: change.old.clone(), sets: Vec::new() };
        let disturbance = self.disturbances.entry(change.address.clone()).or_insert_with(first);
        for set in earlier.sets_seeing(change) {
            if !disturbance.sets.contains(set) {
                disturbance.sets.push(set.clone());
            }
        }
    }

    /// The primary's interests from now on, and the change that calls for another pass at once, if there is one.
    pub(super) fn conclude(
        self,
        earlier: Interests,
        complete: bool,
        cache: &Cache,
        filters: &Filters,
    ) -> (Interests, Option<Address>) {
        let outdated = self.reading.outdated_by(cache, filters);
        if complete {
            return (self.reading.into_interests(), outdated);
        }
        let missed = |(address, disturbance): &(&Address, &Disturbance)| {
            let (kind, at_start, present) =
                (cache.kind(address.kind), disturbance.at_start.as_ref(), cache.get(address));
            !self.reading.visited(address)
                && (earlier.lenses(address).iter().any(|lens| lens.tells_apart(kind, at_start, present))
                    || disturbance.sets.iter().any(|set| !self.reading.visited_set(set)))
        };
        let outdated = outdated.or_else(|| self.disturbances.iter().find(missed).map(|(address, _)| address.clone()));
        (earlier.extended_by(self.reading), outdated)
    }
}
