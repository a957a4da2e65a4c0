//! Reading a watch in batches while it is busy with events that concern nobody.
//!
//! An event that arrives alone finds the processor's caches cold, and costs several times what it does in a batch.

use std::{ops::Range, time::Duration};

/// The longest that this delays an event.
const PAUSE: Duration = Duration::from_millis(20);
/// A shorter wait may be part of a backlog, which must not be slowed. After a longer one a pause would gather nothing.
const BUSY: Range<Duration> = Duration::from_millis(1)..PAUSE;
/// So many events in a row must have led to no pass, with no lull among them.
const STREAK: u32 = 32;
const LULL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Chatter {
    passes: Option<u64>,
    streak: u32,
}

impl Chatter {
    /// How long to leave the watch unread after an event that was `awaited` this long. `passes` counts those of the
    /// whole operator, and is `None` while any is running or in line.
    pub(super) fn pause_after(&mut self, awaited: Duration, passes: Option<u64>) -> Option<Duration> {
        let idle = std::mem::replace(&mut self.passes, passes) == passes && passes.is_some();
        self.streak = if idle && awaited < LULL { self.streak.saturating_add(1) } else { 0 };
        (self.streak >= STREAK && BUSY.contains(&awaited)).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(event: impl Fn(u64) -> (u64, Option<u64>)) -> usize {
        let mut chatter = Chatter::default();
        let pause = |(millis, passes)| chatter.pause_after(Duration::from_millis(millis), passes);
        (0..100).map(event).filter_map(pause).count()
    }

    #[test]
    fn only_a_steady_stream_that_starts_no_pass_is_batched() {
        assert_eq!(pauses(|_| (3, Some(7))), 100 - STREAK as usize);
        assert_eq!(pauses(|_| (0, Some(7))), 0, "a backlog");
        assert_eq!(pauses(|nth| (if nth % 20 == 0 { 500 } else { 3 }, Some(7))), 0, "short bursts");
        assert_eq!(pauses(|nth| (3, Some(nth / 20))), 0, "a pass now and then");
        assert_eq!(pauses(|_| (3, None)), 0, "a pass that is running");
    }
}
