//! Reads an [`Object`] from the server's JSON in one scan, copying the parts that stay and building no tree.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Applied, Claim, Form, Key, Life, Object};
use crate::format;

/// A JSON string, borrowed unless it has escapes.
#[derive(Default, Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct ManagedFields<'a> {
    #[serde(borrow, default)]
    manager: Text<'a>,
    #[serde(borrow, default)]
    operation: Text<'a>,
    #[serde(borrow, default, rename = "apiVersion")]
    api_version: Text<'a>,
    #[serde(borrow, default)]
    subresource: Text<'a>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct OwnerReference<'a> {
    #[serde(borrow, default)]
    uid: Text<'a>,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Annotations<'a> {
    #[serde(borrow, rename = "trimtab.rs/owner")]
    claim: Option<Text<'a>>,
    #[serde(borrow, rename = "trimtab.rs/origin")]
    origin: Option<Text<'a>>,
}

type Member<'a> = (&'a RawValue, &'a RawValue);

/// What has been read so far. Every part is optional, since a bookmark and a `Status` come the same way.
#[derive(Default)]
struct Parts<'a> {
    metadata: Vec<Member<'a>>,
    content: Vec<Member<'a>>,
    status: Option<Member<'a>>,
    version: Text<'a>,
    applied: Vec<Applied>,
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Parts::default())?.assemble().map_err(de::Error::custom)
    }
}

impl<'de> Visitor<'de> for Parts<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<&RawValue>()? {
            match key.get() {
                r#""metadata""# => map.next_value_seed(InMetadata(&mut self))?,
                r#""status""# => self.status = Some((key, map.next_value()?)),
                // Lists of built-in kinds leave these out, and events have them.
                r#""apiVersion""# | r#""kind""# => _ = map.next_value::<de::IgnoredAny>()?,
                _ => self.content.push((key, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

struct InMetadata<'p, 'a>(&'p mut Parts<'a>);

impl<'de> DeserializeSeed<'de> for InMetadata<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for InMetadata<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("object metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<&RawValue>()? {
            match key.get() {
                r#""resourceVersion""# => self.0.version = map.next_value()?,
                r#""managedFields""# => {
                    let entries: Option<Vec<ManagedFields<'_>>> = map.next_value()?;
                    self.0.applied = entries.into_iter().flatten().filter_map(ManagedFields::into_ours).collect();
                }
                _ => self.0.metadata.push((key, map.next_value()?)),
            }
        }
        Ok(())
    }
}

impl ManagedFields<'_> {
    fn into_ours(self) -> Option<Applied> {
        let ours = self.operation.0 == "Apply" && self.manager.0.starts_with(format::MANAGER_PREFIX);
        self.fields.filter(|_| ours).map(|fields| Applied {
            manager: self.manager.0.into(),
            status: self.subresource.0 == "status",
            api_version: self.api_version.0.into(),
            fields: fields.get().into(),
        })
    }
}

impl<'a> Parts<'a> {
    fn meta<T: Deserialize<'a> + Default>(&self, quoted_key: &str) -> serde_json::Result<T> {
        let Some((_, value)) = self.metadata.iter().find(|(key, _)| key.get() == quoted_key) else {
            return Ok(T::default());
        };
        serde_json::from_str::<Option<T>>(value.get()).map(Option::unwrap_or_default)
    }

    fn life(&self) -> serde_json::Result<Life> {
        if self.meta::<Text<'_>>(r#""deletionTimestamp""#)?.0.is_empty() {
            return Ok(Life::Alive);
        }
        let held = !self.meta::<Vec<de::IgnoredAny>>(r#""finalizers""#)?.is_empty();
        let grace: Option<i64> = self.meta(r#""deletionGracePeriodSeconds""#)?;
        Ok(if !held && grace == Some(0) { Life::Released } else { Life::Deleting })
    }

    fn assemble(self) -> serde_json::Result<Object> {
        let key = Key::new(Some(&self.meta::<Text<'_>>(r#""namespace""#)?.0), &self.meta::<Text<'_>>(r#""name""#)?.0);
        let owners: Vec<OwnerReference<'_>> = self.meta(r#""ownerReferences""#)?;
        let Annotations { claim, origin } = self.meta(r#""annotations""#)?;
        let origin = origin.as_ref().map(|origin| &*origin.0);

        let runs = [&self.metadata[..], &self.content[..], self.status.as_slice()];
        let [metadata, content, status] =
            runs.map(|run| run.iter().map(|(key, value)| key.get().len() + value.get().len() + 2).sum::<usize>());
        let mut members = String::with_capacity(metadata + content + status);
        for (key, value) in runs.into_iter().flatten() {
            members.extend([",", key.get(), ":", value.get()]);
        }

        Ok(Object {
            uid: self.meta::<Text<'_>>(r#""uid""#)?.0.into(),
            version: (*self.version.0).into(),
            generation: self.meta(r#""generation""#)?,
            life: self.life()?,
            form: Form::Whole,
            controlled_by: owners.into_iter().find(|owner| owner.controller == Some(true)).map(|o| o.uid.0.into()),
            claim: claim.and_then(|claim| Claim::parse(&claim.0, origin, &key)).map(Box::new),
            key,
            members: members.into(),
            content_at: metadata,
            status_at: metadata + content,
            applied: self.applied.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;
    use crate::{
        kind::Kind,
        object::{Origin, View},
    };

    #[test]
    fn everything_but_managed_fields_survives() {
        let mut sent = json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {
                "name": "web", "namespace": "shop", "uid": "u1", "resourceVersion": "7",
                "annotations": {format::CLAIM: "pages:p1:shop/web", format::ORIGIN: "once", "quote\"d": "\u{e9}\n"},
                "ownerReferences": [{"uid": "other"}, {"uid": "p1", "controller": true}],
            },
            "spec": {"ports": [{"port": 80}]},
            "status": {"loadBalancer": {}},
        });
        let readable = sent.clone();
        sent["metadata"]["managedFields"] = json!([
            {"manager": "kubectl", "operation": "Apply", "fieldsV1": {"f:foreign": {}}},
            {"manager": "trimtab/pages", "operation": "Update", "fieldsV1": {"f:updated": {}}},
            {"manager": "trimtab/pages", "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:spec": {}}},
        ]);
        let object = Object::from_value(&sent);

        assert_eq!(View::new(&Kind::of::<Service>(), &object).json(), &readable);
        assert_eq!(object.status(), readable["status"]);
        assert_eq!(object.controlled_by.as_deref(), Some("p1"));
        assert_eq!(object.claim.as_ref().map(|claim| claim.origin), Some(Origin::Once));
        assert_eq!(object.applied.len(), 1);
        assert_eq!(&*object.applied_by("trimtab/pages", false).unwrap().fields, r#"{"f:spec":{}}"#);
    }

    #[test]
    fn only_a_marked_object_with_no_grace_and_no_finalizer_is_released() {
        let life = |metadata| Object::from_value(&json!({ "metadata": metadata })).life;
        let marked = "2027-01-01T00:00:00Z";
        assert_eq!(life(json!({"deletionTimestamp": null})), Life::Alive);
        assert_eq!(life(json!({"deletionTimestamp": marked})), Life::Deleting);
        assert_eq!(life(json!({"deletionTimestamp": marked, "deletionGracePeriodSeconds": 30})), Life::Deleting);
        let mut no_grace = json!({"deletionTimestamp": marked, "deletionGracePeriodSeconds": 0});
        assert_eq!(life(no_grace.clone()), Life::Released);
        no_grace["finalizers"] = json!(["a/b"]);
        assert_eq!(life(no_grace), Life::Deleting);
    }
}
