//! A pass's edits to the status, kept as a difference so that they can land on a status that others have changed.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::{
    json::{self, items, map_at},
    object::Object,
};

const CONDITIONS: &str = "conditions";

pub(in crate::pass) struct Draft {
    /// The version of the primary that the edits start from.
    base: Arc<Object>,
    base_status: OnceLock<Value>,
    edited: Option<Value>,
    /// The generation that the status describes: the one that the pass was given, or that it wrote on top of that.
    generation: Option<i64>,
    /// The types of the conditions that the pass has set.
    stamped: Vec<Value>,
}

impl Draft {
    pub(in crate::pass) fn new(base: Arc<Object>) -> Self {
        Self { generation: base.generation, base, base_status: OnceLock::new(), edited: None, stamped: Vec::new() }
    }

    pub(super) fn generation(&self) -> Option<i64> {
        self.generation
    }

    pub(super) fn is_edited(&self) -> bool {
        self.edited.is_some()
    }

    pub(super) fn edit(&mut self) -> &mut Value {
        self.edited.get_or_insert_with(|| self.base_status.get_or_init(|| self.base.status()).clone())
    }

    pub(super) fn set_condition(&mut self, condition: Value) {
        self.stamped.push(condition["type"].clone());
        let mut conditions = items(&self.edit()[CONDITIONS]).to_vec();
        set_condition(&mut conditions, condition);
        map_at(self.edit(), &[]).insert(CONDITIONS.into(), conditions.into());
    }

    /// Follows a write of the pass's own to the generation `from`, so that later edits start from what it stored.
    pub(in crate::pass) fn rebase(&mut self, from: Option<i64>, base: Arc<Object>) {
        // No pass follows an own edit of the spec, so this one must answer for the generation that it makes.
        if from == self.generation && from != base.generation {
            self.generation = base.generation;
            let conditions = self.edited.as_mut().and_then(|edited| edited.get_mut(CONDITIONS)?.as_array_mut());
            let stamped = conditions.into_iter().flatten().filter(|it| self.stamped.contains(&it["type"]));
            stamped.filter_map(|it| it.get_mut("observedGeneration")).for_each(|it| *it = base.generation.into());
        }
        let status = self.is_edited().then(|| base.status());
        self.edited = status.as_ref().map(|status| self.applied_to(status));
        (self.base, self.base_status) = (base, status.map(OnceLock::from).unwrap_or_default());
    }

    /// The status of `primary`, which is usually known already.
    pub(super) fn status_of(&self, primary: &Object) -> Value {
        self.base_status.get().filter(|_| self.base.is(primary)).cloned().unwrap_or_else(|| primary.status())
    }

    /// `status` with this pass's edits made to it.
    pub(super) fn applied_to(&self, status: &Value) -> Value {
        let mut result = status.clone();
        let base = self.base_status.get_or_init(|| self.base.status());
        let Some((edited, edits)) = self.edited.as_ref().and_then(|e| Some((e, json::merge_patch(base, e)?))) else {
            return result;
        };
        json_patch::merge(&mut result, &edits);
        if let Some(edited) = edited[CONDITIONS].as_array().filter(|list| list.iter().all(|c| c["type"].is_string())) {
            let merged = merge_conditions(items(&base[CONDITIONS]), edited, items(&status[CONDITIONS]));
            map_at(&mut result, &[]).insert(CONDITIONS.into(), merged.into());
        }
        result
    }
}

/// Conditions are a list that several controllers share, so they merge by type and not as a whole.
fn merge_conditions(base: &[Value], edited: &[Value], present: &[Value]) -> Vec<Value> {
    let removed = |condition: &Value| find(base, condition).is_some() && find(edited, condition).is_none();
    let mut merged: Vec<_> = present.iter().filter(|condition| !removed(condition)).cloned().collect();
    for condition in edited.iter().filter(|condition| find(base, condition) != Some(condition)) {
        set_condition(&mut merged, condition.clone());
    }
    merged
}

fn find<'a>(conditions: &'a [Value], like: &Value) -> Option<&'a Value> {
    conditions.iter().find(|condition| condition["type"] == like["type"])
}

/// Adds a condition or replaces that of its type. The transition time moves only on a transition.
fn set_condition(conditions: &mut Vec<Value>, mut new: Value) {
    let Some(old) = conditions.iter_mut().find(|old| old["type"] == new["type"]) else { return conditions.push(new) };
    if let Some(since) = old.get("lastTransitionTime").filter(|_| old["status"] == new["status"]) {
        map_at(&mut new, &[]).insert("lastTransitionTime".into(), since.clone());
    }
    *old = new;
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn condition(name: &str, status: &str, since: &str) -> Value {
        json!({"type": name, "status": status, "lastTransitionTime": since})
    }

    #[test]
    fn edits_land_beside_those_of_others() {
        let (a, b, c) = (condition("A", "True", "1"), condition("B", "True", "1"), condition("C", "True", "1"));
        let base = json!({"mine": 1, "dropped": 1, "theirs": 1, "conditions": [a, b, c]});
        let mut draft = Draft::new(Object::from_value(&json!({ "status": base })));
        *draft.edit() = json!({"mine": 2, "theirs": 1, "conditions": [condition("A", "True", "now"), b]});

        let (b, d) = (condition("B", "False", "2"), condition("D", "True", "2"));
        let present = json!({"mine": 1, "dropped": 1, "theirs": 2, "conditions": [a, b, c, d]});
        assert_eq!(draft.applied_to(&present), json!({"mine": 2, "theirs": 2, "conditions": [a, b, d]}));
    }
}
