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

#[cfg(test)]
mod tests {
    use std::{
        collections::{BTreeMap, BTreeSet},
        sync::Arc,
        time::Instant,
    };

    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cache::WatchId,
        engine::{Ending, Next, Start, fixture},
        format,
        kind::{Address, KindId},
        object::{Claim, Object},
        shard::Shard,
    };

    /// One replica, and the server that it watches.
    struct Bench {
        engine: Engine<()>,
        kind: KindId,
        watch: WatchId,
        stored: BTreeMap<Key, Arc<Object>>,
        version: u64,
    }

    impl Bench {
        fn new() -> Self {
            let (mut engine, kind, watch) = fixture::engine(4);
            engine.shard(0, "ours");
            let mut bench = Self { engine, kind, watch, stored: BTreeMap::new(), version: 1 };
            bench.list();
            bench
        }

        fn list(&mut self) {
            self.engine.feed(self.watch, Store::begin_list);
            for object in self.stored.values() {
                self.engine.feed(self.watch, |store| store.listed(object.clone()));
            }
            self.engine.feed(self.watch, |store| store.end_list(self.version.to_string().as_str().into()));
        }

        /// Creates or edits an object or, without `metadata`, deletes it.
        fn write(&mut self, key: &Key, metadata: Option<Value>) {
            self.version += 1;
            let (deleted, version) = (metadata.is_none(), self.version.to_string());
            // A stub is held in one way if its UID is a UUID, and in another if not.
            let fresh = match self.version % 4 {
                0 => version.clone(),
                _ => uuid::Uuid::from_u64_pair(7, self.version).to_string(),
            };
            let uid = self.stored.remove(key).map_or(fresh, |old| old.uid.to_string());
            let mut body = json!({"metadata": metadata, "data": {"edition": version}});
            let identity = [("namespace", "n"), ("name", key.name()), ("uid", &uid), ("resourceVersion", &version)];
            identity.into_iter().for_each(|(field, value)| body["metadata"][field] = value.into());
            let object = Object::from_value(&body);
            self.stored.extend((!deleted).then(|| (key.clone(), object.clone())));
            self.engine.feed(self.watch, |store| store.watched(object, deleted));
        }

        /// As the dispatcher does it.
        fn hold(&mut self, shards: &Shards) {
            self.engine.offer_shards(shards);
            if self.engine.has_new_shards() {
                self.engine.accept_shards();
                self.list();
            }
        }

        fn finish(&mut self, pass: Start<()>) {
            self.engine.finish(pass.id, Ending { complete: true, next: Next::Never }, (), Instant::now());
        }
    }

    #[test]
    fn a_replica_follows_and_serves_just_the_primaries_of_its_shards_however_those_come_and_go() {
        for seed in 0..200 {
            let (mut rng, mut bench, mut held) = (Rng::with_seed(seed), Bench::new(), Shards::new());
            let (mut running, mut served) = (Vec::new(), BTreeMap::new());
            for _ in 0..60 {
                let key = Key::new(Some("n"), &rng.u8(..8).to_string());
                match rng.u8(..8) {
                    0 => {
                        held = (0..=Shard::MAX).filter(|_| rng.bool()).collect();
                        // Another replica may have been at work on the rest.
                        served.retain(|key: &Key, _| {
                            held.contains(&key.shard()) || running.iter().any(|it: &Start<()>| it.object.key == *key)
                        });
                        bench.hold(&held);
                    }
                    1 => bench.write(&key, None),
                    2 | 3 => bench.write(&key, Some(json!({}))),
                    4 | 5 if !running.is_empty() => bench.finish(running.swap_remove(rng.usize(..running.len()))),
                    _ => {
                        let Some(pass) = bench.engine.poll_pass(Instant::now()) else { continue };
                        assert!(held.contains(&pass.object.key.shard()) && !pass.object.is_stub(), "seed {seed}");
                        served.insert(pass.object.key.clone(), pass.object.clone());
                        running.push(pass);
                    }
                }
            }
            running.into_iter().for_each(|pass| bench.finish(pass));
            while let Some(pass) = bench.engine.poll_pass(Instant::now()) {
                served.insert(pass.object.key.clone(), pass.object.clone());
                bench.finish(pass);
            }
            assert!(!bench.engine.has_work(), "seed {seed}: the dispatcher would sleep with primaries in line");

            let ours: BTreeSet<_> = bench.stored.keys().filter(|key| held.contains(&key.shard())).collect();
            let followed: BTreeSet<_> = bench.engine.primaries.iter().map(|(_, primary)| &primary.key).collect();
            assert_eq!(followed, ours, "seed {seed}");
            let is_served = |key: &Key| served.get(key).is_some_and(|seen| seen.is(&bench.stored[key]));
            assert!(ours.into_iter().all(is_served), "seed {seed}");
        }
    }

    #[test]
    fn a_child_with_no_owner_reference_is_whole_even_if_it_is_another_replicas_primary() {
        let (mut bench, key) = (Bench::new(), Key::new(Some("n"), "child"));
        let mut is_whole = |controller, references: Value| {
            let claim = json!({format::CLAIM: Claim::annotation(controller, "7", &key)});
            bench.write(&key, Some(json!({"annotations": claim, "ownerReferences": references})));
            !bench.engine.cache().get(&Address { kind: bench.kind, key: key.clone() }).unwrap().is_stub()
        };
        assert!(is_whole("ours", json!([])));
        assert!(!is_whole("ours", json!([{"name": "parent", "uid": "7"}])));
        assert!(!is_whole("another-operators", json!([])));
    }
}
