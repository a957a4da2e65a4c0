//! What a leader that stops leaves on the Lease, so that its successor's warm caches need no new list.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::lease::Lease;
use crate::{format, object::Version, shared::Shared, watch::Watcher};

/// The annotations of an object may have 256 KiB in all. The watches that do not fit are listed.
const MAX_BYTES: usize = 64 << 10;
/// A watch that works is a few milliseconds behind.
const PATIENCE: Duration = Duration::from_millis(250);
const RECHECK: Duration = Duration::from_millis(5);

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Handover {
    /// The Lease's `leaseTransitions` under the leader that left this.
    term: i32,
    /// For each watch, a version at which it shows all that this leader and those before it did.
    versions: BTreeMap<String, String>,
}

impl Handover {
    /// What to leave on `held`. It vouches for no watch while a pass may still have a write on its way.
    pub(super) fn leave_on(held: &Lease, shared: &Shared) -> String {
        let (watchers, engine) = (shared.watches.all(), shared.engine());
        let reach = |watcher: &Watcher| engine.cache().store(watcher.id).reach().filter(|_| !engine.runs_a_pass());
        // Two watches can have one address. Each sees every write to it, so either will do.
        let versions = watchers.iter().filter_map(|it| Some((it.address(), reach(it)?.as_str().to_owned())));
        let mut bytes = 0;
        let versions = versions.take_while(|(address, version)| {
            bytes += address.len() + version.len() + r#""":"","#.len();
            bytes < MAX_BYTES
        });
        let handover = Self { term: held.spec.lease_transitions.unwrap_or(0), versions: versions.collect() };
        serde_json::to_string(&handover).unwrap_or_default()
    }

    /// What the last holder of `lease` left, or else one that vouches for nothing.
    pub(super) fn left_on(lease: Option<&Lease>) -> Self {
        let left = lease.filter(|lease| lease.holder().is_none()).and_then(|lease| {
            let handover: Self = serde_json::from_str(lease.annotations.get(format::HANDOVER)?).ok()?;
            (Some(handover.term) == lease.spec.lease_transitions).then_some(handover)
        });
        left.unwrap_or_default()
    }

    /// Gives the watches a moment to show what the last leader did, and has those that do not list again.
    pub(super) async fn catch_up(&self, shared: &Shared) {
        let (mut behind, give_up) = (Vec::new(), Instant::now() + PATIENCE);
        for watcher in shared.watches.all() {
            match self.versions.get(&watcher.address()) {
                Some(version) => behind.push((watcher, Version::from(version.as_str()))),
                None => shared.list_again(&watcher),
            }
        }
        loop {
            behind.retain(|(watcher, version)| {
                !shared.engine().cache().store(watcher.id).mark().is_some_and(|mark| mark >= version)
            });
            if behind.is_empty() || Instant::now() >= give_up {
                return behind.iter().for_each(|(watcher, _)| shared.list_again(watcher));
            }
            sleep(RECHECK).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_the_last_holder_left_is_believed() {
        let left = |holder, transitions, note: &str| {
            let spec = from_value(json!({"holderIdentity": holder, "leaseTransitions": transitions})).unwrap();
            let annotations = [("trimtab.rs/handover".into(), note.into())].into();
            Handover::left_on(Some(&Lease { spec, annotations, ..Lease::default() })).versions.len()
        };
        let note = r#"{"term":3,"versions":{"pods.;;;;":"17"}}"#;
        assert_eq!([left("", 3, note), left("", 4, note), left("killed", 3, note), left("", 3, "{")], [1, 0, 0, 0]);
    }
}
