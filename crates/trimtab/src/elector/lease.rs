//! The Lease as it is stored, and the requests about it.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc, time::Duration};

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
    object::{Key, Object, Version, View},
    watch::{EventKind, Events},
};

const WATCH_SECONDS: &str = "300";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Lease {
    pub(super) uid: Arc<str>,
    pub(super) version: String,
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) spec: LeaseSpec,
}

impl From<v1::Lease> for Lease {
    fn from(v1::Lease { metadata, spec }: v1::Lease) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default().into(),
            version: metadata.resource_version.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            spec: spec.unwrap_or_default(),
        }
    }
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
    let seconds = whole_seconds(duration);
    let mut spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": MicroTime(now)});
    if before.and_then(Lease::holder) != Some(holder) {
        let transitions = before.map(|before| before.spec.lease_transitions.unwrap_or(0).saturating_add(1));
        spec["leaseTransitions"] = transitions.unwrap_or(0).into();
        spec["acquireTime"] = spec["renewTime"].clone();
    }
    spec
}

pub(super) fn whole_seconds(duration: Duration) -> u64 {
    duration.as_millis().div_ceil(1000) as u64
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
    /// The version of the last answer, and the watch that goes on from it or from an earlier one.
    known: Version,
    events: Option<Events>,
}

#[derive(Deserialize)]
struct List {
    metadata: kube::api::ListMeta,
    items: Option<Vec<Object>>,
}

impl<'a> Remote<'a> {
    pub(super) fn new(api: &'a Api, key: &'a Key, patience: Duration) -> Self {
        Self { api, kind: Kind::of::<v1::Lease>(), key, patience, known: Version::default(), events: None }
    }

    /// A list, because a get of a Lease that is absent gives no version to watch from.
    pub(super) async fn read(&mut self) -> Result<Option<Lease>, ApiError> {
        self.events = None;
        let list: List = serde_json::from_slice(&self.api.fetch_now(&self.list()).await?).map_err(ApiError::broken)?;
        self.known = list.metadata.resource_version.as_deref().unwrap_or_default().into();
        list.items.unwrap_or_default().first().map(|object| self.decode(object)).transpose()
    }

    /// The next state of the Lease since the last answer. The watch outlives a call that is given up.
    pub(super) async fn next_change(&mut self) -> Result<Option<Lease>, ApiError> {
        loop {
            let Some(events) = &mut self.events else {
                let watch = self.list().param("watch", "true").param("timeoutSeconds", WATCH_SECONDS);
                let body = self.api.open(&watch.param("resourceVersion", self.known.as_str())).await?;
                self.events = Some(Events::new(body));
                continue;
            };
            let event = events.next().await?.ok_or(ApiError::Broken("the watch has ended".into()))?;
            if event.object.version.partial_cmp(&self.known).is_none_or(Ordering::is_gt) {
                return (event.kind != EventKind::Deleted).then(|| self.decode(&event.object)).transpose();
            }
        }
    }

    pub(super) fn stop_watching(&mut self) {
        self.events = None;
    }

    /// Sends a JSON patch, which must carry its own conditions.
    pub(super) async fn patch(&mut self, patch: &Value) -> Result<Lease, ApiError> {
        let target = Request::get(&self.kind, self.key);
        self.send(target.sending(Method::PATCH, "application/json-patch+json", patch.to_string())).await
    }

    /// Stores `spec` if the Lease is still as `before`.
    pub(super) async fn write(&mut self, before: Option<&Lease>, spec: Value) -> Result<Lease, ApiError> {
        self.store(before, json!({"spec": spec})).await
    }

    /// Names nobody, on the same condition.
    pub(super) async fn release(
        &mut self,
        before: Option<&Lease>,
        handover: Option<String>,
    ) -> Result<Lease, ApiError> {
        self.store(before, json!({"metadata": {"annotations": {format::HANDOVER: handover}}, "spec": release()})).await
    }

    async fn store(&mut self, before: Option<&Lease>, mut body: Value) -> Result<Lease, ApiError> {
        self.events = None;
        let request = match before {
            Some(Lease { uid, version, .. }) => {
                (body["metadata"]["uid"], body["metadata"]["resourceVersion"]) = (json!(uid), json!(version));
                let target = Request::get(&self.kind, self.key);
                target.sending(Method::PATCH, "application/merge-patch+json", body.to_string())
            }
            None => {
                body["metadata"]["name"] = self.key.name().into();
                let target = Request::list(&self.kind, self.key.namespace());
                target.sending(Method::POST, "application/json", body.to_string())
            }
        };
        self.send(request).await
    }

    async fn send(&mut self, request: Request) -> Result<Lease, ApiError> {
        let request = request.param("fieldManager", format::OWN_MANAGER).within(self.patience);
        let answer = self.api.fetch_now(&request).await?;
        let stored: Object = serde_json::from_slice(&answer).map_err(ApiError::broken)?;
        self.known = stored.version.clone();
        self.decode(&stored)
    }

    fn list(&self) -> Request {
        let by_name = format!("metadata.name={}", self.key.name());
        Request::list(&self.kind, self.key.namespace()).param("fieldSelector", &by_name).within(self.patience)
    }

    fn decode(&self, object: &Object) -> Result<Lease, ApiError> {
        let lease: v1::Lease = View::new(&self.kind, object).decode().map_err(|e| ApiError::Broken(e.message))?;
        Ok(lease.into())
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
