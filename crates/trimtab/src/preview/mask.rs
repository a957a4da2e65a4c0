//! Keeping the values of Secrets out of a plan, in Secrets and wherever a pass has copied them.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    key_of,
    rehearsal::{Pretence, is_pretended},
    text,
};
use crate::pass::spellings_of;

/// `kubectl apply` keeps a copy of the whole object in this annotation.
const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

/// For each spelling of a value: whether it is only pretended, and the words that stand in for it.
#[derive(Default)]
pub(crate) struct Mask(BTreeMap<String, (bool, String)>);

pub(super) struct Masker {
    /// `None` if there were too many values to search for, in which case no text is safe to show.
    values: Option<AhoCorasick>,
    stand_ins: Vec<String>,
}

impl Mask {
    /// Takes a Secret that a pass was shown.
    pub(crate) fn learn(&mut self, secret: &Value) {
        let is_new = is_pretended(secret);
        let entries =
            |field: &str| secret[field].as_object().into_iter().flatten().map(|(key, value)| (key, text(value)));
        // One that the server has not seen may still have the form in which it was sent.
        let unseen = entries("stringData").map(|(key, value)| (key, BASE64_STANDARD.encode(value)));
        for (key, stored) in entries("data").map(|(key, value)| (key, value.to_owned())).chain(unseen) {
            let stand_in =
                (is_new, format!("[{}{key} of Secret {}]", if is_new { "new " } else { "" }, key_of(secret)));
            for spelling in spellings_of(&stored) {
                // Of several Secrets with one value, a real one is named, and the same whichever pass ended first.
                let known = self.0.entry(spelling).or_insert_with(|| stand_in.clone());
                *known = stand_in.clone().min(std::mem::take(known));
            }
        }
    }

    pub(super) fn learn_from(&mut self, pretences: &[Pretence]) {
        let secrets = pretences.iter().filter(|it| it.is_secret).flat_map(|it| it.real.iter().chain(&it.now));
        secrets.for_each(|secret| self.learn(&secret.unpack()));
    }

    pub(super) fn finish(self) -> Masker {
        let values = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.0.keys()).ok();
        Masker { values, stand_ins: self.0.into_values().map(|(_, words)| words).collect() }
    }
}

fn is_secret(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Secret"
}

impl Masker {
    pub(super) fn text(&self, text: &str) -> String {
        self.values.as_ref().map_or("[hidden]".into(), |values| values.replace_all(text, &self.stand_ins))
    }

    /// One object, before and after.
    pub(super) fn objects(&self, [mut old, mut new]: [Option<Value>; 2]) -> [Option<Value>; 2] {
        let stored = old.clone().unwrap_or_default();
        for object in old.iter_mut().chain(&mut new) {
            if !is_secret(object) {
                self.everywhere(object);
                continue;
            }
            object.pointer_mut(LAST_APPLIED).into_iter().for_each(|copy| *copy = "[hidden]".into());
            object.get_mut("metadata").into_iter().for_each(|metadata| self.everywhere(metadata));
            for field in ["data", "stringData"] {
                for (key, value) in object.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten() {
                    let changed = stored[field].get(key).is_some_and(|stored| stored != value);
                    *value = if changed { "[hidden, and different]" } else { "[hidden]" }.into();
                }
            }
        }
        [old, new]
    }

    fn everywhere(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.everywhere(item)),
            Value::Object(map) => map.values_mut().for_each(|value| self.everywhere(value)),
            _ => {}
        }
    }
}
