//! The engine's state, for those who only look.

use std::time::Instant;

use super::{ControllerId, Engine};
use crate::{
    interest::{Interests, PrimaryId},
    object::Key,
    queue::Cause,
};

/// One primary as it stands.
pub(crate) struct Glimpse<'a, M> {
    pub(crate) id: PrimaryId,
    pub(crate) controller: ControllerId,
    pub(crate) key: &'a Key,
    pub(crate) uid: &'a str,
    /// Empty while a pass has it.
    pub(crate) memory: &'a M,
    pub(crate) position: Position,
}

#[derive(Clone)]
pub(crate) enum Position {
    Running,
    InLine(Cause),
    Timed(Cause, Instant),
    /// Its turn has come, but its namespace cannot be seen.
    Parked,
    AtRest,
}

impl<M> Engine<M> {
    /// Those of other replicas' shards are left out.
    pub(crate) fn glimpses(&self) -> impl Iterator<Item = Glimpse<'_, M>> {
        self.primaries.iter().filter(|(_, primary)| self.has_shard_of(&primary.key)).map(|(id, primary)| {
            let controller = &self.controllers[primary.controller];
            let position = match controller.queue.place_of(id) {
                _ if primary.run.is_some() => Position::Running,
                Some((cause, None)) => Position::InLine(cause.clone()),
                Some((cause, Some(due))) => Position::Timed(cause.clone(), due),
                None if controller.parked.contains_key(&primary.key) => Position::Parked,
                None => Position::AtRest,
            };
            let (key, uid, memory) = (&primary.key, &*primary.uid, &primary.memory);
            Glimpse { id, controller: primary.controller, key, uid, memory, position }
        })
    }

    /// Whether a primary of this name would fall to this replica, and not to another shard's.
    /// The primaries of other shards that are `wanted`.
    pub(crate) fn elsewhere(&self, wanted: impl Fn(&Key) -> bool) -> Vec<(ControllerId, Key)> {
        let mut found = Vec::new();
        for (id, controller) in self.controllers.iter().enumerate() {
            let watches = self.cache.watches(controller.terms.kind, None);
            let keys = watches.into_iter().flat_map(|watch| self.cache.store(watch).keys());
            found.extend(keys.filter(|key| wanted(key) && !self.has_shard_of(key)).map(|key| (id, key.clone())));
        }
        found
    }

    pub(crate) fn has_shard_of(&self, primary: &Key) -> bool {
        self.portion.includes(primary)
    }

    pub(crate) fn interests(&self, id: PrimaryId) -> Option<&Interests> {
        self.audience.of(id)
    }
}
