//! The series of one controller.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use slab::Slab;

use super::{Labels, Seconds, family, labels};
use crate::engine::Load;

/// How a pass counts in `controller_runtime_reconcile_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassResult {
    Success,
    Error,
    Requeue,
    RequeueAfter,
}

const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];

/// The same bounds as other operators have, so that histograms can be summed across a fleet.
const PASS_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
];

pub(super) struct ControllerFamilies {
    passes: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    terminal_errors: Family<Labels, Counter>,
    panics: Family<Labels, Counter>,
    timeouts: Family<Labels, Counter>,
    pass_time: Family<Labels, Histogram>,
    active: Family<Labels, Gauge>,
    workers: Family<Labels, Gauge>,
    depth: Family<Labels, Gauge>,
    adds: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    queue_time: Family<Labels, Histogram>,
    work_time: Family<Labels, Histogram>,
    unfinished: Family<Labels, Seconds>,
    longest: Family<Labels, Seconds>,
    writes: Family<Labels, Counter>,
    writes_skipped: Family<Labels, Counter>,
    wakeups_avoided: Family<Labels, Counter>,
    fights: Family<Labels, Counter>,
}

pub(crate) struct ControllerMetrics {
    passes: [Counter; RESULTS.len()],
    errors: Counter,
    pub(crate) terminal_errors: Counter,
    pub(crate) panics: Counter,
    pub(crate) timeouts: Counter,
    pass_time: Histogram,
    active: Gauge,
    workers: Gauge,
    changes_in_line: Gauge,
    backlog: Gauge,
    adds: Counter,
    retries: Counter,
    queue_time: Histogram,
    work_time: Histogram,
    unfinished: Seconds,
    longest: Seconds,
    pub(crate) writes: Counter,
    pub(crate) writes_skipped: Counter,
    wakeups_avoided: Counter,
    pub(crate) fights: Counter,
    /// When each pass in progress began.
    running: Mutex<Slab<Instant>>,
}

/// A pass in progress. It ends when this is dropped.
pub(crate) struct Stopwatch<'a> {
    metrics: &'a ControllerMetrics,
    slot: usize,
}

impl ControllerFamilies {
    pub(super) fn new(r: &mut Registry) -> Self {
        let for_passes = || Histogram::new(PASS_BUCKETS);
        let for_queues = || Histogram::new(exponential_buckets(1e-8, 10.0, 12));
        Self {
            passes: family(r, "controller_runtime_reconcile", "Passes, by result"),
            errors: family(r, "controller_runtime_reconcile_errors", "Passes that failed"),
            terminal_errors: family(r, "controller_runtime_terminal_reconcile_errors", "Failures that get no retry"),
            panics: family(r, "controller_runtime_reconcile_panics", "Passes that panicked"),
            timeouts: family(r, "controller_runtime_reconcile_timeouts", "Passes that ran out of time"),
            pass_time: histograms(r, "controller_runtime_reconcile_time_seconds", "Length of a pass", for_passes),
            active: family(r, "controller_runtime_active_workers", "Passes in progress"),
            workers: family(r, "controller_runtime_max_concurrent_reconciles", "Passes that may run at once"),
            depth: family(r, "workqueue_depth", "Primaries in line: changes at priority 0, the backlog at -100"),
            adds: family(r, "workqueue_adds", "Times that a primary joined the line"),
            retries: family(r, "workqueue_retries", "Retries that were scheduled"),
            queue_time: histograms(r, "workqueue_queue_duration_seconds", "Time in line before a pass", for_queues),
            work_time: histograms(r, "workqueue_work_duration_seconds", "Length of a pass", for_queues),
            unfinished: family(r, "workqueue_unfinished_work_seconds", "Summed age of the passes in progress"),
            longest: family(r, "workqueue_longest_running_processor_seconds", "Age of the oldest pass in progress"),
            writes: family(r, "trimtab_writes", "Writes that the server carried out"),
            writes_skipped: family(r, "trimtab_writes_skipped", "Writes not sent because they would change nothing"),
            wakeups_avoided: family(r, "trimtab_wakeups_avoided", "Changes to objects in use that started no pass"),
            fights: family(r, "trimtab_fights", "Repairs put off because another writer keeps undoing them"),
        }
    }

    pub(super) fn series(&self, name: &str) -> ControllerMetrics {
        let (own, queue) = (labels(&[("controller", name)]), labels(&[("controller", name), ("name", name)]));
        let by_result = |result| labels(&[("controller", name), ("result", result)]);
        let by_priority = |priority| labels(&[("controller", name), ("name", name), ("priority", priority)]);
        ControllerMetrics {
            passes: RESULTS.map(|result| self.passes.get_or_create_owned(&by_result(result))),
            errors: self.errors.get_or_create_owned(&own),
            terminal_errors: self.terminal_errors.get_or_create_owned(&own),
            panics: self.panics.get_or_create_owned(&own),
            timeouts: self.timeouts.get_or_create_owned(&own),
            pass_time: self.pass_time.get_or_create_owned(&own),
            active: self.active.get_or_create_owned(&own),
            workers: self.workers.get_or_create_owned(&own),
            changes_in_line: self.depth.get_or_create_owned(&by_priority("0")),
            backlog: self.depth.get_or_create_owned(&by_priority("-100")),
            adds: self.adds.get_or_create_owned(&queue),
            retries: self.retries.get_or_create_owned(&queue),
            queue_time: self.queue_time.get_or_create_owned(&queue),
            work_time: self.work_time.get_or_create_owned(&queue),
            unfinished: self.unfinished.get_or_create_owned(&queue),
            longest: self.longest.get_or_create_owned(&queue),
            writes: self.writes.get_or_create_owned(&own),
            writes_skipped: self.writes_skipped.get_or_create_owned(&own),
            wakeups_avoided: self.wakeups_avoided.get_or_create_owned(&own),
            fights: self.fights.get_or_create_owned(&own),
            running: Mutex::default(),
        }
    }
}

impl ControllerMetrics {
    pub(crate) fn time_pass(&self, waited: Duration) -> Stopwatch<'_> {
        self.queue_time.observe(waited.as_secs_f64());
        Stopwatch { metrics: self, slot: self.running.lock().insert(Instant::now()) }
    }

    pub(crate) fn count_pass(&self, result: PassResult) {
        self.passes[result as usize].inc();
        self.errors.inc_by((result == PassResult::Error).into());
    }

    pub(crate) fn sample(&self, load: &Load) {
        self.workers.set(load.workers as i64);
        self.changes_in_line.set(load.queue.changes as i64);
        self.backlog.set(load.queue.backlog as i64);
        self.adds.inner().store(load.queue.adds, Relaxed);
        self.retries.inner().store(load.retries, Relaxed);
        self.wakeups_avoided.inner().store(load.wakeups_avoided, Relaxed);

        let ages: Vec<_> = self.running.lock().iter().map(|(_, began)| began.elapsed()).collect();
        self.active.set(ages.len() as i64);
        self.unfinished.set(ages.iter().sum::<Duration>().as_secs_f64());
        self.longest.set(ages.into_iter().max().unwrap_or_default().as_secs_f64());
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        let seconds = self.metrics.running.lock().remove(self.slot).elapsed().as_secs_f64();
        self.metrics.pass_time.observe(seconds);
        self.metrics.work_time.observe(seconds);
    }
}

fn histograms(registry: &mut Registry, name: &str, help: &str, new: fn() -> Histogram) -> Family<Labels, Histogram> {
    let family = Family::<Labels, Histogram>::new_with_constructor(new);
    registry.register(name, help, family.clone());
    family
}
