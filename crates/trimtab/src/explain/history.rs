//! What passes have done.
//!
//! Each primary keeps a [`Summary`] of its last pass, in a few words of memory. The details are kept only for those
//! that have run lately, and each of them has its own few places, so one that runs all the time displaces nobody.

use std::{
    collections::VecDeque,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::Mutex;

use crate::{
    Meaning,
    engine::{ControllerId, Next},
    kind::{Address, KindId},
    object::Key,
    pass::{Pass, Verdict},
    queue::Cause,
};

pub(super) const MAX_PRIMARIES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_PASSES: usize = 5;
/// Of one pass. Writes have as many places again, so that reads cannot crowd them out.
const MAX_DEEDS: usize = 50;
const MAX_MESSAGE: usize = 1024;

/// One thing that a pass did.
#[derive(Clone, PartialEq)]
pub(crate) enum Deed {
    Read { address: Address, found: bool },
    Listed { kind: KindId, found: usize },
    Wrote { address: Address, verb: &'static str },
    Skipped(Address),
    ObservedOutside(Box<str>),
    WroteOutside { label: Box<str>, verb: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ready,
    /// Complete, but a child is not ready.
    Unready,
    /// Complete, and asking for another pass at once.
    Again,
    Waiting,
    Retrying,
    Failed,
    Finalized,
    Skipped,
    Paused,
}

#[derive(Clone)]
pub(crate) struct Summary {
    pub(super) cause: Cause,
    pub(crate) outcome: Outcome,
    /// In seconds since the history began.
    ended: u32,
}

/// The record of a pass in progress.
pub(crate) struct Journal {
    controller: ControllerId,
    began: Instant,
    deeds: Vec<Deed>,
    omitted: usize,
}

/// The record of a pass that has ended.
#[derive(Clone)]
pub(super) struct Record {
    pub(super) summary: Summary,
    pub(super) took: Duration,
    pub(super) message: Option<Box<str>>,
    pub(super) deeds: Box<[Deed]>,
    pub(super) omitted: usize,
}

pub(crate) struct History {
    began: Instant,
    /// The newest pass comes first. A primary stays here after it has gone.
    recent: Mutex<LruCache<(ControllerId, Key), Passes>>,
}

type Passes = VecDeque<Arc<Record>>;

impl Default for History {
    fn default() -> Self {
        Self { began: Instant::now(), recent: Mutex::new(LruCache::new(MAX_PRIMARIES)) }
    }
}

impl History {
    fn add(&self, controller: ControllerId, key: Key, record: Record) {
        let mut recent = self.recent.lock();
        let passes = recent.get_or_insert_mut((controller, key), VecDeque::new);
        passes.truncate(MAX_PASSES - 1);
        passes.push_front(Arc::new(record));
    }

    pub(super) fn of(&self, wanted: impl Fn(&Key) -> bool) -> Vec<((ControllerId, Key), Passes)> {
        let recent = self.recent.lock();
        recent
            .iter()
            .filter(|((_, key), _)| wanted(key))
            .map(|(whose, passes)| (whose.clone(), passes.clone()))
            .collect()
    }

    pub(super) fn age(&self, summary: &Summary) -> Duration {
        self.uptime().saturating_sub(Duration::from_secs(summary.ended.into()))
    }

    pub(super) fn uptime(&self) -> Duration {
        Duration::from_secs(self.began.elapsed().as_secs())
    }
}

impl Journal {
    pub(crate) fn new(controller: ControllerId) -> Self {
        Self { controller, began: Instant::now(), deeds: Vec::new(), omitted: 0 }
    }

    fn note(&mut self, deed: Deed) {
        let is_write = matches!(deed, Deed::Wrote { .. } | Deed::WroteOutside { .. });
        // A pass that has written an object has not skipped it, though it may look at it again.
        let adds_nothing = |known: &Deed| match (known, &deed) {
            (Deed::Wrote { address, .. }, Deed::Skipped(skipped)) => address == skipped,
            _ => !is_write && *known == deed,
        };
        if self.deeds.len() >= if is_write { 2 * MAX_DEEDS } else { MAX_DEEDS } {
            self.omitted += 1;
        } else if !self.deeds.iter().any(adds_nothing) {
            self.deeds.push(deed);
        }
    }
}

impl Outcome {
    fn of(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Complete { .. } if verdict.ending().next == Next::After(Duration::ZERO) => Self::Again,
            Verdict::Complete { unready: None, .. } => Self::Ready,
            Verdict::Complete { .. } => Self::Unready,
            Verdict::Stopped(error) => match error.meaning {
                Meaning::Wait => Self::Waiting,
                Meaning::Retry => Self::Retrying,
                Meaning::Terminal => Self::Failed,
            },
            Verdict::Finalized => Self::Finalized,
            Verdict::Skipped => Self::Skipped,
            Verdict::Paused => Self::Paused,
        }
    }
}

impl Pass {
    pub(crate) fn note(&self, deed: Deed) {
        self.journal.lock().note(deed);
    }

    /// Notes a write that was not sent, because it would have changed nothing.
    pub(crate) fn skip(&self, address: &Address) {
        self.plan.metrics.writes_skipped.inc();
        self.note(Deed::Skipped(address.clone()));
    }

    /// Closes the journal, and adds it to the history.
    pub(crate) fn chronicle(&self, cause: &Cause, verdict: &Verdict) -> Summary {
        let (history, mut journal, now) = (&self.shared.history, self.journal.lock(), Instant::now());
        let ended = (now - history.began).as_secs().try_into().unwrap_or(u32::MAX);
        let summary = Summary { cause: cause.clone(), outcome: Outcome::of(verdict), ended };
        let record = Record {
            summary: summary.clone(),
            took: now - journal.began,
            message: verdict.unready().map(|why| why.message[..why.message.floor_char_boundary(MAX_MESSAGE)].into()),
            deeds: std::mem::take(&mut journal.deeds).into(),
            omitted: journal.omitted,
        };
        history.add(journal.controller, self.address.key.clone(), record);
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::new(None, &number.to_string())
    }

    #[test]
    fn the_history_is_bounded_and_a_busy_primary_displaces_nobody() {
        let history = History::default();
        let summary = Summary { cause: Cause::Start, outcome: Outcome::Ready, ended: 0 };
        let record = Record { summary, took: Duration::ZERO, message: None, deeds: Box::default(), omitted: 0 };
        (0..10_000).chain([9_999; 10_000]).for_each(|number| history.add(0, key(number), record.clone()));

        let kept: Vec<_> = history.of(|_| true).into_iter().map(|(_, passes)| passes.len()).collect();
        assert_eq!(kept, [&[MAX_PASSES][..], &[1; 255]].concat());
        assert!(size_of::<Option<Summary>>() <= 40, "every primary has one");
    }

    #[test]
    fn a_journal_is_bounded_and_keeps_room_for_writes() {
        let (mut journal, address) = (Journal::new(0), |number| Address { kind: KindId(0), key: key(number) });
        (0..1_000).for_each(|number| journal.note(Deed::Skipped(address(number))));
        (0..1_000).for_each(|number| journal.note(Deed::Wrote { address: address(number), verb: "apply" }));
        let writes = journal.deeds.iter().filter(|deed| matches!(deed, Deed::Wrote { .. })).count();
        assert_eq!((journal.deeds.len(), writes, journal.omitted), (100, 50, 1_900));
    }
}
