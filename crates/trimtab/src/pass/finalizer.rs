//! Editing the primary's finalizers.
//!
//! Each edit is a patch of the whole list, conditional on the version it was computed from. That survives other
//! controllers doing the same, and unlike an apply it can neither erase other fields nor bring the object back.

use serde_json::json;

use super::{Pass, Verb, Write};
use crate::{Result, format, kind::Address, object::Object};

impl Pass {
    /// Does nothing once the primary is being deleted, when the server would refuse.
    pub(super) async fn add_finalizer(&self, name: &str) -> Result<()> {
        self.edit_finalizers(|primary, mut finalizers| {
            let missing = !primary.is_deleting() && !finalizers.iter().any(|held| held == name);
            finalizers.push(name.to_owned());
            missing.then_some(finalizers)
        })
        .await
    }

    pub(super) async fn remove_finalizer(&self, name: &str) -> Result<()> {
        self.edit_finalizers(|_, finalizers| {
            let others: Vec<_> = finalizers.iter().filter(|held| *held != name).cloned().collect();
            (others.len() < finalizers.len()).then_some(others)
        })
        .await
    }

    /// Call before writing a child. If no owner reference can reach it, a finalizer must stand in for one.
    pub(crate) async fn hold_primary_for(&self, child: &Address) -> Result<()> {
        if !self.with_owner(|owner| owner.reaches(&child.key)) {
            self.add_finalizer(&format::children_finalizer(&self.plan.name)).await?;
        }
        self.check_primary()
    }

    async fn edit_finalizers(&self, edit: impl Fn(&Object, Vec<String>) -> Option<Vec<String>>) -> Result<()> {
        self.update_primary(|primary| {
            let finalizers = edit(primary, primary.metadata().finalizers)?;
            Some(Write::new(Verb::Merge, json!({"metadata": {"finalizers": finalizers}})))
        })
        .await
    }
}
