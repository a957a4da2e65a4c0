//! Carrying a typed edit over to the JSON that was sent, which may hold more than the type does.

use serde_json::Value;

use crate::json::same;

/// `sent`, changed as `before` was changed into `after`. Those two have been through the type, and `sent` has not.
pub(super) fn carry_over(sent: &Value, before: &Value, after: Value) -> Value {
    match (sent, before, after) {
        (_, _, after) if same(before, &after) => sent.clone(),
        (Value::Object(sent), Value::Object(before), Value::Object(after)) => {
            let mut result = sent.clone();
            result.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
            for (key, after) in after {
                let [sent, before] = [sent, before].map(|map| map.get(&key).unwrap_or(&Value::Null));
                match carry_over(sent, before, after) {
                    Value::Null if before.is_null() || sent.is_null() => {}
                    Value::Null => _ = result.remove(&key),
                    value => _ = result.insert(key, value),
                }
            }
            Value::Object(result)
        }
        (Value::Array(sent), Value::Array(before), Value::Array(after)) if sent.len() == before.len() => {
            let origins = origins(before, &after);
            let carry = |(after, origin): (Value, Option<usize>)| match origin {
                Some(at) => carry_over(&sent[at], &before[at], after),
                None => after,
            };
            after.into_iter().zip(origins).map(carry).collect()
        }
        (_, _, after) => after,
    }
}

/// Which item of `before` each of `after` comes from: an equal one, one of its name, or else the one in its place.
fn origins(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let by_value: foldhash::HashMap<_, _> = before.iter().zip(0..).collect();
    let by_name: foldhash::HashMap<_, _> = before.iter().map(|item| &item["name"]).zip(0..).collect();
    let origin = |(at, item): (usize, &Value)| {
        let in_place = before.get(at).filter(|old| *old == item).map(|_| at);
        in_place.or_else(|| by_value.get(item).copied()).or_else(|| match &item["name"] {
            Value::Null => (before.len() == after.len()).then_some(at),
            name => by_name.get(name).copied(),
        })
    };
    after.iter().enumerate().map(origin).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_function_changed_changes() {
        let sent = json!({"unknown": 1, "dropped": 2, "unset": 3, "deep": {"unknown": 4}});
        let before = json!({"dropped": 2, "unset": 3, "absent": null, "implied": "", "deep": {"set": null}});
        let after = json!({"unset": null, "absent": null, "implied": "", "deep": {"set": 5}});
        assert_eq!(carry_over(&sent, &before, after), json!({"unknown": 1, "deep": {"unknown": 4, "set": 5}}));
    }

    #[test]
    fn the_items_of_a_list_keep_their_unknown_fields_when_it_grows() {
        let sent = json!([{"name": "app", "unknown": 1}, {"port": 80, "unknown": 2}]);
        let before = json!([{"name": "app"}, {"port": 80}]);
        let after = json!([{"name": "sidecar"}, {"name": "app", "image": "b"}, {"port": 80}]);
        assert_eq!(
            carry_over(&sent, &before, after),
            json!([{"name": "sidecar"}, {"name": "app", "image": "b", "unknown": 1}, {"port": 80, "unknown": 2}])
        );
    }
}
