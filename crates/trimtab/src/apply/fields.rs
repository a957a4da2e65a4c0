//! Comparisons under a field set, the server's record (`fieldsV1`) of which fields a manager applied.
//!
//! In a field set `f:name` is a field, `k:{…}` an item of a keyed list, `v:…` an item of a set, and `.` the container
//! itself. An empty map is a leaf, owned whole. That is all the schema these comparisons need.

use std::{collections::BTreeSet, fmt::Write};

use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    format,
    json::{self, same},
    object::View,
};

/// One way in which an object is not as a manager asks.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Difference {
    pub(crate) path: String,
    gap: Gap,
    asked: Value,
    stored: Value,
}

impl Difference {
    /// Whether this looks like another writer's work, which takes a field from us, and not like the server's.
    pub(crate) fn is_drift(&self) -> bool {
        self.gap == Gap::Order || (self.gap == Gap::Unowned && !json::is_empty(&self.asked))
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Gap {
    /// The field is ours, and has another value.
    Value,
    /// The field is asked for, and not ours.
    Unowned,
    /// The field is ours, and no longer asked for.
    Dropped,
    /// Our items of a list stand in another order.
    Order,
    /// The fields were applied at another API version, or never.
    Version,
}

/// What an apply of `asked` by `manager` might change. `asked` holds no identity fields, which nobody owns.
pub(crate) fn differences(asked: &Value, manager: &str, status: bool, live: &View<'_>) -> Vec<Difference> {
    let mut walk = Walk::default();
    let applied = live.applied_by(manager, status);
    let api_version = live.kind.resource.api_version.as_str();
    if applied.is_none_or(|applied| &*applied.api_version != api_version) {
        walk.found(Gap::Version, &api_version.into(), &Value::Null);
    }
    let fields = applied.and_then(|applied| serde_json::from_str::<Value>(&applied.fields).ok());
    walk.value(asked, fields.as_ref(), live.json());
    walk.differences
}

/// A digest of `differences` that is the same in every release.
pub(crate) fn digest(differences: &[Difference]) -> String {
    let mut sorted: Vec<_> = differences.iter().collect();
    sorted.sort_by_key(|difference| &difference.path);
    let mut value = serde_json::to_value(sorted).unwrap_or_default();
    value.sort_all_objects();
    format::digest(value.to_string().as_bytes())
}

/// Whether the fields of `manager`, or their values, are not the same in both versions.
pub(crate) fn differ(manager: &str, old: &View<'_>, new: &View<'_>) -> bool {
    let applied = old.applied_by(manager, false);
    if applied != new.applied_by(manager, false) {
        return true;
    }
    let fields = || serde_json::from_str(&applied?.fields).ok();
    !old.reads_as_but_for_status(new) && fields().is_none_or(|fields| values_differ(&fields, old.json(), new.json()))
}

fn values_differ(fields: &Value, old: &Value, new: &Value) -> bool {
    if old == new {
        return false;
    }
    match (fields.as_object().filter(|fields| !fields.is_empty()), old, new) {
        (Some(fields), Value::Object(_), Value::Object(_)) => {
            named(fields).any(|(name, fields)| values_differ(fields, &old[name], &new[name]))
        }
        (Some(fields), Value::Array(old), Value::Array(new)) => {
            let list = List::new(fields);
            let (old, new) = (list.owned(old), list.owned(new));
            let differ = |(old, new): (&Item<'_>, &Item<'_>)| {
                old.id != new.id || values_differ(old.fields, old.value, new.value)
            };
            old.len() != new.len() || old.iter().zip(&new).any(differ)
        }
        _ => true,
    }
}

/// Whether a field set holds the field at `path`, as a [`Difference`] spells it, or anything below it.
pub(crate) fn holds(fields: &Value, path: &str) -> bool {
    let Some(members) = fields.as_object() else { return false };
    let list = List::new(members);
    let steps = named(members).map(|(name, fields)| (format!(".{name}"), fields));
    let mut steps = steps.chain(list.items.iter().map(|(id, fields)| (id.clone(), *fields)));
    path.is_empty() || steps.any(|(step, fields)| path.strip_prefix(&step).is_some_and(|rest| holds(fields, rest)))
}

fn named(fields: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> {
    fields.iter().filter_map(|(key, fields)| Some((key.strip_prefix("f:")?, fields)))
}

/// The owned items of a keyed list or a set.
struct List<'a> {
    /// The fields that identify an item. None for a set, whose items identify themselves.
    key_names: BTreeSet<String>,
    items: HashMap<String, &'a Value>,
}

struct Item<'a> {
    id: String,
    fields: &'a Value,
    value: &'a Value,
}

impl<'a> List<'a> {
    fn new(fields: &'a Map<String, Value>) -> Self {
        let mut list = Self { key_names: BTreeSet::new(), items: HashMap::default() };
        let mut keys = Vec::new();
        for (key, fields) in fields {
            let Some((tag @ ("k:" | "v:"), json)) = key.split_at_checked(2) else { continue };
            let key: Value = serde_json::from_str(json).unwrap_or_default();
            list.key_names.extend(key.as_object().filter(|_| tag == "k:").into_iter().flat_map(Map::keys).cloned());
            keys.push((key, fields));
        }
        list.items = keys.into_iter().map(|(key, fields)| (list.id(&key), fields)).collect();
        list
    }

    fn id(&self, item: &Value) -> String {
        if self.key_names.is_empty() {
            return format!("[{item}]");
        }
        let parts = self.key_names.iter().filter_map(|name| Some(format!("{name}={}", item.get(name)?)));
        format!("[{}]", parts.collect::<Vec<_>>().join(","))
    }

    /// Our items of `live`, in its order.
    fn owned(&self, live: &'a [Value]) -> Vec<Item<'a>> {
        let item = |value| {
            let id = self.id(value);
            Some(Item { fields: self.items.get(&id)?, id, value })
        };
        live.iter().filter_map(item).collect()
    }

    /// For each item asked for, its place in `owned`.
    fn pair(&self, asked: &[Value], owned: &[Item<'_>]) -> Vec<Option<usize>> {
        let mut free: HashMap<&str, usize> = owned.iter().enumerate().map(|(at, item)| (&*item.id, at)).collect();
        let mut places: Vec<_> = asked.iter().map(|item| free.remove(&*self.id(item))).collect();
        // The server completes a key with defaults: `{port: 80}` is owned as port 80, protocol TCP.
        let mut free: BTreeSet<usize> = free.into_values().collect();
        for (item, place) in asked.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            let fits = |at: &usize| {
                let agrees = |name: &String| item[name].is_null() || same(&item[name], &owned[*at].value[name]);
                !self.key_names.is_empty() && self.key_names.iter().all(agrees)
            };
            *place = free.iter().copied().find(fits).inspect(|at| _ = free.remove(at));
        }
        places
    }
}

#[derive(Default)]
struct Walk {
    path: String,
    differences: Vec<Difference>,
}

impl Walk {
    fn value(&mut self, asked: &Value, fields: Option<&Value>, live: &Value) {
        match (asked, fields.and_then(Value::as_object)) {
            (_, Some(leaf)) if leaf.is_empty() => {
                if !same(asked, live) {
                    self.found(Gap::Value, asked, live);
                }
            }
            (Value::Object(asked), Some(fields)) => self.map(asked, fields, live),
            (Value::Array(asked), Some(fields)) => self.list(asked, &List::new(fields), json::items(live)),
            (_, Some(_)) => self.found(Gap::Dropped, asked, &Value::Null),
            // An empty keyed list is never recorded, so what others put in it is none of our business.
            (_, None) if json::is_empty(asked) => {
                if !same(asked, live) {
                    self.found(Gap::Unowned, asked, &Value::Null);
                }
            }
            (Value::Object(asked), None) => self.map(asked, &Map::new(), live),
            (_, None) => self.found(Gap::Unowned, asked, live),
        }
    }

    fn map(&mut self, asked: &Map<String, Value>, fields: &Map<String, Value>, live: &Value) {
        let mut key = String::from("f:");
        for (name, asked) in asked {
            key.replace_range(2.., name);
            self.at(format_args!(".{name}"), |walk| walk.value(asked, fields.get(&key), &live[name]));
        }
        for (name, _) in named(fields).filter(|(name, _)| !asked.contains_key(*name)) {
            self.at(format_args!(".{name}"), |walk| walk.found(Gap::Dropped, &Value::Null, &Value::Null));
        }
    }

    fn list(&mut self, asked: &[Value], list: &List<'_>, live: &[Value]) {
        let owned = list.owned(live);
        let places = list.pair(asked, &owned);
        for (asked, place) in asked.iter().zip(&places) {
            match place.map(|at| &owned[at]) {
                Some(Item { id, fields, value }) => {
                    self.at(format_args!("{id}"), |w| w.value(asked, Some(fields), value));
                }
                None => self.at(format_args!("{}", list.id(asked)), |w| w.found(Gap::Unowned, asked, &Value::Null)),
            }
        }
        let paired: BTreeSet<usize> = places.iter().flatten().copied().collect();
        for (_, Item { id, .. }) in owned.iter().enumerate().filter(|(at, _)| !paired.contains(at)) {
            self.at(format_args!("{id}"), |walk| walk.found(Gap::Dropped, &Value::Null, &Value::Null));
        }
        if !places.iter().flatten().is_sorted() {
            let ids = |places: &mut dyn Iterator<Item = &usize>| places.map(|at| owned[*at].id.as_str()).collect();
            self.found(Gap::Order, &ids(&mut places.iter().flatten()), &ids(&mut paired.iter()));
        }
    }

    fn at(&mut self, step: std::fmt::Arguments<'_>, visit: impl FnOnce(&mut Self)) {
        let depth = self.path.len();
        _ = self.path.write_fmt(step);
        visit(self);
        self.path.truncate(depth);
    }

    fn found(&mut self, gap: Gap, asked: &Value, stored: &Value) {
        self.differences.push(Difference {
            path: self.path.clone(),
            gap,
            asked: asked.clone(),
            stored: stored.clone(),
        });
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;
    use crate::{kind::Kind, object::Object};

    fn fields() -> Value {
        json!({"f:spec": {"f:cpu": {}, "f:ports": {
            r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
            r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}, "f:protocol": {}},
        }}})
    }

    fn compare(asked: &Value) -> Vec<Difference> {
        let entry = json!({"manager": "trimtab/a", "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields()});
        let ports = json!([{"port": 53, "protocol": "TCP"}, {"port": 9}, {"port": 53, "protocol": "UDP"}]);
        let live = json!({"metadata": {"managedFields": [entry]}, "spec": {"cpu": "500m", "ports": ports}});
        differences(asked, "trimtab/a", false, &View::new(&Kind::of::<Service>(), &Object::from_value(&live)))
    }

    fn gaps(spec: Value) -> Vec<(String, Gap)> {
        compare(&json!({ "spec": spec })).into_iter().map(|difference| (difference.path, difference.gap)).collect()
    }

    #[test]
    fn defaulted_keys_and_foreign_items_are_no_difference() {
        assert_eq!(gaps(json!({"cpu": "500m", "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]})), []);
    }

    #[test]
    fn a_new_order_a_new_field_and_a_dropped_one_are() {
        let spec = json!({"new": {}, "ports": [{"port": 53, "protocol": "UDP"}, {"port": 53}]});
        let expected = [(".spec.new", Gap::Unowned), (".spec.ports", Gap::Order), (".spec.cpu", Gap::Dropped)];
        assert_eq!(gaps(spec), expected.map(|(path, gap)| (path.to_owned(), gap)));
    }

    #[test]
    fn a_path_is_found_in_another_field_set() {
        assert!(holds(&fields(), r#".spec.ports[port=53,protocol="UDP"].protocol"#));
        assert!(!holds(&fields(), r#".spec.ports[port=53,protocol="TCP"].protocol"#));
        assert!(!holds(&fields(), ".spec.cpus"));
    }

    #[test]
    fn the_stored_digest_never_changes() {
        let asked = json!({"spec": {"cpu": "0.5", "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}});
        let text = br#"[{"asked":"0.5","gap":"value","path":".spec.cpu","stored":"500m"}]"#;
        assert_eq!(digest(&compare(&asked)), format::digest(text));
    }
}
