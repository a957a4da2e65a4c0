//! Deleting children: those a complete pass left out, those asked for by name, and those of a deleted primary that
//! the garbage collector cannot reach.

use std::sync::Arc;

use serde_json::json;

use super::Standing;
use crate::{
    Cleanup, Result,
    cache::{Members, Query, Term},
    controller::Declared,
    format,
    interest::{Depth, Lens, SetLens},
    kind::Address,
    object::{Object, Origin},
    pass::{Pass, Verb, Write},
};

impl Pass {
    /// What this controller has made for this primary, of one kind.
    pub(crate) fn children_query(&self, declared: &Declared) -> Option<Query> {
        Some(Query::by_term(declared.id, Term { index: declared.children?, value: Some(self.primary().uid.clone()) }))
    }

    /// Makes the view good wherever the primary can have children of this kind, so that a namespace or a cluster in
    /// which it has none cannot hold it up. Those that no owner reference reaches are made only after their finalizer.
    pub(crate) async fn trust_children(&self, declared: &Declared) -> Result<()> {
        let present = self.shared.engine().present(self.id).cloned();
        let finalizers = present.unwrap_or_else(|| self.primary()).metadata().finalizers;
        if finalizers.contains(&format::children_finalizer(&self.plan.name)) {
            self.shared.trust(declared.id, None).await
        } else if declared.kind.coverage.cluster.is_none() {
            self.trust_at_home(declared.id).await
        } else {
            Ok(())
        }
    }

    /// A child that turns up later, such as one whose creation seemed to fail, wakes the primary to be dealt with.
    pub(crate) fn children(&self, declared: &Declared) -> Members {
        let look = |query| self.shared.engine().look_at_set(self.id, SetLens { query, depth: Depth::Membership });
        self.children_query(declared).map(look).unwrap_or_default()
    }

    /// Deletes the children that this pass did not keep. Returns those that were spared because they can hold data.
    pub(crate) async fn prune(&self) -> Result<Vec<String>> {
        let mut spared = Vec::new();
        for declared in self.kinds() {
            for (key, child) in self.children(declared) {
                let address = Address { kind: declared.id, key };
                let wanted = child.origin() == Some(Origin::Create) || self.is_kept(&address, |_| true);
                if wanted || child.is_deleting() || self.standing(&address, &child) == Standing::Taken {
                    continue;
                }
                if child.can_hold_data(&declared.kind) && !declared.prunes_data {
                    spared.push(format!("{} {}", declared.kind, address.key));
                } else {
                    self.delete_child(&address).await?;
                }
            }
        }
        Ok(spared)
    }

    /// Deletes the child at `address`, and follows it until it has gone. Anything else there is left alone.
    pub(crate) async fn remove(&self, address: &Address) -> Result<Cleanup> {
        let left = self.delete_child(address).await?;
        let pending =
            left.as_ref().is_some_and(|left| left.is_deleting() && self.standing(address, left) == Standing::Ours);
        self.look(address, Lens::Ownership, left.as_ref());
        Ok(if pending { Cleanup::Pending } else { Cleanup::Done })
    }

    /// Deletes the children of a deleted primary that carry no owner reference.
    pub(crate) async fn remove_unreferenced(&self) -> Result<Cleanup> {
        let mut cleanup = Cleanup::Done;
        for declared in self.plan.kinds.iter().filter(|declared| declared.children.is_some()) {
            self.shared.trust(declared.id, None).await?;
            for child in self.children(declared).into_keys().map(|key| Address { kind: declared.id, key }) {
                if !self.reaches(&child) && self.remove(&child).await? != Cleanup::Done {
                    cleanup = Cleanup::Pending;
                }
            }
        }
        Ok(cleanup)
    }

    async fn delete_child(&self, address: &Address) -> Result<Option<Arc<Object>>> {
        let deleting = self.primary().is_deleting();
        for _ in self.attempts() {
            let current = self.shared.stored(address).await?;
            let Some(child) = current.as_ref().filter(|child| !child.is_deleting()) else { return Ok(current) };
            let write = match self.standing(address, child) {
                Standing::Ours if !deleting || !self.is_orphaned(address).await? => Write::delete(),
                Standing::Ours if self.must_release(address) => {
                    Write::new(Verb::Merge, json!({"metadata": {"annotations": {format::PRIMARY: null}}}))
                }
                Standing::Stripped if !deleting => self.confirm_primary().await.map(|()| Write::delete())?,
                _ => return Ok(current),
            };
            if let Some(written) = self.send(address, Some(child), write).await? {
                return Ok(written.remains());
            }
        }
        Err(self.contended(address))
    }

    /// Whether it falls to us to open an orphan to adoption. A retired kind comes with no right to patch.
    fn must_release(&self, orphan: &Address) -> bool {
        !self.reaches(orphan) && self.kinds().iter().any(|declared| declared.id == orphan.kind && !declared.retired)
    }

    /// Whether the deleted primary is to leave `child` behind. The `orphan` finalizer says so only until the garbage
    /// collector has taken the owner references off. If we missed it, only a sibling can tell for a child without one.
    async fn is_orphaned(&self, child: &Address) -> Result<bool> {
        if self.shared.engine().orphans(self.id) {
            return Ok(true);
        }
        if self.reaches(child) {
            return Ok(false);
        }
        let sibling = self.plan.kinds.iter().find_map(|declared| {
            let mut children = self.children(declared).into_keys().map(|key| Address { kind: declared.id, key });
            children.find(|sibling| self.reaches(sibling))
        });
        let Some(sibling) = sibling else { return Ok(false) };
        self.shared.refresh(&sibling).await?;
        Ok(self.shared.stored(&sibling).await?.is_some_and(|it| self.standing(&sibling, &it) == Standing::Stripped))
    }
}
