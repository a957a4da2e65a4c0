//! Which occurrences become writes. No I/O and no clock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use k8s_openapi::jiff::Timestamp;

use super::Event;
use crate::queue::{Bucket, Rate};

const MAX_OBJECTS: usize = 4096;
const MAX_SERIES_PER_OBJECT: usize = 16;
const PER_OBJECT: Rate = Rate { burst: 25, interval: Duration::from_secs(60) };
const IN_ALL: Rate = Rate { burst: 200, interval: Duration::from_millis(100) };
/// A repeat is written when it doubles the count, or when the stored count is this old.
const REFRESH: Duration = Duration::from_secs(300);

/// The occurrences of one Event on one object, which share one stored Event.
#[derive(Clone, Debug)]
pub(super) struct Series {
    pub(super) event: Event,
    pub(super) id: u64,
    pub(super) count: i32,
    pub(super) first: Timestamp,
    written: Option<(i32, Instant)>,
}

#[derive(Debug)]
pub(super) enum Decision {
    Write(Series),
    Counted,
    OverLimit,
}

struct Account {
    /// The most recent comes last.
    series: Vec<Series>,
    bucket: Bucket,
    used: Instant,
}

#[derive(Default)]
pub(super) struct Ledger {
    accounts: HashMap<Arc<str>, Account>,
    bucket: Bucket,
}

impl Ledger {
    pub(super) fn record(&mut self, uid: &Arc<str>, event: Event, now: Instant, wall: Timestamp) -> Decision {
        if self.accounts.len() >= MAX_OBJECTS && !self.accounts.contains_key(uid) {
            self.forget_older_half();
        }
        let opened = || Account { series: Vec::new(), bucket: Bucket::default(), used: now };
        let account = self.accounts.entry(uid.clone()).or_insert_with(opened);
        account.used = now;

        let known = account.series.iter().position(|series| series.event == event).map(|at| account.series.remove(at));
        let mut series = known.unwrap_or(Series { event, id: fastrand::u64(..), count: 0, first: wall, written: None });
        series.count = series.count.saturating_add(1);
        let decision = if series.written.is_some_and(|(count, at)| series.count / 2 < count && now - at < REFRESH) {
            Decision::Counted
        } else if PER_OBJECT.take(&mut account.bucket, now).and_then(|()| IN_ALL.take(&mut self.bucket, now)).is_ok() {
            series.written = Some((series.count, now));
            Decision::Write(series.clone())
        } else {
            Decision::OverLimit
        };
        if account.series.len() == MAX_SERIES_PER_OBJECT {
            account.series.remove(0);
        }
        account.series.push(series);
        decision
    }

    fn forget_older_half(&mut self) {
        let mut uses: Vec<_> = self.accounts.values().map(|account| account.used).collect();
        let median = *uses.select_nth_unstable(MAX_OBJECTS / 2).1;
        self.accounts.retain(|_, account| account.used > median);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(ledger: &mut Ledger, uid: usize, message: usize, now: Instant) -> Option<Series> {
        match ledger.record(&uid.to_string().into(), Event::warning("Failed", message), now, Timestamp::UNIX_EPOCH) {
            Decision::Write(series) => Some(series),
            _ => None,
        }
    }

    #[test]
    fn repeats_share_one_event_and_are_written_ever_more_rarely() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        let mut writes: Vec<_> = (0..100).filter_map(|_| write(&mut ledger, 0, 0, now)).collect();
        writes.extend(write(&mut ledger, 0, 0, now + REFRESH));
        assert_eq!(writes.iter().map(|series| series.count).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 64, 101]);
        assert!(writes.iter().all(|series| series.id == writes[0].id));
    }

    #[test]
    fn a_storm_is_bounded_in_writes_and_in_memory() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        assert_eq!((0..1000).filter_map(|message| write(&mut ledger, 0, message, now)).count(), 25);
        assert_eq!(ledger.accounts["0"].series.len(), MAX_SERIES_PER_OBJECT);
        assert_eq!((1..10_000).filter_map(|uid| write(&mut ledger, uid, 0, now)).count(), 200 - 25);
        assert!(ledger.accounts.len() <= MAX_OBJECTS);
    }
}
