//! Which items of a keyed list or a set are ours, and which of those is which of the items asked for.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::json::{Node, Outline, Raw};

/// The items that a field set names.
pub(super) struct List<'a> {
    /// The fields that identify an item, sorted. None for a set, whose items identify themselves.
    key_names: Vec<String>,
    /// The id and the field set of each, sorted.
    items: Vec<(String, Node<'a>)>,
}

pub(super) struct Item<'a> {
    /// As a path spells it, such as `[port=53,protocol="UDP"]`.
    pub(super) id: &'a str,
    pub(super) fields: Node<'a>,
    pub(super) value: Node<'a>,
}

impl<'a> List<'a> {
    pub(super) fn new(fields: Node<'a>) -> Self {
        let keys: Vec<_> = fields.after(b"k:").map(|(key, fields)| (Outline::new(Raw(key)), fields)).collect();
        let mut names: Vec<_> = keys.iter().flat_map(|(key, _)| key.root().parts()).map(Node::key).collect();
        names.sort_unstable();
        names.dedup();
        let key_names = names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect();

        let mut list = Self { key_names, items: Vec::new() };
        let keyed = keys.iter().map(|(key, fields)| (list.id(key.root()), *fields));
        list.items = keyed.chain(fields.after(b"v:").map(|(item, fields)| (id_in_set(Raw(item)), fields))).collect();
        list.items.sort_by(|(a, _), (b, _)| a.cmp(b));
        list
    }

    pub(super) fn into_items(self) -> impl Iterator<Item = (String, Node<'a>)> {
        self.items.into_iter()
    }

    pub(super) fn id(&self, item: Node<'_>) -> String {
        if self.key_names.is_empty() {
            return id_in_set(item.raw());
        }
        let (members, mut id) = (item.members(), String::with_capacity(64) + "[");
        let parts = self.key_names.iter().filter_map(|name| Some((name, members.get(name.as_bytes())?)));
        for (nth, (name, value)) in parts.enumerate() {
            id.extend([if nth == 0 { "" } else { "," }, name, "=", &value.raw().respelt()]);
        }
        id + "]"
    }

    /// Our items of `live`, in its order.
    pub(super) fn owned<'s>(&'s self, live: Node<'s>) -> Vec<Item<'s>> {
        let item = |value| {
            let wanted = self.id(value);
            let (id, fields) = &self.items[self.items.binary_search_by(|(id, _)| id.cmp(&wanted)).ok()?];
            Some(Item { id, fields: *fields, value })
        };
        live.parts().filter(|_| live.is_list()).filter_map(item).collect()
    }

    /// For each item asked for, its place in `owned`.
    pub(super) fn pair(&self, asked: Node<'_>, owned: &[Item<'_>]) -> Vec<Option<usize>> {
        let mut free: HashMap<&str, usize> = owned.iter().enumerate().map(|(at, item)| (item.id, at)).collect();
        let mut places: Vec<_> = asked.parts().map(|item| free.remove(&*self.id(item))).collect();
        // The server completes a key with defaults: `{port: 80}` is owned as port 80, protocol TCP.
        let mut free: BTreeSet<usize> = free.into_values().collect();
        for (item, place) in asked.parts().zip(&mut places).filter(|(_, place)| place.is_none()) {
            let fits = |at: &usize| {
                let (asked, live) = (item.members(), owned[*at].value.members());
                let agrees = |name: &String| {
                    let asked = asked.at(name.as_bytes());
                    asked.raw() == Raw::NULL || live.at(name.as_bytes()).is_same_as(asked)
                };
                !self.key_names.is_empty() && self.key_names.iter().all(agrees)
            };
            *place = free.iter().copied().find(fits).inspect(|at| _ = free.remove(at));
        }
        places
    }
}

fn id_in_set(item: Raw<'_>) -> String {
    format!("[{}]", item.respelt())
}
