//! Primaries that have left the view, and whose controller has yet to hear of it.
//!
//! A departed primary keeps its place under its name, as a finalizer would have kept the object. So its last passes
//! never overlap those of a successor, and a late retry cannot undo what the successor has made.

use std::{collections::VecDeque, sync::Arc};

use super::{Controller, ControllerId, Engine, primary::Primary};
use crate::{cache::Change, interest::PrimaryId, object::Object, queue::Cause};

/// How many departures a standby keeps for each controller. The leader has most likely heard of all the older ones.
const KEPT_ON_STANDBY: usize = 1000;

#[derive(Default)]
pub(super) struct Departures {
    /// Whether the controller wants to hear of them.
    wanted: bool,
    standing_by: bool,
    /// Whether there are other replicas at all.
    elected: bool,
    /// Those noted while standing by, oldest first. An id alone may have been given out again.
    noted: VecDeque<(PrimaryId, Arc<str>)>,
}

impl Departures {
    pub(super) fn are_wanted(&self) -> bool {
        self.wanted
    }
}

impl<M: Default> Engine<M> {
    pub(crate) fn hear_departures(&mut self, controller: ControllerId, wanted: bool) {
        self.controllers[controller].departures.wanted = wanted;
    }

    /// Says that another replica may be running the passes, or that from now on none is.
    pub(crate) fn stand_by(&mut self, standing_by: bool) {
        for Controller { departures, .. } in &mut self.controllers {
            (departures.standing_by, departures.elected) = (standing_by, true);
            departures
                .noted
                .retain(|(id, _)| self.primaries.get(*id).is_some_and(|it| !self.portion.includes(&it.key)));
        }
        let idle = self.primaries.iter().filter(|(_, primary)| primary.departed.is_some() && primary.run.is_none());
        for id in idle.map(|(id, _)| id).collect::<Vec<_>>() {
            if self.cache.get(&self.address(id)).is_some() {
                self.replace(id);
            }
        }
    }

    /// Follows a change under the name of the primary `id`. Returns whether that was all there is to do.
    pub(super) fn follow_departure(&mut self, id: PrimaryId, change: &Change) -> bool {
        let primary = &mut self.primaries[id];
        let departures = &self.controllers[primary.controller].departures;
        if !departures.wanted {
            return false;
        }
        if change.new.as_ref().is_some_and(|new| new.uid == primary.uid) {
            primary.departed = None;
            return false;
        }
        // Another leader may have heard of this, and have reconciled the successor since.
        let watch = self.cache.watch_of(change.address.kind, primary.key.namespace());
        let catching_up = watch.is_some_and(|watch| !self.cache.store(watch).sight().is_readable());
        let second_hand =
            departures.standing_by || !self.portion.includes(&primary.key) || (departures.elected && catching_up);
        if second_hand && change.new.is_some() {
            primary.departed = None;
            return false;
        }
        if let Some(last) = change.old.as_ref().filter(|old| old.uid == primary.uid) {
            primary.departed = Some(last.clone());
            match &mut primary.run {
                Some(run) => run.farewell = false,
                None => self.call_farewell(id),
            }
            self.note_on_standby(id);
        }
        true
    }

    /// Puts a departed primary in line, with nothing left of its passes but their memory.
    pub(super) fn call_farewell(&mut self, id: PrimaryId) {
        let address = self.address(id);
        self.audience.remove(id);
        self.primaries[id].retries = 0;
        self.controllers[self.primaries[id].controller].queue.push(id, Cause::Change(address));
    }

    /// To a primary of another shard, every replica is a standby.
    pub(super) fn note_on_standby(&mut self, id: PrimaryId) {
        let primary = &self.primaries[id];
        let Departures { standing_by, noted, .. } = &mut self.controllers[primary.controller].departures;
        let is_elsewhere = |primary: &Primary<M>| *standing_by || !self.portion.includes(&primary.key);
        if !is_elsewhere(primary) {
            return;
        }
        noted.push_back((id, primary.uid.clone()));
        if noted.len() > KEPT_ON_STANDBY
            && let Some((oldest, uid)) = noted.pop_front()
            && self.primaries.get(oldest).is_some_and(|it| it.uid == uid && it.departed.is_some() && it.run.is_none())
            && is_elsewhere(&self.primaries[oldest])
        {
            self.replace(oldest);
        }
    }

    /// Starts the reading of a pass for a departed primary, and gives its last known state.
    pub(super) fn begin_farewell(&mut self, id: PrimaryId) -> Option<Arc<Object>> {
        let primary = &mut self.primaries[id];
        let last = primary.departed.clone()?;
        primary.run.get_or_insert_default().farewell = true;
        Some(last)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use serde_json::json;

    use super::*;
    use crate::{
        cache::WatchId,
        engine::{Ending, Next, Start, fixture},
    };

    const DONE: Ending = Ending { complete: true, next: Next::Never };
    const FAILED: Ending = Ending { complete: false, next: Next::RetryAfter(Duration::ZERO) };

    /// An object's UID is its name and a digit.
    struct Bench {
        engine: Engine<()>,
        watch: WatchId,
        version: u64,
    }

    impl Bench {
        fn new() -> Self {
            let (mut engine, _, watch) = fixture::engine(2);
            engine.hear_departures(0, true);
            engine.feed(watch, |store| {
                store.begin_list();
                store.end_list("1".into());
            });
            Self { engine, watch, version: 1 }
        }

        /// Events such as `+a1 -a1`.
        fn watch(&mut self, events: &str) {
            for (sign, uid) in events.split(' ').map(|event| event.split_at(1)) {
                self.version += 1;
                let (name, version) = (&uid[..uid.len() - 1], self.version.to_string());
                let metadata = json!({"name": name, "namespace": "n", "uid": uid, "resourceVersion": version});
                let object = Object::from_value(&json!({ "metadata": metadata }));
                self.engine.feed(self.watch, |store| store.watched(object, sign == "-"));
            }
        }

        fn start(&mut self) -> Option<Start<()>> {
            self.engine.poll_pass(Instant::now())
        }

        fn finish(&mut self, pass: &Start<()>, ending: Ending) {
            self.engine.finish(pass.id, ending, (), Instant::now());
        }

        /// The passes that are due, such as `+a1 -a1`.
        fn drain(&mut self) -> String {
            let passes = std::iter::from_fn(|| {
                let pass = self.start()?;
                let sign = if pass.farewell { '-' } else { '+' };
                self.finish(&pass, DONE);
                Some(format!("{sign}{}", pass.object.uid))
            });
            passes.collect::<Vec<_>>().join(" ")
        }
    }

    #[test]
    fn a_successor_waits_for_the_running_pass_the_farewell_and_its_retries() {
        let mut bench = Bench::new();
        bench.watch("+a1");
        let mut running = bench.start().unwrap();
        bench.watch("-a1 +a2");
        for attempt in 0..3 {
            assert!(bench.start().is_none());
            bench.finish(&running, FAILED);
            running = bench.start().unwrap();
            assert_eq!((&*running.object.uid, running.attempt), ("a1", attempt));
        }
        bench.finish(&running, DONE);
        assert_eq!(bench.drain(), "+a2");
        bench.watch("-a2");
        assert_eq!(bench.drain(), "-a2");
        assert!(bench.engine.is_empty());
    }

    #[test]
    fn a_primary_that_comes_back_into_view_is_reconciled_again() {
        let mut bench = Bench::new();
        bench.watch("+a1 -a1 +a1");
        assert_eq!(bench.drain(), "+a1");

        bench.watch("-a1");
        let farewell = bench.start().unwrap();
        bench.watch("+a1");
        bench.finish(&farewell, DONE);
        assert_eq!(bench.drain(), "+a1");
    }

    #[test]
    fn a_deletion_is_not_lost_in_a_farewell_that_had_found_the_primary_alive() {
        let mut bench = Bench::new();
        bench.watch("+a1 -a1");
        let farewell = bench.start().unwrap();
        bench.watch("+a1 -a1");
        bench.finish(&farewell, DONE);
        assert_eq!(bench.drain(), "-a1");
    }

    #[test]
    fn a_standby_keeps_only_the_latest_departures_and_none_that_has_a_successor() {
        let mut bench = Bench::new();
        bench.engine.stand_by(true);
        bench.watch("+a1 -a1 +a2");
        (0..3 * KEPT_ON_STANDBY).for_each(|n| bench.watch(&format!("+{n}x1 -{n}x1")));
        assert_eq!(bench.engine.primaries.len(), KEPT_ON_STANDBY + 1);

        bench.engine.stand_by(false);
        let latest: String = (2 * KEPT_ON_STANDBY..3 * KEPT_ON_STANDBY).map(|n| format!(" -{n}x1")).collect();
        assert_eq!(bench.drain(), format!("+a2{latest}"));
    }
}
