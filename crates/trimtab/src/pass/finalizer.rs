//! Editing the primary's finalizers.
//!
//! Each edit is a patch of the whole list, conditional on the version it was computed from. That survives other
//! controllers doing the same, and unlike an apply it can neither erase other fields nor bring the object back.

use std::sync::Arc;

use serde_json::json;

use super::{Pass, Verb, Write};
use crate::{Result, format, interest::Lens, kind::Address, object::Object};

impl Pass {
    /// The write that gives the primary its controller's finalizer, if it lacks that. One that cannot be decoded gets
    /// none: nothing has been made for it, and no cleanup could ever let it go.
    pub(super) fn finalizer_to_add(&self, primary: &Arc<Object>) -> Result<Option<Write>> {
        let Some(finalizer) = &self.plan.finalizer else { return Ok(None) };
        if self.plan.generation_only {
            // A replace of the primary can strip the finalizer and leave the generation alone.
            let name = finalizer.name.clone();
            let holds = move |primary: &Object| primary.metadata().finalizers.contains(&name);
            self.look(
                &self.address,
                Lens::Projection(Arc::new(move |old, new| holds(old) != holds(new))),
                Some(primary),
            );
        }
        adding(&finalizer.name, primary).map(|write| (finalizer.check_decodable)(self).map(|()| write)).transpose()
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

    pub(super) async fn add_finalizer(&self, name: &str) -> Result<()> {
        self.update_primary(|primary| self.with_record(primary, adding(name, primary))).await
    }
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
