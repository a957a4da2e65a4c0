//! Holding only a stub of what belongs to other replicas.
//!
//! Every object stays in the view, so absence still means absence. A pass that comes upon a stub fetches the object, and
//! one that lists a kind has all of it fetched. Either is whole from then on, so no pass ever sees less than it would
//! without shards.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{Cache, WatchId, Watched};
use crate::{
    kind::{Address, KindId},
    object::{Key, Object},
    scope::Coverage,
    shard::Shards,
};

#[derive(Default)]
pub(crate) struct Split {
    held: Shards,
    primaries: BTreeSet<KindId>,
    /// For each controller, whether its primaries are namespaced.
    controllers: HashMap<Box<str>, bool>,
    /// The kinds and the objects that are whole whoever they belong to, because passes here read them.
    shared_kinds: BTreeSet<KindId>,
    shared_objects: HashSet<Address>,
}

impl Split {
    /// Whether `object` is a primary or a child, and in each of those roles another replica's.
    fn is_elsewhere(&self, kind: KindId, coverage: &Coverage, object: &Object) -> bool {
        // A kind with a limit on its bodies is already as small as its user wants it.
        if coverage.bodies.is_some() || self.shared_kinds.contains(&kind) {
            return false;
        }
        let as_primary = self.primaries.contains(&kind).then(|| self.held.contains(&object.key.shard()));
        let mut roles = as_primary.into_iter().chain(self.may_be_our_child(object)).peekable();
        roles.peek().is_some()
            && roles.all(|is_ours| !is_ours)
            && !self.shared_objects.contains(&Address { kind, key: object.key.clone() })
    }

    /// `None` if it is no child at all. Only an owner reference gives the primary's name, so a child without one may be
    /// any replica's.
    fn may_be_our_child(&self, child: &Object) -> Option<bool> {
        let namespaced = *self.controllers.get(&*child.claim.as_ref()?.controller)?;
        let owner = child.claimant_name().map(|name| Key::new(child.key.namespace().filter(|_| namespaced), &name));
        Some(owner.is_none_or(|owner| self.held.contains(&owner.shard())))
    }
}

impl Cache {
    /// From now on, this controller's primaries and their children are whole only in the shards that are held.
    pub(crate) fn split(&mut self, controller: &str, primaries: KindId) {
        let namespaced = self.kind(primaries).namespaced;
        let split = self.split.get_or_insert_default();
        split.primaries.insert(primaries);
        split.controllers.insert(controller.into(), namespaced);
    }

    /// Lets go of what is outside `shards` at once. What is newly inside becomes whole with the next list.
    pub(crate) fn hold_shards(&mut self, shards: Shards) {
        let Some(split) = &mut self.split else { return };
        if std::mem::replace(&mut split.held, shards).is_subset(&split.held) {
            return;
        }
        for Watched { kind, store, .. } in self.stores.values_mut() {
            let shelf = &mut self.shelves[kind.0];
            let elsewhere = store.objects(None).filter(|it| split.is_elsewhere(*kind, &shelf.kind.coverage, it));
            for whole in elsewhere.cloned().collect::<Vec<_>>() {
                store.keep_stub_of(&whole);
                shelf.indexes.file(&whole.key, &[]);
            }
        }
    }

    /// Keeps all of `kind` whole from now on. Returns the watches that must list again before that is so.
    pub(crate) fn share_kind(&mut self, kind: KindId) -> Vec<WatchId> {
        if !self.split.as_mut().is_some_and(|split| split.shared_kinds.insert(kind)) {
            return Vec::new();
        }
        self.watches(kind, None).into_iter().filter(|watch| self.store(*watch).has_stubs()).collect()
    }

    /// Keeps the versions to come of one object whole, for as long as it exists.
    pub(crate) fn share_object(&mut self, address: &Address) {
        let exists = self.get(address).is_some();
        if let Some(split) = self.split.as_mut().filter(|_| exists) {
            split.shared_objects.insert(address.clone());
        }
    }

    /// Follows a move of the view to `new`. Returns whether only a stub of that is kept.
    pub(super) fn keep_stub_if_elsewhere(
        &mut self,
        watch: WatchId,
        address: &Address,
        new: Option<&Arc<Object>>,
    ) -> bool {
        let Some(split) = &mut self.split else { return false };
        if new.is_none() {
            split.shared_objects.remove(address);
        }
        let elsewhere =
            new.filter(|new| split.is_elsewhere(address.kind, &self.shelves[address.kind.0].kind.coverage, new));
        elsewhere.zip(self.store_mut(watch)).map(|(whole, store)| store.keep_stub_of(whole)).is_some()
    }
}
