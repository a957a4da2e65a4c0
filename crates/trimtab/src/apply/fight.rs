//! Noticing that another writer keeps undoing our repairs, and slowing down.

use std::time::{Duration, Instant};

/// Repairs of one field that are made at once. Someone trying things by hand rarely needs more.
const FREE_REPAIRS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A repair that holds this long ends the fight.
const PEACE: Duration = Duration::from_secs(10);

/// The recent writes of one unchanged desired object, over one field.
pub(crate) struct Fight {
    asked: u64,
    field: String,
    repairs: u32,
    written: Instant,
    undone: bool,
}

impl Fight {
    /// Says that `field` is not as in the desired object, whose hash is `asked`. Returns how long to put off the write.
    pub(crate) fn pause(slot: &mut Option<Self>, asked: u64, field: &str, now: Instant) -> Option<Duration> {
        let fight = slot.take().filter(|fight| fight.asked == asked && fight.field == field && !fight.is_over(now));
        let fight =
            slot.insert(fight.unwrap_or(Self { asked, field: field.into(), repairs: 0, written: now, undone: false }));
        fight.undone = true;
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(fight.repairs.checked_sub(FREE_REPAIRS)?));
        (fight.written + pause.min(LONGEST_PAUSE)).checked_duration_since(now).filter(|left| !left.is_zero())
    }

    pub(crate) fn repaired(&mut self, now: Instant) {
        (self.repairs, self.written, self.undone) = (self.repairs.saturating_add(1), now, false);
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        now > self.written + PEACE + if self.undone { LONGEST_PAUSE } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Repairs as soon as allowed, against a rival who strikes back at once. Returns the pauses in seconds.
    fn pauses(slot: &mut Option<Fight>, asked: u64, now: &mut Instant, rounds: usize) -> Vec<u64> {
        let round = |_| {
            let pause = Fight::pause(slot, asked, ".spec.replicas", *now).unwrap_or_default();
            *now += pause;
            assert_eq!(Fight::pause(slot, asked, ".spec.replicas", *now), None);
            slot.as_mut().unwrap().repaired(*now);
            pause.as_secs()
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn a_fight_slows_down_and_peace_or_a_new_wish_ends_it() {
        let (mut slot, mut now) = (None, Instant::now());
        assert_eq!(pauses(&mut slot, 1, &mut now, 13), [0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(pauses(&mut slot, 2, &mut now, 6), [0, 0, 0, 0, 0, 1]);
        now += PEACE + FIRST_PAUSE;
        assert_eq!(pauses(&mut slot, 2, &mut now, 1), [0]);
    }
}
