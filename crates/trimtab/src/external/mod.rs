//! Resources outside the cluster, which no crash leaks or duplicates.
//!
//! Implement [`External`] for a kind of resource, and use it through [`Context::external`]. Before anything is
//! created its name is recorded on the primary, and the resource is made with a [token](Identity::token) by which it
//! can be found again. So no id that the service assigns has to survive a crash.

mod ledger;
mod resources;

use std::time::Duration;

pub(crate) use self::ledger::Ledger;
pub use self::resources::Resources;
use crate::{Cleanup, Context, Result};

/// One kind of resource in a service outside the cluster.
///
/// The service must offer two things:
///
/// 1. A create that stores the [token](Identity::token) with the resource in the same atomic step, as a tag, a
///    description, a client token or the name itself, and a way to find the resource by it.
/// 2. A bound on how long a create can take to show: the [`settle_time`](Self::settle_time).
pub trait External: Sync {
    /// What is asked for.
    type Spec: Send + Sync;
    /// What exists, including any id that the service has assigned.
    type State: Send + Sync;

    /// Tells these resources from the primary's others. It is stored and is a part of each token, so it must stay the
    /// same from release to release.
    fn kind(&self) -> &str;

    /// The resource that bears the token, if any does. One that only has the same name is a stranger's, and must not
    /// be returned. This must change nothing.
    fn observe(&self, identity: &Identity) -> impl Future<Output = Result<Option<Self::State>>> + Send;

    /// Makes the resource with its token. It may leave the rest to [`update`](Self::update), which follows at once if
    /// the result does not match.
    ///
    /// A terminal error or a wait says that nothing was made. After any other, the outcome is taken to be unknown.
    fn create(&self, identity: &Identity, spec: &Self::Spec) -> impl Future<Output = Result<Self::State>> + Send;

    /// Whether `state` is what `spec` asks for, so that there is nothing to update.
    fn matches(&self, state: &Self::State, spec: &Self::Spec) -> bool;

    /// Makes the resource match.
    fn update(
        &self,
        identity: &Identity,
        state: Self::State,
        spec: &Self::Spec,
    ) -> impl Future<Output = Result<Self::State>> + Send;

    /// Deletes the resource. While the answer is pending, it is observed again, and deleted again if it is still there.
    ///
    /// To let a resource outlive its primary, answer [`Cleanup::Done`] without deleting it.
    fn delete(&self, state: Self::State) -> impl Future<Output = Result<Cleanup>> + Send;

    /// The longest time from a call of `create` until `observe` is sure to show what it did, even if its caller has
    /// died. For that long, a resource that is not found is neither created again nor taken to be gone.
    ///
    /// The default is a minute. Zero is right only if `observe` waits for every earlier create to end.
    fn settle_time(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// How often a primary runs to repair drift, since the service cannot be watched. The default is a minute.
    fn poll_interval(&self) -> Duration {
        Duration::from_secs(60)
    }
}

/// Which external resource is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    name: String,
    token: String,
}

impl Identity {
    /// What the reconciler calls the resource. It is unique only within one primary and kind.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// 32 lower-case hex digits that belong to this resource alone, and are the same on every pass. They derive from
    /// the controller's name, the primary's UID, the kind and the name, and are no secret.
    pub fn token(&self) -> &str {
        &self.token
    }
}

impl<K> Context<K> {
    /// The primary's resources in `service`. The controller needs a [finalizer](crate::Controller::finalizer), which
    /// stays until all of them have been removed.
    pub fn external<'a, E: External>(&'a self, service: &'a E) -> Resources<'a, E> {
        Resources::new(&self.pass, service)
    }
}
