//! Changing the namespaces in which a kind is watched.

use std::{collections::BTreeSet, sync::Arc};

use super::{Cache, Change, Store, WatchId, Watched};
use crate::kind::{Address, KindId};

/// What a change of extent has done.
#[derive(Default)]
pub(crate) struct Rewiring {
    pub(crate) opened: Vec<(WatchId, Option<String>)>,
    pub(crate) closed: Vec<WatchId>,
    /// The objects that no watch covers any more.
    pub(crate) dropped: Vec<Change>,
}

impl Cache {
    pub(crate) fn add_watch(&mut self, kind: KindId, namespace: Option<&str>) -> WatchId {
        self.watches_added += 1;
        let watch = WatchId(self.watches_added);
        self.stores.insert(watch, Watched { kind, namespace: namespace.map(Arc::from), store: Store::default() });
        self.shelves[kind.0].watches.insert(namespace.unwrap_or_default().into(), watch);
        watch
    }

    /// Leaves `kind` with one watch in each of `namespaces`. A new store inherits the objects of those that it
    /// replaces, so that its first list wakes only those whom something has happened to.
    pub(crate) fn rewire<'a>(&mut self, kind: KindId, namespaces: impl Iterator<Item = Option<&'a str>>) -> Rewiring {
        let wanted: BTreeSet<_> = namespaces.map(Option::unwrap_or_default).collect();
        let mut rewiring = Rewiring::default();
        let unwanted = self.shelves[kind.0].watches.extract_if(.., |namespace, _| !wanted.contains(&**namespace));
        rewiring.closed.extend(unwanted.map(|(_, watch)| watch));
        for name in wanted {
            if !self.shelves[kind.0].watches.contains_key(name) {
                let namespace = Some(name).filter(|name| !name.is_empty());
                rewiring.opened.push((self.add_watch(kind, namespace), namespace.map(str::to_owned)));
            }
        }

        for watch in &rewiring.closed {
            let Some(Watched { store: mut closed, .. }) = self.stores.remove(watch) else { continue };
            closed.unfile_older_than(u64::MAX);
            for object in closed.objects(None).map(Arc::clone) {
                let heir = self.watch_of(kind, object.key.namespace()).and_then(|heir| self.stores.get_mut(&heir));
                match heir {
                    Some(heir) => heir.store.inherit(object),
                    None => {
                        let address = Address { kind, key: object.key.clone() };
                        rewiring.dropped.push(self.file(address, Some(object), None));
                    }
                }
            }
        }
        rewiring
    }
}
