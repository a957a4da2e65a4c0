//! JSON as the API server understands it.

mod editable;
mod outline;
mod raw;
mod scan;

use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::{
    editable::{Editable, EditableMap},
    outline::{Node, Outline},
    raw::{Raw, Reader},
};

/// The text of a tree, or of anything else whose keys are strings. Several times quicker than a tree's `Display`.
pub(crate) fn to_text(tree: &impl Serialize) -> String {
    serde_json::to_string(tree).unwrap_or_default()
}

/// Equality in which `1.0` is `1`, since the server re-encodes numbers.
pub(crate) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// The merge patch that turns `from` into `to`, or `None` if they agree. A null is the same as an absent key.
pub(crate) fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return (!same(from, to) && !same(&without_nulls(from), &without_nulls(to))).then(|| to.clone());
    };
    let changed = new.iter().filter_map(|(key, value)| Some((key.clone(), merge_patch(&from[key], value)?)));
    let removed = old.iter().filter(|(key, value)| !value.is_null() && !new.contains_key(*key));
    let patch: Map<_, _> = changed.chain(removed.map(|(key, _)| (key.clone(), Value::Null))).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(map) => {
            map.iter().filter(|(_, v)| !v.is_null()).map(|(key, v)| (key.clone(), without_nulls(v))).collect()
        }
        other => other.clone(),
    }
}

/// The map at `path`, made where it is missing. Unlike indexing, this cannot panic on a value of another type.
pub(crate) fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path) {
        (Value::Object(map), []) => map,
        (Value::Object(map), [key, rest @ ..]) => map_at(map.entry(*key).or_insert(Value::Null), rest),
        (other, _) => {
            *other = Value::Object(Map::new());
            map_at(other, path)
        }
    }
}

/// The items of a list, or none if it is anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether this is null, or a list or map with nothing in it.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_holds_only_what_changed() {
        let from = json!({"same": 1, "gone": 2, "deep": {"a": 1, "b": 2}, "list": [1]});
        let to = json!({"same": 1.0, "unset": null, "deep": {"a": 1, "b": 3}, "list": [1, 2]});
        assert_eq!(merge_patch(&from, &to), Some(json!({"gone": null, "deep": {"b": 3}, "list": [1, 2]})));
    }

    #[test]
    fn a_fraction_that_is_read_back_is_no_change() {
        let written = json!({"shares": (1..100).map(|n| 1.0 / f64::from(n)).collect::<Vec<_>>()});
        assert_eq!(merge_patch(&serde_json::from_str(&written.to_string()).unwrap(), &written), None);
    }

    #[test]
    fn nulls_inside_lists_are_no_change() {
        assert_eq!(merge_patch(&json!({"list": [{"a": 1}]}), &json!({"list": [{"a": 1, "b": null}]})), None);
    }
}
