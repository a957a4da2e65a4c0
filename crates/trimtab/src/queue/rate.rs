//! A limit on how often something happens.

use std::time::{Duration, Instant};

/// A token bucket: `burst` at once, and then one in each `interval`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) burst: u32,
    pub(crate) interval: Duration,
}

/// How much of a [`Rate`] has been used, as the time at which the bucket is full again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bucket(Option<Instant>);

impl Rate {
    /// Takes a token, or says when there will be one.
    pub(crate) fn take(self, bucket: &mut Bucket, now: Instant) -> Result<(), Instant> {
        let owed = bucket.0.map_or(Duration::ZERO, |full| full.saturating_duration_since(now));
        match owed.saturating_sub(self.interval * self.burst.saturating_sub(1)) {
            Duration::ZERO => bucket.0 = Some(now + owed + self.interval),
            wait => return Err(now + wait),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_a_steady_pace_and_rest_saves_up_one_burst_at_most() {
        let (rate, mut bucket) = (Rate { burst: 2, interval: Duration::from_secs(1) }, Bucket::default());
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let answers = [0, 0, 0, 1, 1, 60, 60, 60].map(|seconds| rate.take(&mut bucket, at(seconds)).err());
        assert_eq!(answers, [None, None, Some(at(1)), None, Some(at(2)), None, None, Some(at(61))]);
    }
}
