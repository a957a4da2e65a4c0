//! A source's state joined to a running operator: each key that is read has a signal, raised when its answer changes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    SourceKey, SourceValue,
    state::{Change, SlotId, State, Ticket},
};
use crate::{interest::Step, metrics::SourceMetrics, pass::Pass, shared::Shared};

/// Held by a running pass, whose interests the engine does not know until it ends.
pub(crate) type Hold = Arc<()>;

/// Locked before the engine, never after it.
pub(super) struct Hub<K, V> {
    pub(super) state: State<K, V>,
    pub(super) timeout: Duration,
    pub(super) link: Option<Link>,
}

pub(super) struct Link {
    pub(super) shared: Arc<Shared>,
    pub(super) metrics: SourceMetrics,
    topic: String,
    ties: HashMap<SlotId, Tie>,
}

#[derive(Default)]
struct Tie {
    hold: Hold,
    /// The last move of the signal.
    step: Option<Step>,
}

impl Link {
    pub(super) fn new(shared: &Arc<Shared>, name: &str) -> Self {
        let (metrics, topic) = (shared.metrics.source(name), format!("source:{name}"));
        Self { shared: shared.clone(), metrics, topic, ties: HashMap::default() }
    }

    fn is_read(&mut self, id: SlotId) -> bool {
        // In this order, because a pass lets go only once the engine has its interests.
        self.ties.get_mut(&id).is_some_and(|tie| Arc::get_mut(&mut tie.hold).is_none())
            || self.shared.engine().is_of_interest(&self.shared.signals.address(&self.topic, &id.to_string()))
    }

    fn spread(&mut self, change: Change) {
        match change {
            Change::Answer(id) => {
                self.ties.entry(id).or_default().step = Some(self.shared.signal(&self.topic, &id.to_string(), true));
            }
            Change::Dropped(id) => {
                self.ties.remove(&id);
                self.shared.signal(&self.topic, &id.to_string(), false);
            }
        }
    }
}

impl<K: SourceKey, V: SourceValue> Hub<K, V> {
    /// Changes the state, and wakes those whom that concerns.
    pub(super) fn edit<T>(&mut self, edit: impl FnOnce(&mut State<K, V>) -> T) -> T {
        let output = edit(&mut self.state);
        self.spread();
        output
    }

    fn spread(&mut self) {
        let changes = self.state.take_changes();
        if let Some(link) = &mut self.link {
            changes.into_iter().for_each(|change| link.spread(change));
        }
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<Ticket<K>> {
        let link = self.link.as_mut()?;
        let ticket = self.state.start(now, |id| link.is_read(id));
        self.spread();
        ticket
    }

    pub(super) fn sweep(&mut self) {
        self.state.sweep(|id| self.link.as_mut().is_some_and(|link| link.is_read(id)));
        self.spread();
    }

    /// The slot for `key`, kept for as long as `pass` runs. There is none for a pass that has outlived its operator.
    pub(super) fn open(&mut self, pass: &Pass, key: &K) -> Option<SlotId> {
        let link = self.link.as_mut().filter(|link| Arc::ptr_eq(&link.shared, &pass.shared))?;
        let id = self.state.open(key);
        pass.holds.lock().push(link.ties.entry(id).or_default().hold.clone());
        Some(id)
    }

    /// Makes the primary depend on the slot as it reads now.
    pub(super) fn heed(&self, pass: &Pass, id: SlotId) {
        if let Some(link) = &self.link {
            pass.heed(&link.topic, &id.to_string());
        }
    }

    /// Takes the slot's last change to be the pass's own. It is, too, if a poll came upon the pass's write first.
    pub(super) fn claim(&self, pass: &Pass, id: SlotId) {
        if let Some(step) = self.link.as_ref().and_then(|link| link.ties.get(&id)?.step.as_ref()) {
            pass.shared.engine().wrote(pass.id, step);
        }
    }
}
