//! The Lease as it is stored, and the requests about it.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Api, ApiError, Request},
    format,
    kind::Kind,
    object::{Key, Object, View},
    watch::{EventKind, Events},
};

const WATCH_SECONDS: &str = "300";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Lease {
    pub(super) uid: Arc<str>,
    pub(super) version: String,
    pub(super) spec: LeaseSpec,
}

impl Lease {
    pub(super) fn holder(&self) -> Option<&str> {
        self.spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    /// How long its holder has asked the others to wait.
    pub(super) fn duration(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.spec.lease_duration_seconds?.try_into().ok()?))
    }
}

/// The spec that names `holder` in place of `before`. The times are for people: nothing is decided by them.
pub(super) fn claim(before: Option<&Lease>, holder: &str, duration: Duration, now: Timestamp) -> Value {
    let seconds = duration.as_millis().div_ceil(1000) as u64;
    let mut spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": MicroTime(now)});
    if before.and_then(Lease::holder) != Some(holder) {
        let transitions = before.map(|before| before.spec.lease_transitions.unwrap_or(0).saturating_add(1));
        spec["leaseTransitions"] = transitions.unwrap_or(0).into();
        spec["acquireTime"] = spec["renewTime"].clone();
    }
    spec
}

pub(super) fn release() -> Value {
    json!({"holderIdentity": ""})
}

/// The way to one Lease. It does not queue behind the requests of passes.
pub(super) struct Remote<'a> {
    api: &'a Api,
    kind: Kind,
    key: &'a Key,
    patience: Duration,
    /// The version at which the last read was made, and the watch that goes on from it.
    read_at: String,
    events: Option<Events>,
}

#[derive(Deserialize)]
struct List {
    metadata: kube::api::ListMeta,
    items: Option<Vec<Object>>,
}

impl<'a> Remote<'a> {
    pub(super) fn new(api: &'a Api, key: &'a Key, patience: Duration) -> Self {
        Self { api, kind: Kind::of::<v1::Lease>(), key, patience, read_at: String::new(), events: None }
    }

    /// A list, because a get of a Lease that is absent gives no version to watch from.
    pub(super) async fn read(&mut self) -> Result<Option<Lease>, ApiError> {
        self.events = None;
        let list: List = serde_json::from_slice(&self.api.fetch_now(self.list()).await?).map_err(ApiError::broken)?;
        self.read_at = list.metadata.resource_version.unwrap_or_default();
        list.items.unwrap_or_default().first().map(|object| self.decode(object)).transpose()
    }

    /// The next state of the Lease since the last read.
    pub(super) async fn next_change(&mut self) -> Result<Option<Lease>, ApiError> {
        let mut events = match self.events.take() {
            Some(events) => events,
            None => {
                let watch = self.list().param("watch", "true").param("timeoutSeconds", WATCH_SECONDS);
                Events::new(self.api.open(&watch.param("resourceVersion", &self.read_at)).await?)
            }
        };
        let event = events.next().await?.ok_or(ApiError::Broken("the watch has ended".into()))?;
        self.events = Some(events);
        (event.kind != EventKind::Deleted).then(|| self.decode(&event.object)).transpose()
    }

    /// Stores `spec` if the Lease is still as `before`.
    pub(super) async fn write(&mut self, before: Option<&Lease>, spec: Value) -> Result<Lease, ApiError> {
        self.events = None;
        let request = match before {
            Some(Lease { uid, version, .. }) => {
                let patch = json!({"metadata": {"uid": uid, "resourceVersion": version}, "spec": spec});
                let target = Request::get(&self.kind, self.key);
                target.sending(Method::PATCH, "application/merge-patch+json", patch.to_string())
            }
            None => {
                let lease = json!({"metadata": {"name": self.key.name()}, "spec": spec});
                let target = Request::list(&self.kind, self.key.namespace());
                target.sending(Method::POST, "application/json", lease.to_string())
            }
        };
        let request = request.param("fieldManager", format::OWN_MANAGER).within(self.patience);
        let answer = self.api.fetch_now(request).await?;
        self.decode(&serde_json::from_slice(&answer).map_err(ApiError::broken)?)
    }

    fn list(&self) -> Request {
        let by_name = format!("metadata.name={}", self.key.name());
        Request::list(&self.kind, self.key.namespace()).param("fieldSelector", &by_name).within(self.patience)
    }

    fn decode(&self, object: &Object) -> Result<Lease, ApiError> {
        let lease: v1::Lease = View::new(&self.kind, object).decode().map_err(|e| ApiError::Broken(e.message))?;
        let (uid, version) = (object.uid.clone(), object.version.as_str().to_owned());
        Ok(Lease { uid, version, spec: lease.spec.unwrap_or_default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_contents_of_a_lease_never_change() {
        let (time, duration) = ("1970-01-01T00:00:00.000000Z", Duration::from_millis(14_500));
        let first = claim(None, "a", duration, Timestamp::UNIX_EPOCH);
        let taken = |holder, transitions| {
            json!({
                "holderIdentity": holder,
                "leaseDurationSeconds": 15,
                "acquireTime": time,
                "renewTime": time,
                "leaseTransitions": transitions,
            })
        };
        assert_eq!(first, taken("a", 0));

        let held = Lease { spec: serde_json::from_value(first).unwrap(), ..Lease::default() };
        assert_eq!(
            claim(Some(&held), "a", duration, Timestamp::UNIX_EPOCH),
            json!({"holderIdentity": "a", "leaseDurationSeconds": 15, "renewTime": time})
        );
        assert_eq!(claim(Some(&held), "b", duration, Timestamp::UNIX_EPOCH), taken("b", 1));
        assert_eq!(release(), json!({"holderIdentity": ""}));
    }
}
