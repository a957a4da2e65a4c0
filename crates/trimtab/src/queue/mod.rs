//! The order in which one controller's primaries run.

mod backoff;
mod rate;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use foldhash::HashMap;

pub(crate) use self::{
    backoff::Backoff,
    rate::{Bucket, Rate},
};
use crate::{interest::PrimaryId, kind::Address, sparse::Sparse};

/// While both lanes wait, one pass in this many comes from the backlog, so that neither can starve the other.
const BACKLOG_SHARE: u64 = 4;

/// Why a pass runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The primary was there when the operator started.
    Start,
    /// This object is not as the last pass saw it.
    Change(Address),
    /// The last pass failed.
    Retry,
    /// The last pass asked for another.
    Schedule,
}

impl Cause {
    fn is_fresh(&self) -> bool {
        matches!(self, Self::Change(_))
    }
}

/// A primary whose turn has come.
pub(crate) struct Turn {
    pub(crate) primary: PrimaryId,
    pub(crate) cause: Cause,
    pub(crate) waited: Duration,
}

/// How many are in each lane, and how many have ever joined the line.
pub(crate) struct Length {
    pub(crate) changes: usize,
    pub(crate) backlog: usize,
    pub(crate) adds: u64,
}

enum Place {
    Line { number: u64, since: Option<Instant> },
    Timer { due: Instant },
}

/// Holds each primary at most once: in line, or waiting for a time.
#[derive(Default)]
pub(crate) struct Queue {
    places: HashMap<PrimaryId, (Place, Cause)>,
    fresh: BTreeMap<u64, PrimaryId>,
    backlog: BTreeMap<u64, PrimaryId>,
    timers: BTreeSet<(Instant, PrimaryId)>,
    numbers_given: u64,
    turns_given: u64,
    /// The latest time that it was told. Only the measure of waiting depends on it.
    now: Option<Instant>,
}

impl Queue {
    /// Puts `primary` in line. One that is there already keeps its place, unless a change lifts it from the backlog.
    pub(crate) fn push(&mut self, primary: PrimaryId, cause: Cause) {
        if let Some((Place::Line { .. }, known)) = self.places.get(&primary)
            && (known.is_fresh() || !cause.is_fresh())
        {
            return;
        }
        self.remove(primary);
        self.numbers_given += 1;
        let number = self.numbers_given;
        self.lane(&cause).insert(number, primary);
        self.places.insert(primary, (Place::Line { number, since: self.now }, cause));
    }

    /// Puts `primary` in line at `due`, or when it is pushed, whichever comes first.
    pub(crate) fn schedule(&mut self, primary: PrimaryId, cause: Cause, due: Instant) {
        self.remove(primary);
        self.timers.insert((due, primary));
        self.places.insert(primary, (Place::Timer { due }, cause));
    }

    pub(crate) fn remove(&mut self, primary: PrimaryId) -> Option<Cause> {
        let (place, cause) = self.places.remove(&primary)?;
        self.places.shrink_if_sparse();
        match place {
            Place::Line { number, .. } => _ = self.lane(&cause).remove(&number),
            Place::Timer { due } => _ = self.timers.remove(&(due, primary)),
        }
        Some(cause)
    }

    /// Moves every change to the backlog.
    pub(crate) fn demote_changes(&mut self) {
        for (number, primary) in std::mem::take(&mut self.fresh) {
            self.backlog.insert(number, primary);
            self.places.entry(primary).and_modify(|(_, cause)| *cause = Cause::Start);
        }
    }

    pub(crate) fn note_time(&mut self, now: Instant) {
        self.now = Some(now);
    }

    /// Puts those whose time has come in line.
    pub(crate) fn handle_time(&mut self, now: Instant) {
        self.note_time(now);
        while let Some(&(_, primary)) = self.timers.first().filter(|(due, _)| *due <= now) {
            if let Some(cause) = self.remove(primary) {
                self.push(primary, cause);
            }
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Turn> {
        let backlog_first = (self.turns_given + 1).is_multiple_of(BACKLOG_SHARE);
        let lanes = if backlog_first { [&self.backlog, &self.fresh] } else { [&self.fresh, &self.backlog] };
        let primary = *lanes.iter().find_map(|lane| lane.values().next())?;
        self.turns_given += 1;
        let waited = match (self.places.get(&primary), self.now) {
            (Some((Place::Line { since: Some(since), .. }, _)), Some(now)) => now - *since,
            _ => Duration::ZERO,
        };
        Some(Turn { primary, cause: self.remove(primary)?, waited })
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Why `primary` will run and, unless it is in line already, when.
    pub(crate) fn place_of(&self, primary: PrimaryId) -> Option<(&Cause, Option<Instant>)> {
        let (place, cause) = self.places.get(&primary)?;
        Some((cause, if let Place::Timer { due } = place { Some(*due) } else { None }))
    }

    /// How many are in line.
    pub(crate) fn depth(&self) -> usize {
        self.fresh.len() + self.backlog.len()
    }

    pub(crate) fn length(&self) -> Length {
        Length { changes: self.fresh.len(), backlog: self.backlog.len(), adds: self.numbers_given }
    }

    /// Whether a change to what `primary` depends on would alter nothing.
    pub(crate) fn is_next_for_a_change(&self, primary: PrimaryId) -> bool {
        self.places.get(&primary).is_some_and(|(_, cause)| cause.is_fresh())
    }

    fn lane(&mut self, cause: &Cause) -> &mut BTreeMap<u64, PrimaryId> {
        if cause.is_fresh() { &mut self.fresh } else { &mut self.backlog }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{kind::KindId, object::Key};

    fn change() -> Cause {
        Cause::Change(Address { kind: KindId(0), key: Key::new(None, "x") })
    }

    fn drain(queue: &mut Queue) -> Vec<PrimaryId> {
        std::iter::from_fn(|| queue.pop()).map(|turn| turn.primary).collect()
    }

    #[test]
    fn changes_go_first_but_the_backlog_keeps_a_share() {
        let mut queue = Queue::default();
        (100..103).for_each(|primary| queue.push(primary, Cause::Start));
        (0..7).for_each(|primary| queue.push(primary, change()));
        assert_eq!(drain(&mut queue), [0, 1, 2, 100, 3, 4, 5, 101, 6, 102]);
    }

    #[test]
    fn a_primary_is_in_line_once_and_a_change_lifts_it() {
        let mut queue = Queue::default();
        for (primary, cause) in [(1, Cause::Start), (2, Cause::Start), (2, change()), (3, change()), (2, change())] {
            queue.push(primary, cause);
        }
        assert_eq!(drain(&mut queue), [2, 3, 1]);
    }

    #[test]
    fn a_new_change_goes_ahead_of_those_that_were_demoted() {
        let mut queue = Queue::default();
        (0..3).for_each(|primary| queue.push(primary, change()));
        queue.demote_changes();
        queue.push(2, change());
        assert_eq!(drain(&mut queue), [2, 0, 1]);
    }

    #[test]
    fn timers_join_the_back_of_the_backlog_and_a_change_cancels_them() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let due = now + Duration::from_secs(1);
        (1..3).for_each(|primary| queue.schedule(primary, Cause::Schedule, due));
        queue.push(2, change());
        queue.handle_time(now);
        assert_eq!(drain(&mut queue), [2]);

        queue.push(3, Cause::Start);
        queue.handle_time(due);
        assert_eq!((drain(&mut queue), queue.next_timer()), (vec![3, 1], None));
    }
}
