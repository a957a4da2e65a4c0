//! The one way by which a pass writes.
//!
//! Every write is conditional on the version in the view, so each that succeeds is a step from a known state to a known
//! state with nothing in between. That is what lets a pass's own write be told from everyone else's, with no guess at
//! who wrote an event. It also keeps a write off a successor of the same name, and from bringing an object back.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};

use super::Pass;
use crate::{
    Error, Result,
    api::{ApiError, Request},
    cache::Reply,
    explain::Deed,
    format,
    interest::Step,
    json::{self, Editable, Reader, map_at},
    kind::{Address, Kind},
    object::{Key, Life, Object, View},
};

/// No object has this version, so an apply that carries it can only create.
const NO_VERSION: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verb {
    Create,
    /// Server-side apply under this field manager.
    Apply(Arc<str>),
    Merge,
    /// A merge patch of our record of rewrites. It is right whatever else has changed, so it need not risk a conflict.
    Annotate,
    Json,
    Replace,
    Delete,
}

pub(crate) struct Write {
    pub(crate) verb: Verb,
    pub(crate) status: bool,
    pub(crate) body: Editable,
}

/// The end of a write that the server carried out.
pub(crate) struct Written {
    /// The object as stored, or as it last was.
    pub(crate) object: Arc<Object>,
    gone: bool,
}

impl Written {
    pub(crate) fn remains(self) -> Option<Arc<Object>> {
        (!self.gone).then_some(self.object)
    }
}

impl Write {
    pub(crate) fn delete() -> Self {
        Self::new(Verb::Delete, Value::Null)
    }

    pub(crate) fn new(verb: Verb, body: impl Into<Editable>) -> Self {
        Self { verb, status: false, body: body.into() }
    }

    fn name(&self) -> &'static str {
        match (&self.verb, self.status) {
            (_, true) => "update the status of",
            (Verb::Create, _) => "create",
            (Verb::Apply(_), _) => "apply",
            (Verb::Merge | Verb::Annotate | Verb::Json, _) => "patch",
            (Verb::Replace, _) => "replace",
            (Verb::Delete, _) => "delete",
        }
    }

    fn into_request(mut self, kind: &Kind, key: &Key, before: Option<&Object>, manager: &str) -> Request {
        let body = self.identified(kind, key, before);
        let target =
            if self.verb == Verb::Create { Request::list(kind, key.namespace()) } else { Request::get(kind, key) };
        let target = if self.status { target.segment("status") } else { target };
        let request = match &self.verb {
            Verb::Apply(manager) => target.param("fieldManager", manager).param("force", "true"),
            Verb::Delete => target,
            _ => target.param("fieldManager", manager),
        };
        let (method, content_type) = match self.verb {
            Verb::Create => (Method::POST, "application/json"),
            Verb::Apply(_) => return request.applying(body),
            Verb::Merge | Verb::Annotate => (Method::PATCH, "application/merge-patch+json"),
            Verb::Json => (Method::PATCH, "application/json-patch+json"),
            Verb::Replace => (Method::PUT, "application/json"),
            Verb::Delete => (Method::DELETE, "application/json"),
        };
        request.sending(method, content_type, body)
    }

    /// The body with the object's identity and the preconditions. The UID alone would not do, since the status of a
    /// custom resource ignores it, nor the version alone, since an apply to a deleted object ignores that.
    fn identified(&mut self, kind: &Kind, key: &Key, before: Option<&Object>) -> Bytes {
        let uid = before.map(|before| &*before.uid);
        let version = before.map_or(NO_VERSION, |before| before.version.as_str());
        if self.verb == Verb::Delete {
            // Without a policy, a deleted Job leaves its Pods behind.
            let preconditions = json!({"uid": uid, "resourceVersion": version});
            return json::to_text(&json!({"preconditions": preconditions, "propagationPolicy": "Background"})).into();
        }
        if self.verb == Verb::Json {
            let first = json!({"op": "test", "path": "/metadata/uid", "value": uid});
            let last = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
            // They stay text, since a tree that is too deep to parse would read as no operations.
            let (operations, [first, last]) = (self.body.text(), [first, last].map(|it| json::to_text(&it)));
            let mut all = [b"[", first.as_bytes()].concat();
            Reader(&operations).list(|json| json.value().map(|operation| all.extend(b",".iter().chain(operation.0))));
            return [&all[..], b",", last.as_bytes(), b"]"].concat().into();
        }
        let is_whole = matches!(self.verb, Verb::Create | Verb::Apply(_) | Verb::Replace);
        let metadata = [
            ("name", is_whole.then(|| key.name())),
            ("namespace", key.namespace().filter(|_| is_whole)),
            ("uid", uid),
            ("resourceVersion", (!matches!(self.verb, Verb::Create | Verb::Annotate)).then_some(version)),
        ];
        for (field, text) in metadata {
            text.inspect(|text| self.body.map_at(&["metadata"]).set(field, text));
        }
        if is_whole {
            self.body.map_at(&[]).set("apiVersion", &kind.resource.api_version);
            self.body.map_at(&[]).set("kind", &kind.resource.kind);
        }
        self.body.text()
    }
}

impl Pass {
    /// Sends `write`, which was computed from `before`. Returns `None` if that was out of date, in which case nothing
    /// was stored and the view has been brought up to date.
    pub(crate) async fn send(
        &self,
        address: &Address,
        before: Option<&Arc<Object>>,
        write: Write,
    ) -> Result<Option<Written>> {
        let (kind, key) = (self.shared.kind(address.kind), &address.key);
        check_name(&kind, key)?;
        let (name, verb) = (write.name(), write.verb.clone());
        let request = write.into_request(&kind, key, before.map(|before| &**before), &self.plan.patch_manager);

        if kind.coverage.optional {
            self.require_served(address).await?;
        }
        let flight = self.shared.begin_write(address)?;
        let answer = self.shared.api_of(&kind).write(request, &self.fence).await;
        let mut written = match answer.and_then(|body| read_answer(&body, &verb, before)) {
            Ok(written) => written,
            Err(error) => {
                let (outdated, refused) = (error.may_be_outdated(), error.is_rejection());
                flight.land(if refused && !outdated { Reply::Refused } else { Reply::Unknown });
                let version = |object: &Arc<Object>| (object.uid.clone(), object.version.clone());
                if outdated && self.shared.stored(address).await?.as_ref().map(version) != before.map(version) {
                    return Ok(None);
                }
                return Err(error.about(name, &kind, key));
            }
        };
        self.plan.metrics.writes.inc();
        self.note(Deed::Wrote { address: address.clone(), verb: name });
        tracing::debug!(target: "trimtab::write", "{name} {kind} {key}");

        if written.gone {
            flight.land(Reply::Gone(written.object.uid.clone()));
        } else {
            written.object = flight.land_with(written.object);
        }
        let after = (!written.gone).then(|| written.object.clone());
        if verb != Verb::Annotate || before.is_some_and(|before| only_annotated(&kind, before, &written.object)) {
            self.shared.engine().wrote(self.id, &Step { address: address.clone(), before: before.cloned(), after });
        }
        if *address == self.address {
            self.state.lock().status.rebase(before.and_then(|before| before.generation), written.object.clone());
        }
        Ok(Some(written))
    }

    /// Writes what `plan` makes of the present object with this UID, and plans again if that proves out of date.
    /// Returns `None` if the object has gone.
    pub(crate) async fn update(
        &self,
        address: &Address,
        uid: &str,
        mut plan: impl FnMut(&Object) -> Result<Option<Write>>,
    ) -> Result<Option<Written>> {
        for _ in self.attempts() {
            let current = self.shared.stored(address).await?;
            let Some(object) = current.filter(|current| &*current.uid == uid) else { return Ok(None) };
            let Some(write) = plan(&object)? else {
                self.skip(address);
                return Ok(Some(Written { object, gone: false }));
            };
            if let Some(written) = self.send(address, Some(&object), write).await? {
                return Ok(Some(written));
            }
        }
        Err(self.contended(address))
    }

    /// For the framework's own writes to the primary, which have nothing to do once it has gone.
    pub(super) async fn update_primary(&self, mut plan: impl FnMut(&Object) -> Option<Write>) -> Result<()> {
        self.update(&self.address, &self.primary().uid, |primary| Ok(plan(primary))).await.map(drop)
    }
}

/// The server would read such a name as part of the path, and write to something else.
fn check_name(kind: &Kind, key: &Key) -> Result<()> {
    let name = key.name();
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(Error::terminal(format_args!("{name:?} cannot be the name of a {kind}")));
    }
    Ok(())
}

fn read_answer(body: &[u8], verb: &Verb, before: Option<&Arc<Object>>) -> Result<Written, ApiError> {
    let object = Arc::new(Object::parse(body).map_err(ApiError::broken)?);
    match before {
        // A delete that is complete answers with a `Status` for some kinds, and with the unmarked object for others.
        Some(before) if *verb == Verb::Delete && !object.is_deleting() => {
            Ok(Written { object: before.clone(), gone: true })
        }
        _ if object.key.name().is_empty() => Err(ApiError::Broken("the answer holds no object".into())),
        // Removing the last finalizer looks like a write that changed nothing, old version and all.
        _ => Ok(Written { gone: object.life == Life::Released, object }),
    }
}

/// Whether our record of rewrites is all that lies between two versions.
fn only_annotated(kind: &Kind, before: &Object, after: &Object) -> bool {
    let [before, after] = [before, after].map(|object| {
        let mut json = View::new(kind, object).json().clone();
        map_at(&mut json, &["metadata"]).retain(|key, _| key != "resourceVersion" && key != "generation");
        map_at(&mut json, &["metadata", "annotations"]).remove(format::REWRITES);
        json
    });
    json::same(&before, &after)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    #[test]
    fn the_operations_of_a_json_patch_are_sent_however_deep_they_are() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let operation = json!({"op": "add", "path": "/deep", "value": deep});
        let mut write = Write::new(Verb::Json, json!([operation, operation]));
        let sent = write.identified(&Kind::of::<ConfigMap>(), &Key::new(None, "a"), None);
        let sent: Vec<&serde_json::value::RawValue> = serde_json::from_slice(&sent).unwrap();
        assert!(sent.len() == 4 && sent[1..3].iter().all(|sent| sent.get() == json::to_text(&operation)));
    }
}
