//! Reads an [`Object`] from the server's JSON in one scan, copying the parts that stay and building no tree.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{
    Claim, Form, Key, Life, Object,
    body::{Apply, Member, lay_out},
};
use crate::{
    format,
    json::{Raw, Reader},
};

impl Object {
    /// Every part is optional, since a bookmark and a `Status` come the same way.
    pub(crate) fn read(json: &mut Reader<'_>) -> Option<Self> {
        let mut parts = Parts { metadata: Vec::with_capacity(12), ..Parts::default() };
        if json.null().is_some() {
            return None;
        }
        json.map(|key, json| parts.read_member(key, json))?;
        parts.assemble()
    }

    /// The whole of `text` as one object.
    pub(crate) fn parse(text: &[u8]) -> serde_json::Result<Self> {
        let mut json = Reader(text);
        let object = Self::read(&mut json).filter(|_| json.0.trim_ascii().is_empty());
        object.ok_or_else(|| de::Error::custom("expected a Kubernetes object"))
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(<&RawValue>::deserialize(deserializer)?.get().as_bytes()).map_err(de::Error::custom)
    }
}

/// What has been read so far.
#[derive(Default)]
struct Parts<'a> {
    metadata: Vec<Member<'a>>,
    content: Vec<Member<'a>>,
    status: Option<Member<'a>>,
    version: Cow<'a, str>,
    applies: Vec<Apply<'a>>,
}

impl<'a> Parts<'a> {
    fn read_member(&mut self, key: Raw<'a>, json: &mut Reader<'a>) -> Option<()> {
        match key.0 {
            br#""metadata""# => json.map(|key, json| self.read_metadata(key, json))?,
            br#""status""# => self.status = Some((key, json.value()?)),
            // Lists of built-in kinds leave these out, and events have them.
            br#""apiVersion""# | br#""kind""# => _ = json.value()?,
            _ => self.content.push((key, json.value()?)),
        }
        Some(())
    }

    fn read_metadata(&mut self, key: Raw<'a>, json: &mut Reader<'a>) -> Option<()> {
        match key.0 {
            br#""resourceVersion""# => self.version = text(json.value()?)?,
            br#""managedFields""# => json.list(|json| self.read_managed_fields(json))?,
            _ => self.metadata.push((key, json.value()?)),
        }
        Some(())
    }

    fn read_managed_fields(&mut self, json: &mut Reader<'a>) -> Option<()> {
        let keys = [r#""operation""#, r#""manager""#, r#""subresource""#, r#""apiVersion""#, r#""fieldsV1""#];
        let [operation, apply @ ..] = json.pick(keys)?;
        let [manager, .., fields] = apply;
        if operation.0 == br#""Apply""# && text(manager)?.starts_with(format::MANAGER_PREFIX) && fields != Raw::NULL {
            self.applies.push(apply);
        }
        Some(())
    }

    fn meta(&self, quoted_key: &str) -> Raw<'a> {
        self.metadata.iter().find(|(key, _)| key.0 == quoted_key.as_bytes()).map_or(Raw::NULL, |(_, value)| *value)
    }

    fn life(&self) -> Option<Life> {
        if text(self.meta(r#""deletionTimestamp""#))?.is_empty() {
            return Some(Life::Alive);
        }
        let held = !self.meta(r#""finalizers""#).is_empty();
        let grace: Option<i64> = self.meta(r#""deletionGracePeriodSeconds""#).parse()?;
        Some(if !held && grace == Some(0) { Life::Released } else { Life::Deleting })
    }

    fn assemble(self) -> Option<Object> {
        let key = Key::new(Some(&text(self.meta(r#""namespace""#))?), &text(self.meta(r#""name""#))?);
        let mut controlled_by = None;
        Reader(self.meta(r#""ownerReferences""#).0).list(|json| {
            let [controller, uid] = json.pick([r#""controller""#, r#""uid""#])?;
            if controller.0 == b"true" && controlled_by.is_none() {
                controlled_by = Some(text(uid)?);
            }
            Some(())
        })?;
        let marks = [r#""trimtab.rs/owner""#, r#""trimtab.rs/origin""#, r#""trimtab.rs/primary""#];
        let [claim, origin, primary] = Reader(self.meta(r#""annotations""#).0).pick(marks)?.map(Raw::as_str);
        let claim = claim.and_then(|claim| Claim::parse(&claim, origin.as_deref(), primary.is_some(), &key));
        let (laid_out, layout) = lay_out([&self.metadata, &self.content, self.status.as_slice()], &self.applies);

        Some(Object {
            uid: text(self.meta(r#""uid""#))?.into(),
            version: (*self.version).into(),
            generation: self.meta(r#""generation""#).parse()?,
            life: self.life()?,
            form: Form::Whole,
            controlled_by: controlled_by.map(|uid| match &claim {
                Some(claim) if *claim.owner == *uid => claim.owner.clone(),
                _ => uid.into(),
            }),
            claim: claim.map(Box::new),
            key,
            text: laid_out,
            layout,
        })
    }
}

/// A string, which is empty where the server has left it out.
fn text(value: Raw<'_>) -> Option<Cow<'_, str>> {
    if value == Raw::NULL { Some(Cow::default()) } else { value.as_str() }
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
        assert_eq!(["quote\"d", "name"].map(|key| object.annotation(key)), [Some("\u{e9}\n".into()), None]);
        assert_eq!(object.controlled_by.as_deref(), Some("p1"));
        assert_eq!(object.claim.as_ref().map(|claim| claim.origin), Some(Origin::Once));
        assert!(!object.is_applied_by("kubectl"));
        assert_eq!(object.body().applied_by("trimtab/pages", false).unwrap().fields.0, br#"{"f:spec":{}}"#);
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
