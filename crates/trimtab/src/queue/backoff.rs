//! Delays that grow with each failure.

use std::time::Duration;

/// Doubles from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The delay after `failures` in a row. Up to a quarter is taken off, so that those who failed together part.
    pub(crate) fn delay(self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.longest);
        full - (full / 4).mul_f64(rng.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_and_never_overflow() {
        let backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
        let mut rng = fastrand::Rng::with_seed(1);
        for (failures, full) in [(1, 1.0), (2, 2.0), (6, 32.0), (7, 60.0), (u32::MAX, 60.0)] {
            let delay = backoff.delay(failures, &mut rng).as_secs_f64();
            assert!((full * 0.75..=full).contains(&delay), "{delay} s after {failures} failures");
        }
    }
}
