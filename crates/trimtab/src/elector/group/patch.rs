//! The one write that a member sends: a JSON patch that tests just what it relies on.
//!
//! A test of the resourceVersion would make every heartbeat conflict with every other.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};

use super::roster::{Roster, Seat};
use crate::{
    elector::lease::{self, Lease},
    format,
};

/// A heartbeat, and perhaps a new roster with it.
pub(super) struct Draft<'a> {
    pub(super) replica: &'a str,
    /// A number that this replica has never sent before.
    pub(super) beat: u64,
    pub(super) lease: &'a Lease,
    /// The roster in `lease`. Without one, this write founds the group.
    pub(super) before: Option<&'a Roster>,
    pub(super) after: Option<&'a Roster>,
}

impl Draft<'_> {
    pub(super) fn patch(&self, now: Timestamp) -> Value {
        let mut patch = match self.before {
            Some(before) => self.conditions(before),
            None => self.clean_slate(),
        };
        if self.after.is_none_or(|after| after.seat(self.replica).is_some()) {
            patch.push(add(&annotation(&format::heartbeat(self.replica)), self.beat.to_string()));
        }
        let spec = match self.after {
            None => json!({"renewTime": MicroTime(now)}),
            Some(Roster(seats)) if seats.is_empty() => {
                patch.push(remove(format::ROSTER));
                lease::release()
            }
            Some(after) => {
                patch.push(add(&annotation(format::ROSTER), after.text()));
                // A replica that is not sharded goes by this alone, and must outwait every member.
                let longest = after.0.iter().map(Seat::lease).max().unwrap_or(Duration::ZERO);
                lease::claim(Some(self.lease), format::GROUP_HOLDER, longest, now)
            }
        };
        patch.extend(
            spec.as_object().into_iter().flatten().map(|(key, value)| add(&format!("/spec/{key}"), value.clone())),
        );
        patch.into()
    }

    /// Testing its own heartbeat keeps a write that was given up from landing after a later one. Testing the heartbeat
    /// of a replica that it removes proves that that one has not renewed since.
    fn conditions(&self, before: &Roster) -> Vec<Value> {
        let unchanged = |key: &str| test(&annotation(key), self.lease.annotations.get(key).map(String::as_str));
        let mut patch = vec![test("/spec/holderIdentity", Some(format::GROUP_HOLDER))];
        patch.extend(self.after.map(|_| unchanged(format::ROSTER)));
        for Seat { replica, .. } in &before.0 {
            let goes = self.after.is_some_and(|after| after.seat(replica).is_none());
            if goes || replica == self.replica {
                let heartbeat = format::heartbeat(replica);
                patch.push(unchanged(&heartbeat));
                patch.extend(goes.then(|| remove(&heartbeat)));
            }
        }
        patch
    }

    /// Takes the Lease as a leader would, and removes the heartbeats that an earlier group has left on it.
    fn clean_slate(&self) -> Vec<Value> {
        let Lease { version, annotations, .. } = self.lease;
        let mut patch = vec![test("/metadata/resourceVersion", Some(version))];
        patch.extend(annotations.is_empty().then(|| add("/metadata/annotations", json!({}))));
        patch.extend(annotations.keys().filter(|key| key.starts_with(format::HEARTBEAT_PREFIX)).map(|key| remove(key)));
        patch
    }
}

fn annotation(key: &str) -> String {
    format!("/metadata/annotations/{}", key.replace('/', "~1"))
}

fn test(path: &str, value: Option<&str>) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: impl Into<Value>) -> Value {
    json!({"op": "add", "path": path, "value": value.into()})
}

fn remove(key: &str) -> Value {
    json!({"op": "remove", "path": annotation(key)})
}
