//! A child as the user asks for it, and as it goes to the server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::{
    KubeObject,
    json::{self, Editable},
    kind::Kind,
};

/// A child for [`Context::apply`](crate::Context::apply) or [`create_once`](crate::Context::create_once), with options.
/// A plain object converts into one with none.
///
/// ```
/// # use k8s_openapi::api::apps::v1::Deployment;
/// # let deployment = Deployment::default();
/// let moved_here = trimtab::Desired::new(deployment).adopt().take_over("old-operator");
/// ```
#[derive(Clone, Debug)]
pub struct Desired<T> {
    pub(crate) object: T,
    pub(crate) options: Options,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) adopt: bool,
    pub(crate) take_over: Vec<String>,
    pub(crate) replace: bool,
}

impl<T> Desired<T> {
    /// `object` with no options.
    pub fn new(object: T) -> Self {
        Self { object, options: Options::default() }
    }

    /// Makes an existing object of this name the primary's child, unless something else controls it. By default such
    /// an object is left alone and the pass waits for it to go.
    #[must_use]
    pub fn adopt(mut self) -> Self {
        self.options.adopt = true;
        self
    }

    /// Takes over, once, every field that the earlier field `manager` set, so that those no longer asked for are
    /// removed. Call it once for each manager.
    #[must_use]
    pub fn take_over(mut self, manager: impl Into<String>) -> Self {
        self.options.take_over.push(manager.into());
        self
    }

    /// Deletes the object and creates it again if the change is to an immutable field. By default that is a terminal
    /// error with the reason `ImmutableField`.
    #[must_use]
    pub fn replace_if_immutable(mut self) -> Self {
        self.options.replace = true;
        self
    }
}

impl<T: KubeObject> From<T> for Desired<T> {
    fn from(object: T) -> Self {
        Self::new(object)
    }
}

/// Metadata that the server sets, or that a request adds as it is sent.
const NOT_APPLIED: &[&str] = &[
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// Reduces an object to the fields that an apply to it, or to its status, comes to own.
pub(crate) fn normalize(body: &mut Editable, kind: &Kind, status: bool) {
    body.map_at(&[]).retain(|key, _| (key == b"status") == status && key != b"apiVersion" && key != b"kind");
    if body.get("metadata").is_some() {
        // An empty collection here makes the server store a new version on every apply.
        let is_applied = |key: &[u8]| NOT_APPLIED.iter().all(|name| name.as_bytes() != key);
        body.map_at(&["metadata"]).retain(|key, value| is_applied(key) && !value.is_empty());
        // Nobody comes to own empty metadata, so it would always differ.
        body.map_at(&[]).retain(|key, value| key != b"metadata" || !value.is_empty());
    }
    // The server moves `stringData` into `data`, where nobody would own it and a dropped key would stay.
    if kind.is_secret() {
        if let Some(Value::Object(plain)) = body.map_at(&[]).remove("stringData").map(|plain| plain.to_value()) {
            // Anything but text goes as it is, for the server to refuse.
            let encode = |text: Value| text.as_str().map(|text| BASE64_STANDARD.encode(text).into()).unwrap_or(text);
            let data = body.map_at(&["data"]);
            plain.into_iter().for_each(|(key, text)| data.set(key, &encode(text)));
        }
        body.map_at(&[]).retain(|key, value| key != b"data" || !value.is_empty());
    }
}

/// Removes the nulls that stand for a `None` in the Rust type. Sent, they would claim the field and erase what another
/// manager puts there. A null that is data, as in free-form JSON, stays: unlike a `None` it does not come back by
/// itself after a `round_trip` through the type.
pub(crate) fn drop_unset(json: Editable, round_trip: fn(Value) -> Option<Value>) -> Editable {
    let may_have_null = memchr::memmem::find(&json.text(), b":null").is_some();
    let Some(mut body) = may_have_null.then(|| json.to_value()) else { return json };
    let mut bare = body.clone();
    drop_nulls_shared(&mut bare, &body);
    let Some(restored) = round_trip(bare).filter(|_| body.is_object()) else { return json };
    drop_nulls_shared(&mut body, &restored);
    body.into()
}

fn drop_nulls_shared(value: &mut Value, other: &Value) {
    match value {
        Value::Object(map) => map.retain(|key, value| {
            let Some(other) = other.get(key) else { return true };
            drop_nulls_shared(value, other);
            !(value.is_null() && other.is_null())
        }),
        Value::Array(items) => {
            items.iter_mut().zip(json::items(other)).for_each(|(item, other)| drop_nulls_shared(item, other));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;

    #[derive(Deserialize, Serialize)]
    struct Release {
        replicas: Option<i32>,
        parts: Vec<Release>,
        values: Value,
    }

    #[test]
    fn a_none_is_left_out_and_a_null_that_is_data_stays() {
        let part = json!({"replicas": null, "parts": [], "values": {"probe": null}});
        let body = json!({"replicas": 1, "parts": [part], "values": [null]});
        let body =
            drop_unset(body.into(), |bare| serde_json::to_value(Release::deserialize(bare).ok()?).ok()).to_value();
        assert_eq!(body, json!({"replicas": 1, "parts": [{"parts": [], "values": {"probe": null}}], "values": [null]}));
    }
}
