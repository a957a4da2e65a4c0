//! What a user can say about the election.

use std::time::Duration;

use super::candidate::Timing;

/// Beyond this a setting is a mistake, and time arithmetic could overflow.
pub(super) const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// How replicas choose the one that writes, for [`Operator::leader_election`](crate::Operator::leader_election).
///
/// ```
/// # use std::time::Duration;
/// let patient = trimtab::Election::new()
///     .lease_duration(Duration::from_secs(137))
///     .renew_deadline(Duration::from_secs(107))
///     .retry_period(Duration::from_secs(26));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Election {
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) timing: Timing,
    pub(crate) sharded: bool,
}

impl Election {
    /// An election on the Lease `<operator>-leader` in the client's default namespace, which in a Pod is its own.
    pub fn new() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let timing = Timing { lease_duration, renew_deadline, retry_period };
        Self { namespace: None, name: None, timing, sharded: false }
    }

    /// Lets every replica work, each on its own part of the primaries. They hold the Lease together, so they never
    /// write while a replica that is not sharded does.
    pub fn sharded(mut self) -> Self {
        self.sharded = true;
        self
    }

    /// The namespace of the Lease.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// The name of the Lease. Installations that share a namespace and serve different objects need one each.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How long a standby waits after the last renewal that it saw. The default is 15 s.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.timing.lease_duration = duration;
        self
    }

    /// How long the leader goes on writing without a renewal. The default is 10 s. What it leaves of the lease duration
    /// is the margin for clocks that run at different rates, and for writes that are on their way.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.timing.renew_deadline = deadline;
        self
    }

    /// How often the leader renews. The default is 2 s.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.timing.retry_period = period;
        self
    }

    pub(crate) fn check_timing(&self) -> Result<(), String> {
        let Timing { lease_duration, renew_deadline, retry_period } = self.timing;
        let rising = [Duration::ZERO, retry_period, renew_deadline, lease_duration, LONGEST_LEASE];
        if rising.is_sorted_by(|shorter, longer| shorter < longer) {
            return Ok(());
        }
        Err(format!(
            "leader election needs 0 < retry period ({retry_period:?}) < renew deadline ({renew_deadline:?}) \
             < lease duration ({lease_duration:?}) < 24h"
        ))
    }
}

impl Default for Election {
    fn default() -> Self {
        Self::new()
    }
}
