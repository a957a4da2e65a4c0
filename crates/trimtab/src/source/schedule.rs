//! Which of a source's polls run when, and how long each has been failing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use super::facts::Moment;
use crate::{Error, queue::Backoff};

/// A poll that recurs: that of one key, or that of the whole source.
pub(super) type Job = u64;

/// A job's place in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    /// A pass has been holding a worker for the answer since then, so this goes first.
    Awaited(Instant),
    At(Instant),
}

impl Due {
    fn time(self) -> Instant {
        let (Self::Awaited(time) | Self::At(time)) = self;
        time
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) concurrency: usize,
    pub(super) backoff: Backoff,
    /// How long a value is served after polls have begun to fail.
    pub(super) grace: Duration,
}

/// An unbroken run of failures.
pub(super) struct Trouble {
    pub(super) error: Error,
    /// What was learnt before this has outlived its grace.
    pub(super) expired: Moment,
    /// What was learnt before this moment expires next, one grace after this time.
    expiring: (Moment, Instant),
    failures: u32,
}

pub(super) struct Schedule {
    pub(super) limits: Limits,
    line: BTreeSet<(Due, Job)>,
    places: HashMap<Job, Due>,
    running: HashSet<Job>,
    troubles: BTreeMap<Job, Trouble>,
    rng: fastrand::Rng,
}

impl Schedule {
    pub(super) fn new(limits: Limits, rng: fastrand::Rng) -> Self {
        let (line, places, running, troubles) = Default::default();
        Self { limits, line, places, running, troubles, rng }
    }

    pub(super) fn clear(&mut self) {
        (self.line, self.places, self.running, self.troubles) = Default::default();
    }

    /// Runs `job` no later than `due`, unless it is running or backing off.
    pub(super) fn hasten(&mut self, job: Job, due: Due) {
        if !self.is_running(job) && self.trouble(job).is_none() && self.places.get(&job).is_none_or(|at| due < *at) {
            self.place(job, due);
        }
    }

    /// [`hasten`](Self::hasten) by a delay. Up to a tenth is taken off, so that keys first read together part.
    pub(super) fn repeat(&mut self, job: Job, delay: Duration, now: Instant) {
        // A delay too long to represent is never over.
        if let Some(due) = now.checked_add(delay - (delay / 10).mul_f64(self.rng.f64())) {
            self.hasten(job, Due::At(due));
        }
    }

    fn place(&mut self, job: Job, due: Due) {
        if let Some(earlier) = self.places.insert(job, due) {
            self.line.remove(&(earlier, job));
        }
        self.line.insert((due, job));
    }

    /// Forgets `job`, wherever it is.
    pub(super) fn remove(&mut self, job: Job) {
        if let Some(due) = self.places.remove(&job) {
            self.line.remove(&(due, job));
        }
        self.running.remove(&job);
        self.troubles.remove(&job);
    }

    /// When [`start`](Self::start) next has a job, if none ends before.
    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.line.first().filter(|_| self.running.len() < self.limits.concurrency).map(|(due, _)| due.time())
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<Job> {
        self.next_timer().filter(|due| *due <= now)?;
        let (_, job) = self.line.pop_first()?;
        self.places.remove(&job);
        self.running.insert(job);
        Some(job)
    }

    pub(super) fn succeeded(&mut self, job: Job, delay: Duration, now: Instant) {
        self.remove(job);
        self.repeat(job, delay, now);
    }

    pub(super) fn failed(&mut self, job: Job, error: Error, moment: Moment, now: Instant) {
        let (Limits { backoff, grace, .. }, at_least) = (self.limits, error.delay.unwrap_or_default());
        let (failures, mut expired, mut expiring) = match self.troubles.remove(&job) {
            Some(trouble) => (trouble.failures.saturating_add(1), trouble.expired, trouble.expiring),
            None => (1, 0, (moment, now)),
        };
        let mut delay = backoff.delay(failures, &mut self.rng);
        match grace.saturating_sub(now - expiring.1) {
            Duration::ZERO => (expired, expiring) = (expiring.0, (moment, now)),
            // A last try as the grace ends, so that readers hear on time.
            left if expired == 0 => delay = delay.min(left),
            _ => {}
        }
        self.running.remove(&job);
        self.troubles.insert(job, Trouble { error, expired, expiring, failures });
        if let Some(due) = now.checked_add(delay.max(at_least)) {
            self.place(job, Due::At(due));
        }
    }

    /// Ends the trouble of a job that goes on running.
    pub(super) fn recovered(&mut self, job: Job) {
        if self.is_running(job) {
            self.troubles.remove(&job);
        }
    }

    pub(super) fn is_running(&self, job: Job) -> bool {
        self.running.contains(&job)
    }

    pub(super) fn trouble(&self, job: Job) -> Option<&Trouble> {
        self.troubles.get(&job)
    }

    pub(super) fn troubles(&self) -> impl ExactSizeIterator<Item = &Trouble> {
        self.troubles.values()
    }

    /// How long the most overdue job has been kept waiting.
    pub(super) fn lag(&self, now: Instant) -> Duration {
        self.places.values().map(|due| now.saturating_duration_since(due.time())).max().unwrap_or_default()
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.places.is_empty() && self.running.is_empty() && self.troubles.is_empty()
    }
}
