//! Noticing that another writer keeps undoing our repairs, and slowing down.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// Repairs of one field that are made at once. Someone trying things by hand rarely needs more.
const FREE_REPAIRS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// This long without a repair ends the fight. It outlasts the period of a rival that polls, such as an autoscaler.
const PEACE: Duration = Duration::from_secs(120);

/// The recent repairs of one unchanged desired object.
pub(crate) struct Fight {
    asked: u64,
    repairs: HashMap<String, u32>,
    /// The fields that the next write repairs.
    undone: Vec<String>,
    written: Instant,
}

impl Fight {
    /// Says that `fields` are not as in the desired object, whose hash is `asked`. If the write is to be put off,
    /// returns for how long, and the fields that are the cause.
    pub(crate) fn pause(
        slot: &mut Option<Self>,
        asked: u64,
        fields: Vec<String>,
        now: Instant,
    ) -> Option<(Duration, Vec<String>)> {
        slot.take_if(|fight| fight.asked != asked || fight.is_over(now));
        let fight = slot.get_or_insert(Self { asked, repairs: HashMap::default(), undone: Vec::new(), written: now });
        fight.undone = fields;

        // A field that is not fought over is repaired at once, and the rest with it.
        let repairs = fight.undone.iter().map(|field| fight.repairs.get(field).copied().unwrap_or(0)).min()?;
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(repairs.checked_sub(FREE_REPAIRS)?));
        let left = (fight.written + pause.min(LONGEST_PAUSE)).saturating_duration_since(now);
        (!left.is_zero()).then(|| (left, fight.undone.clone()))
    }

    pub(crate) fn repaired(&mut self, now: Instant) {
        for field in self.undone.drain(..) {
            let repairs = self.repairs.entry(field).or_default();
            *repairs = repairs.saturating_add(1);
        }
        self.written = now;
    }

    pub(crate) fn is_over(&self, now: Instant) -> bool {
        now > self.written + PEACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Ring {
        fight: Option<Fight>,
        asked: u64,
        now: Instant,
    }

    impl Ring {
        fn new() -> Self {
            Self { fight: None, asked: 0, now: Instant::now() }
        }

        /// The rival changes `fields` after `seconds`, and we repair as soon as allowed. Returns the pause in seconds.
        fn round(&mut self, seconds: u64, fields: &[&str]) -> u64 {
            let fields = || fields.iter().map(|field| (*field).to_owned()).collect();
            self.now += Duration::from_secs(seconds);
            let (pause, _) = Fight::pause(&mut self.fight, self.asked, fields(), self.now).unwrap_or_default();
            self.now += pause;
            assert_eq!(Fight::pause(&mut self.fight, self.asked, fields(), self.now), None);
            self.fight.as_mut().unwrap().repaired(self.now);
            pause.as_secs()
        }
    }

    #[test]
    fn a_fight_slows_down_and_peace_or_a_new_wish_ends_it() {
        let mut ring = Ring::new();
        assert_eq!([0; 13].map(|after| ring.round(after, &["a"])), [0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60]);
        ring.asked += 1;
        assert_eq!([0; 7].map(|after| ring.round(after, &["a"])), [0, 0, 0, 0, 0, 1, 2]);
        assert_eq!([121, 0].map(|after| ring.round(after, &["a"])), [0, 0]);
    }

    #[test]
    fn a_rival_that_alternates_fields_is_noticed_and_other_drift_does_not_wait() {
        let mut ring = Ring::new();
        let pauses: Vec<_> = ["a", "b"].repeat(7).into_iter().map(|field| ring.round(0, &[field])).collect();
        assert_eq!(pauses[9..], [0, 1, 1, 2, 2]);
        assert_eq!(ring.round(0, &["a", "c"]), 0);
    }

    #[test]
    fn a_rival_that_polls_is_noticed() {
        let mut ring = Ring::new();
        assert_eq!([15; 12].map(|after| ring.round(after, &["a"]))[8..], [0, 1, 17, 45]);
    }
}
