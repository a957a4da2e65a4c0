//! Time for which the sockets may go unread at no loss.
//!
//! An answer or an event that arrives alone costs a wake-up and finds the processor's caches cold, which is several
//! times what it costs in a batch. Whoever knows that nothing is urgent says so here, and the runtime of `main` then
//! sleeps before it looks for more work.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// The longest that this delays any task.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

#[derive(Clone, Default)]
pub(crate) struct Slack(Arc<Mutex<Option<Instant>>>);

impl Slack {
    /// Replaces what was allowed before.
    pub(crate) fn allow(&self, length: Duration, now: Instant) {
        *self.0.lock() = Some(now + length);
    }

    pub(crate) fn left(&self, now: Instant) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |until| until.saturating_duration_since(now).min(LONGEST_SLEEP))
    }
}

/// Tells from the times that writes take whether they stand in line at the server.
#[derive(Default)]
pub(crate) struct Congestion {
    fastest: Option<Duration>,
}

impl Congestion {
    /// With fewer writes in flight there is little to gather.
    const CROWD: usize = 4;

    /// The slack after a write that `took` this long. What it took beyond the fastest was spent in line, and the
    /// server has work for that long without us. A part of that keeps it from running dry.
    pub(crate) fn slack_after(&mut self, took: Duration, in_flight: usize) -> Duration {
        let fastest = *self.fastest.insert(self.fastest.map_or(took, |fastest| fastest.min(took)));
        if in_flight < Self::CROWD { Duration::ZERO } else { ((took - fastest) / 3).min(LONGEST_SLEEP) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn slack_runs_out_can_be_taken_back_and_is_slept_in_parts() {
        let (slack, now) = (Slack::default(), Instant::now());
        assert_eq!(slack.left(now), Duration::ZERO);
        slack.allow(15 * MS, now);
        assert_eq!([0, 10, 20].map(|millis| slack.left(now + millis * MS)), [10 * MS, 5 * MS, Duration::ZERO]);
        slack.allow(Duration::ZERO, now);
        assert_eq!(slack.left(now), Duration::ZERO);
    }

    #[test]
    fn only_a_line_at_the_server_gives_slack_and_never_mere_distance() {
        let mut congestion = Congestion::default();
        let writes = [(80, 16), (80, 16), (95, 1), (95, 16), (30_000, 16)];
        let slack = writes.map(|(millis, in_flight)| congestion.slack_after(millis * MS, in_flight).as_millis());
        assert_eq!(slack, [0, 0, 0, 5, 10]);
    }
}
