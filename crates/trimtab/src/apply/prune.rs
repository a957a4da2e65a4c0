//! Deleting children: those a complete pass left out, those asked for by name, and those of a deleted primary that
//! the garbage collector cannot reach.

use std::sync::Arc;

use super::Standing;
use crate::{
    Cleanup, Result,
    cache::{Members, Query, Term},
    controller::Declared,
    interest::{Depth, Lens, SetLens},
    kind::Address,
    object::{Object, Origin},
    pass::{Pass, Write},
};

impl Pass {
    /// What this controller has made for this primary, of one kind.
    pub(crate) fn children_query(&self, declared: &Declared) -> Option<Query> {
        Some(Query::by_term(declared.id, Term { index: declared.children?, value: Some(self.primary().uid.clone()) }))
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
                let origin = child.claim.as_ref().map(|claim| claim.origin);
                if child.is_deleting() || origin == Some(Origin::Create) || self.is_kept(&address) {
                    continue;
                }
                if (declared.kind.can_hold_data() || origin == Some(Origin::Once)) && !declared.prunes_data {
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
        let primary = self.primary();
        let orphaning = primary.is_deleting() && primary.metadata().finalizers.iter().any(|name| name == "orphan");
        for _ in self.attempts() {
            let current = self.shared.stored(address).await?;
            let Some(child) = current.as_ref().filter(|child| !child.is_deleting() && !orphaning) else {
                return Ok(current);
            };
            match self.standing(address, child) {
                Standing::Ours => {}
                Standing::Stripped if !primary.is_deleting() => self.confirm_primary().await?,
                _ => return Ok(current),
            }
            if let Some(written) = self.send(address, Some(child), Write::delete()).await? {
                return Ok(written.remains());
            }
        }
        Err(self.contended(address))
    }
}
