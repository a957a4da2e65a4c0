//! Everything that a source decides, with no I/O and no clock: what a key reads as, what to poll, and whom to wake.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    facts::{Facts, Moment},
    schedule::{Due, Job, Limits, Schedule},
};
use crate::{Error, Result, error::contain};

/// A key, for as long as some primary depends on it. It is also the job of polling that key. None is used twice.
pub(super) type SlotId = Job;

/// The job of asking for all keys at once.
const WHOLE: Job = 0;

/// What a read gives: the value or its absence, or why the source cannot say.
pub(super) type Answer<V> = Result<Option<Arc<V>>>;

pub(super) type IntervalFor<V> = Box<dyn Fn(&V) -> Option<Duration> + Send>;

/// Where the values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    PollAll,
    PollEach,
    Follow,
    Pushed,
}

/// A poll that the caller must run, and then [`finish`](State::finish) unless the term ends.
pub(super) struct Ticket<K> {
    /// `None` stands for all.
    pub(super) key: Option<K>,
    pub(super) began: Moment,
    job: Job,
}

/// What a poll found.
pub(super) enum Found<K, V> {
    One(Option<V>),
    All(HashMap<K, V>),
}

/// What has happened to a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Answer(SlotId),
    Dropped(SlotId),
}

struct Slot<K, V> {
    key: K,
    /// The last answer that its readers could have had.
    shown: Option<Answer<V>>,
}

pub(super) struct State<K, V> {
    pub(super) mode: Mode,
    pub(super) interval: Duration,
    pub(super) interval_for: Option<IntervalFor<V>>,
    pub(super) schedule: Schedule,
    facts: Facts<K, V>,
    slots: HashMap<SlotId, Slot<K, V>>,
    ids: HashMap<K, SlotId>,
    changes: Vec<Change>,
    term_began: Option<Instant>,
}

impl<K: Clone + Eq + Hash, V: PartialEq> State<K, V> {
    pub(super) fn new(mode: Mode, interval: Duration, limits: Limits, rng: fastrand::Rng) -> Self {
        let (slots, ids, changes) = Default::default();
        let (schedule, facts) = (Schedule::new(limits, rng), Facts::new());
        Self { mode, interval, interval_for: None, schedule, facts, slots, ids, changes, term_began: None }
    }

    /// Another replica may have written meanwhile, so whatever can be asked for again is. Readers are woken only by
    /// answers that differ from those of the last term.
    pub(super) fn begin_term(&mut self, now: Instant) {
        self.end_term();
        self.term_began = Some(now);
        match self.mode {
            Mode::PollAll | Mode::Follow => self.schedule.hasten(WHOLE, Due::At(now)),
            Mode::PollEach => self.slots.keys().for_each(|id| self.schedule.hasten(*id, Due::At(now))),
            Mode::Pushed => {}
        }
    }

    pub(super) fn end_term(&mut self) {
        self.term_began = None;
        self.schedule.clear();
        if self.mode != Mode::Pushed {
            self.facts.forget_all();
        }
    }

    pub(super) fn term_began(&self) -> Option<Instant> {
        self.term_began
    }

    /// The slot for `key`, which is made if there is none.
    pub(super) fn open(&mut self, key: &K) -> SlotId {
        self.ids.get(key).copied().unwrap_or_else(|| {
            let id = self.facts.tick();
            self.slots.insert(id, Slot { key: key.clone(), shown: self.answer(key, id) });
            self.ids.insert(key.clone(), id);
            id
        })
    }

    /// Gives nothing while the first answer is still to come.
    pub(super) fn read(&mut self, id: SlotId, now: Instant) -> Option<Answer<V>> {
        let answer = self.answer(&self.slots.get(&id)?.key, id);
        if answer.is_none() && self.mode != Mode::Pushed {
            self.schedule.hasten(self.job(id), Due::Awaited(now));
        }
        answer
    }

    /// A reader has gone without the answer, so any answer is news.
    pub(super) fn missed(&mut self, id: SlotId) {
        self.slots.entry(id).and_modify(|slot| slot.shown = None);
        self.settle(id);
    }

    fn answer(&self, key: &K, id: SlotId) -> Option<Answer<V>> {
        let trouble = self.schedule.trouble(self.job(id));
        let fact = self.facts.get(key).filter(|fact| trouble.is_none_or(|trouble| fact.at > trouble.expired));
        fact.map(|fact| Ok(fact.value)).or_else(|| Some(Err(trouble?.error.clone())))
    }

    fn job(&self, id: SlotId) -> Job {
        if self.mode == Mode::PollEach { id } else { WHOLE }
    }

    /// Takes a value that is newer than any poll begun so far.
    pub(super) fn write(&mut self, key: K, value: Option<V>, now: Instant) {
        let id = self.ids.get(&key).copied();
        if self.mode == Mode::PollEach && id.is_none() {
            return;
        }
        if matches!(self.mode, Mode::PollAll | Mode::PollEach) && self.term_began.is_some() {
            self.schedule.repeat(id.map_or(WHOLE, |id| self.job(id)), self.delay(value.iter()), now);
        }
        // An absence is kept only where it says more than that the key is not among all the others.
        if value.is_none() && self.mode != Mode::PollAll && self.knows_all() && self.schedule.trouble(WHOLE).is_none() {
            self.facts.forget(&key);
        } else {
            let at = self.facts.tick();
            self.facts.learn(key, value, at);
        }
        id.into_iter().for_each(|id| self.settle(id));
    }

    /// [`write`](Self::write) for every key there is.
    pub(super) fn write_all(&mut self, mut values: HashMap<K, V>, now: Instant) {
        if self.mode == Mode::PollEach {
            for key in self.ids.keys().cloned().collect::<Vec<_>>() {
                let value = values.remove(&key);
                self.write(key, value, now);
            }
            return;
        }
        if self.mode == Mode::Follow {
            self.schedule.recovered(WHOLE);
        }
        let at = self.facts.tick();
        self.facts.learn_all(values, at);
        self.settle_job(WHOLE);
    }

    /// The next poll that is due and within the limit. A key that is no longer read is dropped instead.
    pub(super) fn start(&mut self, now: Instant, mut is_read: impl FnMut(SlotId) -> bool) -> Option<Ticket<K>> {
        self.term_began?;
        loop {
            let job = self.schedule.start(now)?;
            if job == WHOLE || is_read(job) {
                let key = self.slots.get(&job).map(|slot| slot.key.clone());
                return Some(Ticket { key, began: self.facts.tick(), job });
            }
            self.close(job);
        }
    }

    pub(super) fn finish(&mut self, ticket: Ticket<K>, result: Result<Found<K, V>>, now: Instant) {
        let Ticket { key, began, job } = ticket;
        match (result, key) {
            (Ok(Found::All(values)), _) => {
                self.facts.learn_all(values, began);
                self.schedule.succeeded(job, self.delay(self.facts.values()), now);
            }
            (Ok(Found::One(value)), Some(key)) => {
                self.facts.learn(key.clone(), value, began);
                let newest = self.facts.get(&key).and_then(|fact| fact.value);
                self.schedule.succeeded(job, self.delay(newest.as_deref().into_iter()), now);
            }
            (Ok(Found::One(_)), None) => unreachable!("one key is asked for by a ticket that names it"),
            (Err(error), _) => self.schedule.failed(job, error, self.facts.tick(), now),
        }
        self.settle_job(job);
    }

    /// The shortest that any of `values` asks for.
    fn delay<'a>(&self, values: impl Iterator<Item = &'a V>) -> Duration
    where
        V: 'a,
    {
        let Some(interval_for) = &self.interval_for else { return self.interval };
        let asked = |value| contain(|| interval_for(value)).flatten().unwrap_or(self.interval);
        values.map(asked).min().unwrap_or(self.interval)
    }

    fn settle_job(&mut self, job: Job) {
        let ids = if job == WHOLE { self.slots.keys().copied().collect() } else { vec![job] };
        ids.into_iter().for_each(|id| self.settle(id));
    }

    /// Notes a change if the slot no longer reads as it did. One failure reads as any other.
    fn settle(&mut self, id: SlotId) {
        let answer = self.slots.get(&id).and_then(|slot| self.answer(&slot.key, id));
        let (Some(answer), Some(slot)) = (answer, self.slots.get_mut(&id)) else { return };
        let same = match (&slot.shown, &answer) {
            (Some(Ok(Some(old))), Ok(Some(new))) => Arc::ptr_eq(old, new) || contain(|| old == new) == Some(true),
            (Some(Ok(None)), Ok(None)) | (Some(Err(_)), Err(_)) => true,
            _ => false,
        };
        slot.shown = Some(answer);
        if !same {
            self.changes.push(Change::Answer(id));
        }
    }

    /// Drops the keys that are no longer read, but for those whose poll is still to end.
    pub(super) fn sweep(&mut self, mut is_read: impl FnMut(SlotId) -> bool) {
        let unread = self.slots.keys().copied().filter(|id| !self.schedule.is_running(*id) && !is_read(*id));
        unread.collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
    }

    fn close(&mut self, id: SlotId) {
        let Some(slot) = self.slots.remove(&id) else { return };
        self.ids.remove(&slot.key);
        self.schedule.remove(id);
        if self.mode == Mode::PollEach {
            self.facts.forget(&slot.key);
        }
        self.changes.push(Change::Dropped(id));
    }

    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(super) fn keys_read(&self) -> usize {
        self.slots.len()
    }

    /// Whether the source has given all its values since `moment`.
    pub(super) fn answered_since(&self, moment: Moment) -> bool {
        self.facts.complete() > Some(moment)
    }

    /// Whether every key can be read.
    pub(super) fn knows_all(&self) -> bool {
        self.answered_since(self.schedule.trouble(WHOLE).map_or(0, |trouble| trouble.expired))
    }

    /// The failure of the source as a whole, if it keeps keys from being read.
    pub(super) fn blinded_by(&self) -> Option<&Error> {
        self.schedule.trouble(WHOLE).filter(|_| !self.knows_all()).map(|trouble| &trouble.error)
    }

    /// How many keys, values and absences are held.
    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.slots.len() + self.ids.len() + self.facts.len()
    }
}
