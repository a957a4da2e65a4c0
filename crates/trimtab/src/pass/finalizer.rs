//! Editing the primary's finalizers.
//!
//! Each edit is a patch of the whole list, conditional on the version it was computed from. That survives other
//! controllers doing the same, and unlike an apply it can neither erase other fields nor bring the object back.

use std::sync::Arc;

use serde_json::json;

use super::{Pass, Verb, Write};
use crate::{
    Result,
    controller::Plan,
    format,
    interest::Lens,
    kind::Address,
    object::{Object, View},
};

impl Pass {
    /// The write that gives the primary its controller's finalizer, if it lacks that. One that cannot be decoded gets
    /// none: nothing has been made for it, and no cleanup could ever let it go.
    pub(super) fn finalizer_to_add(&self, primary: &Arc<Object>) -> Result<Option<Write>> {
        let Some(finalizer) = &self.plan.finalizer else { return Ok(None) };
        if self.plan.narrowed {
            // No filter may swallow a change after which the finalizer is missing.
            let plan = self.plan.clone();
            let lens = Lens::Projection(Arc::new(move |old, new| lacks(&plan, old) != lacks(&plan, new)));
            self.look(&self.address, lens, Some(primary));
        }
        if !lacks(&self.plan, &View::new(&self.plan.primary.kind, primary)) {
            return Ok(None);
        }
        (finalizer.check_decodable)(self).map(|()| adding(&finalizer.name, primary))
    }

    /// Stores the finalizer if the pass's own writes have left the primary lacking it, since those wake nobody.
    pub(super) async fn hold_as_written(&self) -> Result<()> {
        let Some(finalizer) = &self.plan.finalizer else { return Ok(()) };
        let present = self.shared.engine().present(self.id).cloned();
        if present.is_none_or(|present| present.version == self.primary().version) {
            return Ok(());
        }
        match self.shared.current(&self.address).await? {
            Some(present) if lacks(&self.plan, &View::new(&self.plan.primary.kind, &present)) => {
                self.add_finalizer(&finalizer.name).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn remove_finalizer(&self, name: &str) -> Result<()> {
        self.update_primary(|primary| removing(name, primary)).await
    }

    /// Call before writing a child. If no owner reference can reach it, a finalizer must stand in for one.
    pub(crate) async fn hold_primary_for(&self, child: &Address) -> Result<()> {
        if !self.reaches(child) {
            self.check_findable(child)?;
            self.add_finalizer(&format::children_finalizer(&self.plan.name)).await?;
        }
        self.check_primary()
    }

    pub(crate) async fn add_finalizer(&self, name: &str) -> Result<()> {
        self.update_primary(|primary| self.with_record(primary, adding(name, primary))).await
    }
}

/// Whether `primary` should have the controller's finalizer and does not.
fn lacks(plan: &Plan, primary: &View<'_>) -> bool {
    plan.finalizer.as_ref().is_some_and(|finalizer| {
        adding(&finalizer.name, primary).is_some() && finalizer.needed_by.as_ref().is_none_or(|needs| needs(primary))
    })
}

/// Nothing once the primary is being deleted, when the server would refuse.
fn adding(name: &str, primary: &Object) -> Option<Write> {
    let held = primary.metadata().finalizers;
    let missing = !primary.is_deleting() && !held.iter().any(|held| held == name);
    missing.then(|| setting(held.iter().map(String::as_str).chain([name])))
}

fn removing(name: &str, primary: &Object) -> Option<Write> {
    let held = primary.metadata().finalizers;
    held.iter().any(|held| held == name).then(|| setting(held.iter().map(String::as_str).filter(|held| *held != name)))
}

fn setting<'a>(finalizers: impl Iterator<Item = &'a str>) -> Write {
    Write::new(Verb::Merge, json!({"metadata": {"finalizers": finalizers.collect::<Vec<_>>()}}))
}
