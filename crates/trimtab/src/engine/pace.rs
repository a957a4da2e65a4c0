//! What holds passes back besides the number of workers, and the figures on how they go.

use std::time::{Duration, Instant};

use slab::Slab;

use super::{Controller, ControllerId, Engine, primary::Primary, shards::Portion};
use crate::{
    cache::Cache,
    interest::PrimaryId,
    queue::{Length, Rate, Turn},
};

#[derive(Default)]
pub(super) struct Pace {
    /// For each primary.
    rate: Option<Rate>,
    pub(super) retries: u64,
    pub(super) wakeups_avoided: u64,
}

/// One controller's figures, for the metrics.
pub(crate) struct Load {
    pub(crate) workers: usize,
    pub(crate) queue: Length,
    pub(crate) retries: u64,
    pub(crate) wakeups_avoided: u64,
}

impl Controller {
    /// The first in line that can be seen and is within its rate. Those before it wait, and keep their cause.
    pub(super) fn next_turn<M>(
        &mut self,
        primaries: &mut Slab<Primary<M>>,
        cache: &Cache,
        portion: &Portion,
        now: Instant,
    ) -> Option<Turn> {
        loop {
            let turn = self.queue.pop()?;
            let key = &primaries[turn.primary].key;
            // It is put in line again if its shard comes here.
            if !portion.includes(key) {
                continue;
            }
            if !self.sees_namespace(cache, key.namespace()) {
                self.parked.insert(key.clone(), turn.cause);
                continue;
            }
            self.parked.remove(key);
            match self.pace.rate.map_or(Ok(()), |rate| rate.take(&mut primaries[turn.primary].bucket, now)) {
                Ok(()) => return Some(turn),
                Err(due) => self.queue.schedule(turn.primary, turn.cause, due),
            }
        }
    }
}

impl<M> Engine<M> {
    pub(crate) fn limit_rate(&mut self, controller: ControllerId, rate: Option<Rate>) {
        self.controllers[controller].pace.rate = rate;
    }

    /// Takes away the precedence of the changes that are in line. Their passes still run.
    pub(crate) fn demote_changes(&mut self) {
        self.controllers.iter_mut().for_each(|controller| controller.queue.demote_changes());
    }

    /// Says when the next input arrives, for [`waited`](Self::waited). No decision depends on it.
    pub(crate) fn note_time(&mut self, now: Instant) {
        self.controllers.iter_mut().for_each(|controller| controller.queue.note_time(now));
    }

    /// How long a running pass was in line.
    pub(crate) fn waited(&self, id: PrimaryId) -> Duration {
        self.primaries[id].run.as_ref().map_or(Duration::ZERO, |run| run.waited)
    }

    pub(crate) fn load(&self, controller: ControllerId) -> Load {
        let Controller { terms, queue, pace, .. } = &self.controllers[controller];
        let Pace { retries, wakeups_avoided, .. } = *pace;
        Load { workers: terms.workers, queue: queue.length(), retries, wakeups_avoided }
    }
}
