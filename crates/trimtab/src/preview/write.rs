//! What a write makes of an object that exists only in pretence, and that the server therefore cannot be asked about.

use http::{Method, StatusCode, header::CONTENT_TYPE, request::Parts};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::target::Target;
use crate::json::{self, items, map_at};

/// An answer that is a `Status`.
pub(super) type Refusal = (StatusCode, Value);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Create,
    Apply,
    Merge,
    Json,
    Replace,
    Delete,
}

pub(super) struct Write {
    pub(super) verb: Verb,
    pub(super) status: bool,
    pub(super) manager: String,
    pub(super) body: Value,
}

impl Write {
    pub(super) fn new(request: &Parts, status: bool, body: Value) -> Self {
        let content_type = request.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
        let verb = match request.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Replace,
            Method::DELETE => Verb::Delete,
            _ if content_type.contains("apply-patch") => Verb::Apply,
            _ if content_type.contains("json-patch") => Verb::Json,
            _ => Verb::Merge,
        };
        let mut query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let manager = query.find(|(name, _)| name == "fieldManager").unwrap_or_default().1.into();
        Self { verb, status, manager, body }
    }

    /// The object as the server would answer it, but for what only a schema or admission would do. An apply is taken
    /// for a merge.
    pub(super) fn on(&self, target: &Target, present: Option<&Value>) -> Result<Value, Refusal> {
        let refuse = |code, reason, why| refusal(code, reason, why, target);
        let Some(present) = present else {
            let creates =
                self.verb == Verb::Create || (self.verb == Verb::Apply && self.body["metadata"]["uid"].is_null());
            return if creates && !self.status { Ok(self.created(target)) } else { Err(absence(target)) };
        };
        let mut result = present.clone();
        match self.verb {
            Verb::Create => return Err(refuse(StatusCode::CONFLICT, "AlreadyExists", "already exists")),
            Verb::Apply | Verb::Merge => json_patch::merge(&mut result, &self.body),
            Verb::Json => {
                let patch = serde_json::from_value::<json_patch::Patch>(self.body.clone()).ok();
                let patched = patch.and_then(|patch| json_patch::patch(&mut result, &patch).ok());
                patched.ok_or_else(|| refuse(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", "does not fit the patch"))?;
            }
            Verb::Replace => result = self.body.clone(),
            Verb::Delete => {
                let mark = json!({"deletionTimestamp": Time(Timestamp::now()), "deletionGracePeriodSeconds": 0});
                for patch in [&self.body["preconditions"], &mark].into_iter().filter(|patch| patch.is_object()) {
                    json_patch::merge(&mut result, &json!({"metadata": patch}));
                }
            }
        }
        let is_outdated = |field| result["metadata"].get(field).is_some_and(|it| *it != present["metadata"][field]);
        if is_outdated("resourceVersion") || is_outdated("uid") {
            return Err(refuse(StatusCode::CONFLICT, "Conflict", "has been modified"));
        }
        if self.status {
            let status = result["status"].clone();
            result = present.clone();
            map_at(&mut result, &[]).insert("status".into(), status);
        }
        Ok(succeeding(present, result))
    }

    fn created(&self, target: &Target) -> Value {
        let (mut object, uid) = (self.body.clone(), format!("planned-{:032x}", fastrand::u128(..)));
        let set = json!({"uid": uid, "namespace": target.namespace, "generation": 1, "creationTimestamp": Time(Timestamp::now())});
        json_patch::merge(&mut object, &json!({"metadata": set}));
        object
    }

    /// `present`, changed as the server says that this apply changes `base`.
    pub(super) fn carried(&self, base: &Value, applied: &Value, present: &Value) -> Value {
        let mut result = present.clone();
        json::merge_patch(base, applied).inspect(|patch| json_patch::merge(&mut result, patch));
        let is_ours =
            |entry: &&Value| entry["manager"] == self.manager && entry["subresource"].is_null() != self.status;
        let others = items(&present["metadata"]["managedFields"]).iter().filter(|entry| !is_ours(entry));
        let entries = others.chain(items(&applied["metadata"]["managedFields"]).iter().filter(is_ours));
        map_at(&mut result, &["metadata"]).insert("managedFields".into(), entries.cloned().collect());
        succeeding(present, result)
    }
}

/// `result` with the identity of `present`, and the next generation if that is due.
fn succeeding(present: &Value, mut result: Value) -> Value {
    let content = |object: &Value| {
        let mut content = object.clone();
        map_at(&mut content, &[]).retain(|field, _| field != "metadata" && field != "status");
        content
    };
    let step = i64::from(json::merge_patch(&content(present), &content(&result)).is_some());
    let old = &present["metadata"];
    let generation = old["generation"].as_i64().map(|generation| generation.saturating_add(step));
    let kept = json!({"uid": old["uid"], "creationTimestamp": old["creationTimestamp"], "generation": generation});
    json_patch::merge(&mut result, &json!({"metadata": kept}));
    result
}

pub(super) fn absence(target: &Target) -> Refusal {
    refusal(StatusCode::NOT_FOUND, "NotFound", "not found", target)
}

fn refusal(code: StatusCode, reason: &str, why: &str, Target { name, .. }: &Target) -> Refusal {
    let message = format!("{name:?} {why}");
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code.as_u16(),
        "reason": reason, "message": message, "details": {"name": name}});
    (code, status)
}
