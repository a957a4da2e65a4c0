//! Which primaries are this replica's, when replicas share the work.
//!
//! A shard is given up at once. One that is gained waits until the dispatcher accepts it, because the last owner's
//! writes may not have come down the watches yet.

use super::{ControllerId, Engine};
use crate::{
    cache::{Query, Store},
    interest::PrimaryId,
    object::Key,
    queue::Cause,
    shard::Shards,
};

/// `None` for an operator that is not sharded.
#[derive(Default)]
pub(super) struct Portion(Option<Assignment>);

#[derive(Default)]
struct Assignment {
    offered: Shards,
    /// The part of that in which passes may start.
    accepted: Shards,
}

impl Portion {
    pub(super) fn includes(&self, primary: &Key) -> bool {
        self.0.as_ref().is_none_or(|assignment| assignment.accepted.contains(&primary.shard()))
    }
}

impl<M: Default> Engine<M> {
    /// Call for every controller before anything is listed. No pass starts until shards are offered and accepted.
    pub(crate) fn shard(&mut self, controller: ControllerId, name: &str) {
        self.portion.0.get_or_insert_default();
        let controller = &self.controllers[controller];
        self.cache.split(name, controller.terms.kind);
        // Any object may map to a primary of ours, and any primary's last state may be needed for its farewell.
        let mapped = controller.terms.mappers.iter().map(|(kind, _)| *kind);
        for kind in mapped.chain(controller.departures.are_wanted().then_some(controller.terms.kind)) {
            self.cache.share_kind(kind);
        }
    }

    /// The shards in which a pass is running.
    pub(crate) fn busy_shards(&self) -> Shards {
        let running = self.primaries.iter().filter(|(_, primary)| primary.run.is_some());
        running.map(|(_, primary)| primary.key.shard()).collect()
    }

    /// From now on no pass starts outside `shards`. Those that are running go on, and keep their objects.
    pub(crate) fn offer_shards(&mut self, shards: &Shards) {
        let busy = self.busy_shards();
        let Some(Assignment { offered, accepted }) = &mut self.portion.0 else { return };
        let lost = &*accepted - shards;
        (*offered, *accepted) = (shards.clone(), &*accepted & shards);
        self.cache.hold_shards(&*accepted | &busy);
        self.idle_in(&lost).into_iter().for_each(|id| self.let_go(id));
    }

    pub(crate) fn has_new_shards(&self) -> bool {
        self.portion.0.as_ref().is_some_and(|assignment| assignment.accepted.len() < assignment.offered.len())
    }

    pub(crate) fn shards_accepted(&self) -> Option<usize> {
        self.portion.0.as_ref().map(|assignment| assignment.accepted.len())
    }

    /// Puts the primaries of the new shards in line. Returns whether there can be any pass at all, in which case every
    /// kind must be listed again before the next one.
    pub(crate) fn accept_shards(&mut self) -> bool {
        let busy = self.busy_shards();
        let Some(Assignment { offered, accepted }) = &mut self.portion.0 else { return true };
        let (gained, has_any) = (&*offered - accepted, !offered.is_empty());
        accepted.clone_from(offered);
        self.cache.hold_shards(&*accepted | &busy);

        // Of another replica's primaries, only those that may need a farewell are known already.
        for id in self.idle_in(&gained) {
            self.controllers[self.primaries[id].controller].queue.push(id, Cause::Start);
        }
        for controller in (0..self.controllers.len()).filter(|_| !gained.is_empty()) {
            let kind = self.controllers[controller].terms.kind;
            // Stubs become whole, and their primaries known, only with that list.
            self.cache.watches(kind, None).into_iter().for_each(|watch| self.feed(watch, Store::require_list));
            for (key, object) in self.cache.members(&Query::all(kind)) {
                if !self.controllers[controller].primaries.contains_key(&key) {
                    self.admit(controller, &object, Cause::Start);
                }
            }
        }
        has_any
    }

    fn idle_in(&self, shards: &Shards) -> Vec<PrimaryId> {
        let idle = self.primaries.iter().filter(|(_, primary)| !shards.is_empty() && primary.run.is_none());
        idle.filter(|(_, primary)| shards.contains(&primary.key.shard())).map(|(id, _)| id).collect()
    }

    /// Forgets all that the passes of a primary have left, since another replica's will follow.
    pub(super) fn let_go(&mut self, id: PrimaryId) {
        if self.primaries[id].departed.is_some() && self.cache.get(&self.address(id)).is_none() {
            self.call_farewell(id);
            return self.note_on_standby(id);
        }
        self.replace(id);
    }
}
