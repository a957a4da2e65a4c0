//! Comparisons under a field set, the server's record (`fieldsV1`) of which fields a manager applied.
//!
//! In a field set `f:name` is a field, `k:{…}` an item of a keyed list, `v:…` an item of a set, and `.` the container
//! itself. An empty map is a leaf, owned whole. That is all the schema these comparisons need.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;
use serde_json::{Map, Value};

use super::list::{Item, List};
use crate::{
    format,
    json::{self, Node, Outline, Raw},
    object::View,
};

/// Anyone can apply under our name, and so choose how deep a comparison recurses.
const MAX_DEPTH: usize = 128;
const FIELD: &[u8; 2] = b"f:";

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

    /// Whether a map of ours that is asked for empty has something in it.
    pub(crate) fn is_filled(&self) -> bool {
        self.gap == Gap::Value && self.asked.as_object().is_some_and(Map::is_empty) && self.stored.is_object()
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
pub(crate) fn differences(asked: Raw<'_>, manager: &str, status: bool, live: &View<'_>) -> Vec<Difference> {
    let mut walk = Walk::default();
    let applied = live.applied_by(manager, status);
    let api_version = live.kind.resource.api_version.as_str();
    if applied.is_none_or(|applied| applied.api_version.as_str().as_deref() != Some(api_version)) {
        walk.found(&Path::Root, Gap::Version, api_version.into(), Value::Null);
    }
    let [wanted, fields, stored] = [asked, applied.map_or(Raw::NULL, |it| it.fields), live.raw()].map(Outline::new);
    walk.value(&Path::Root, wanted.root(), fields.root(), stored.root());
    // Of two members with one key the server keeps the later, as a tree does.
    if !walk.differences.is_empty()
        && wanted.repeats_a_key()
        && let Some(tree) = asked.parse::<Value>()
    {
        return differences(Raw(json::to_text(&tree).as_bytes()), manager, status, live);
    }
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
    let differs_under = |fields| {
        let [fields, old, new] = [fields, old.raw(), new.raw()].map(Outline::new);
        values_differ(fields.root(), old.root(), new.root(), 0)
    };
    !old.reads_as_but_for_status(new) && applied.is_none_or(|applied| differs_under(applied.fields))
}

fn values_differ(fields: Node<'_>, old: Node<'_>, new: Node<'_>, depth: usize) -> bool {
    if old.raw() == new.raw() {
        return false;
    }
    if fields.is_map() && fields.has_parts() && depth < MAX_DEPTH {
        if old.is_map() && new.is_map() {
            let (old, new) = (old.members(), new.members());
            return named(fields).any(|(name, fields)| values_differ(fields, old.at(name), new.at(name), depth + 1));
        }
        if old.is_list() && new.is_list() {
            let list = List::new(fields);
            let (old, new) = (list.owned(old), list.owned(new));
            let differ = |(old, new): (&Item<'_>, &Item<'_>)| {
                old.id != new.id || values_differ(old.fields, old.value, new.value, depth + 1)
            };
            return old.len() != new.len() || old.iter().zip(&new).any(differ);
        }
    }
    old.raw().parse::<Value>().is_none_or(|old| Some(old) != new.raw().parse())
}

/// Whether a field set holds the field at `path`, as a [`Difference`] spells it, or anything below it.
pub(crate) fn holds(fields: &Value, path: &str) -> bool {
    text_holds(Outline::new(Raw(fields.to_string().as_bytes())).root(), path, false)
}

/// Whether it holds a field of the map at `path`.
pub(crate) fn holds_part_of(fields: &Value, path: &str) -> bool {
    text_holds(Outline::new(Raw(fields.to_string().as_bytes())).root(), path, true)
}

fn text_holds(fields: Node<'_>, path: &str, part: bool) -> bool {
    if path.is_empty() {
        return fields.is_map() && (!part || named(fields).next().is_some());
    }
    let steps = named(fields).map(|(name, fields)| (Path::Field(&Path::Root, name).to_string(), fields));
    let mut steps = steps.chain(List::new(fields).into_items());
    steps.any(|(step, fields)| path.strip_prefix(&step).is_some_and(|rest| text_holds(fields, rest, part)))
}

fn named(fields: Node<'_>) -> impl Iterator<Item = (&[u8], Node<'_>)> {
    fields.after(FIELD)
}

/// Where a comparison is. It is spelt out only for a difference.
enum Path<'a> {
    Root,
    Field(&'a Self, &'a [u8]),
    Item(&'a Self, &'a str),
}

impl Path<'_> {
    fn is_anchor(&self) -> bool {
        matches!(self, Self::Field(Self::Field(Self::Root, b"metadata"), name) if *name == format::ANCHOR.as_bytes())
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(map, name) => write!(f, "{map}.{}", String::from_utf8_lossy(name)),
            Self::Item(list, id) => write!(f, "{list}{id}"),
        }
    }
}

#[derive(Default)]
struct Walk {
    differences: Vec<Difference>,
}

impl Walk {
    /// `fields` is null for what is not ours.
    fn value(&mut self, path: &Path<'_>, asked: Node<'_>, fields: Node<'_>, live: Node<'_>) {
        let (gap, stored) = match fields.is_map() {
            // The server never stores it.
            _ if path.is_anchor() && asked.raw().0 == br#""""# => return,
            true if !fields.has_parts() && live.is_same_as(asked) => return,
            true if !fields.has_parts() => (Gap::Value, live),
            true if asked.is_map() => return self.map(path, asked, fields, live),
            true if asked.is_list() => return self.list(path, asked, &List::new(fields), live),
            true => (Gap::Dropped, Node::NULL),
            // An empty keyed list is never recorded, so what others put in it is none of our business.
            false if asked.raw().is_empty() && live.is_same_as(asked) => return,
            false if asked.raw().is_empty() => (Gap::Unowned, Node::NULL),
            false if asked.is_map() => return self.map(path, asked, Node::NULL, live),
            false => (Gap::Unowned, live),
        };
        self.found(path, gap, asked.raw().to_value(), stored.raw().to_value());
    }

    fn map(&mut self, path: &Path<'_>, asked: Node<'_>, fields: Node<'_>, live: Node<'_>) {
        let (wanted, owned, live) = (asked.members(), fields.members(), live.members());
        for (name, asked) in asked.after(b"") {
            let fields = owned.get_after(FIELD, name).unwrap_or(Node::NULL);
            self.value(&Path::Field(path, name), asked, fields, live.at(name));
        }
        for (name, _) in named(fields).filter(|(name, _)| wanted.get(name).is_none()) {
            self.found(&Path::Field(path, name), Gap::Dropped, Value::Null, Value::Null);
        }
    }

    fn list(&mut self, path: &Path<'_>, asked: Node<'_>, list: &List<'_>, live: Node<'_>) {
        let owned = list.owned(live);
        let places = list.pair(asked, &owned);
        for (asked, place) in asked.parts().zip(&places) {
            match place.map(|at| &owned[at]) {
                Some(Item { id, fields, value }) => self.value(&Path::Item(path, id), asked, *fields, *value),
                None => {
                    self.found(&Path::Item(path, &list.id(asked)), Gap::Unowned, asked.raw().to_value(), Value::Null);
                }
            }
        }
        if places.iter().flatten().copied().eq(0..owned.len()) {
            return;
        }
        let paired: BTreeSet<usize> = places.iter().flatten().copied().collect();
        for (_, Item { id, .. }) in owned.iter().enumerate().filter(|(at, _)| !paired.contains(at)) {
            self.found(&Path::Item(path, id), Gap::Dropped, Value::Null, Value::Null);
        }
        if !places.iter().flatten().is_sorted() {
            let ids = |places: &mut dyn Iterator<Item = &usize>| places.map(|at| owned[*at].id).collect();
            self.found(path, Gap::Order, ids(&mut places.iter().flatten()), ids(&mut paired.iter()));
        }
    }

    fn found(&mut self, path: &Path<'_>, gap: Gap, asked: Value, stored: Value) {
        self.differences.push(Difference { path: path.to_string(), gap, asked, stored });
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
        let asked = asked.to_string();
        differences(
            Raw(asked.as_bytes()),
            "trimtab/a",
            false,
            &View::new(&Kind::of::<Service>(), &Object::from_value(&live)),
        )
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
        assert!(holds_part_of(&fields(), ".spec") && !holds_part_of(&fields(), ".spec.cpu"));
    }

    #[test]
    fn the_stored_digest_never_changes() {
        let asked = json!({"spec": {"cpu": "0.5", "ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]}});
        let text = br#"[{"asked":"0.5","gap":"value","path":".spec.cpu","stored":"500m"}]"#;
        assert_eq!(digest(&compare(&asked)), format::digest(text));
    }
}
