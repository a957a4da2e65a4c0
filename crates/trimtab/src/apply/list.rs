//! Which items of a keyed list or a set are ours, and which of those is which of the items asked for.

use std::{borrow::Cow, collections::BTreeSet};

use foldhash::HashMap;
use serde_json::Value;

use crate::json::{self, Raw, RawMap};

/// The items that a field set names.
pub(super) struct List<'a> {
    /// The fields that identify an item, sorted. None for a set, whose items identify themselves.
    key_names: Vec<String>,
    /// The id and the field set of each, sorted.
    items: Vec<(String, Raw<'a>)>,
}

pub(super) struct Item<'a> {
    /// As a path spells it, such as `[port=53,protocol="UDP"]`.
    pub(super) id: &'a str,
    pub(super) fields: Raw<'a>,
    pub(super) value: Raw<'a>,
}

impl<'a> List<'a> {
    pub(super) fn new(fields: &RawMap<'a>) -> Self {
        let keys: Vec<_> = fields.after(b"k:").map(|(key, fields)| (Raw(key).as_map(), fields)).collect();
        let names = keys.iter().flat_map(|(key, _)| key).flat_map(|key| key.after(b"")).map(|(name, _)| name);
        let mut names: Vec<_> = names.collect();
        names.sort_unstable();
        names.dedup();
        let key_names = names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect();

        let mut list = Self { key_names, items: Vec::new() };
        let keyed = keys.into_iter().map(|(key, fields)| (list.id_of_members(&key.unwrap_or_default()), fields));
        list.items =
            keyed.chain(fields.after(b"v:").map(|(item, fields)| (list.id_of_text(Raw(item)), fields))).collect();
        list.items.sort_by(|(a, _), (b, _)| a.cmp(b));
        list
    }

    pub(super) fn into_items(self) -> impl Iterator<Item = (String, Raw<'a>)> {
        self.items.into_iter()
    }

    pub(super) fn id(&self, item: &Value) -> String {
        if self.key_names.is_empty() {
            return format!("[{item}]");
        }
        self.id_from(|name| item.get(name).map(|part| json::to_text(part).into()))
    }

    fn id_of_text(&self, item: Raw<'_>) -> String {
        if self.key_names.is_empty() {
            return format!("[{}]", item.respelt());
        }
        self.id_of_members(&item.as_map().unwrap_or_default())
    }

    fn id_of_members(&self, members: &RawMap<'_>) -> String {
        self.id_from(|name| members.get(name).map(Raw::respelt))
    }

    fn id_from<'p>(&self, part: impl Fn(&str) -> Option<Cow<'p, str>>) -> String {
        let mut id = String::with_capacity(64) + "[";
        for (nth, (name, value)) in self.key_names.iter().filter_map(|name| Some((name, part(name)?))).enumerate() {
            id.extend([if nth == 0 { "" } else { "," }, name, "=", &value]);
        }
        id + "]"
    }

    /// Our items of `live`, in its order.
    pub(super) fn owned<'s>(&'s self, live: &[Raw<'s>]) -> Vec<Item<'s>> {
        let item = |&value| {
            let wanted = self.id_of_text(value);
            let (id, fields) = &self.items[self.items.binary_search_by(|(id, _)| id.cmp(&wanted)).ok()?];
            Some(Item { id, fields: *fields, value })
        };
        live.iter().filter_map(item).collect()
    }

    /// For each item asked for, its place in `owned`.
    pub(super) fn pair(&self, asked: &[Value], owned: &[Item<'_>]) -> Vec<Option<usize>> {
        let mut free: HashMap<&str, usize> = owned.iter().enumerate().map(|(at, item)| (item.id, at)).collect();
        let mut places: Vec<_> = asked.iter().map(|item| free.remove(&*self.id(item))).collect();
        // The server completes a key with defaults: `{port: 80}` is owned as port 80, protocol TCP.
        let mut free: BTreeSet<usize> = free.into_values().collect();
        for (item, place) in asked.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            let fits = |at: &usize| {
                let live = owned[*at].value.as_map().unwrap_or_default();
                let agrees = |name: &String| item[name].is_null() || live.at(name).is_same_as(&item[name]);
                !self.key_names.is_empty() && self.key_names.iter().all(agrees)
            };
            *place = free.iter().copied().find(fits).inspect(|at| _ = free.remove(at));
        }
        places
    }
}
