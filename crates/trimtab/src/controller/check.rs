//! What can be wrong with declarations, and settling what they leave open.

use std::sync::Arc;

use super::{Access, Blueprint, watch::Declaration};
use crate::{
    names,
    scope::{Coverage, Selection},
};

impl Declaration {
    /// The fault in this declaration alone, as the end of a sentence about its controller.
    pub(crate) fn check(&self, knows_cluster: impl Fn(&str) -> bool) -> Result<(), String> {
        let (kind, coverage) = (&self.kind, &self.kind.coverage);
        names::check_resource(&kind.resource).map_err(|invalid| format!("cannot watch a kind: {invalid}"))?;
        let invalid = self.fault.clone().or_else(|| coverage.extent.as_ref()?.check().err());
        if let Some(invalid) = invalid {
            return Err(format!("cannot watch {kind}: {invalid}"));
        }
        if let Some(name) = coverage.cluster.as_ref().filter(|name| !knows_cluster(name)) {
            return Err(format!("watches {kind} in the cluster {name:?}, which needs `Operator::cluster`"));
        }
        if coverage.transform.is_some() && self.access > Access::Read {
            return Err(format!(
                "cannot write {kind} and transform it: writes would destroy what the transform removes"
            ));
        }
        Ok(())
    }
}

impl Blueprint {
    pub(crate) fn check_declarations(&self, knows_cluster: impl Fn(&str) -> bool) -> Result<(), String> {
        let primary = &self.primary.kind;
        if primary.coverage.cluster.is_some() {
            return Err(format!("cannot have its primary {primary} in another cluster"));
        }
        if primary.coverage.bodies.is_some() && self.controls.on_deleted.is_some() {
            return Err(format!(
                "needs all of each {primary} in memory for `on_deleted`: a deleted one cannot be fetched"
            ));
        }
        self.primary.check(&knows_cluster)?;
        // The primaries' selector is theirs alone, and the rest is shared with any other use of their kind.
        let shared = |declaration: &Declaration| match std::ptr::eq(declaration, &self.primary) {
            true => Coverage { selection: Selection::default(), ..primary.coverage.clone() },
            false => declaration.kind.coverage.clone(),
        };
        for (at, other) in self.others.iter().enumerate() {
            other.check(&knows_cluster)?;
            let mut earlier = self.others[..at].iter().chain([&self.primary]).filter(|it| it.kind.is(&other.kind));
            if earlier.any(|earlier| shared(earlier) != other.kind.coverage) {
                return Err(format!("watches {} in two ways: put all its options on one `Watch`", other.kind));
            }
        }
        Ok(())
    }

    /// Takes the primaries' selector out of their watch, unless the server can be left to apply it.
    ///
    /// The server would hide a primary that has left the selector, and then nobody would take our finalizer off it.
    /// Nor may it narrow another use of the kind.
    pub(crate) fn take_selection(&mut self) -> Selection {
        let primary = &mut self.primary.kind;
        let beyond_references = |owned: &Declaration| primary.namespaced || owned.kind.coverage.cluster.is_some();
        let needs_the_rest =
            |other: &Declaration| other.kind.is(primary) || (other.access == Access::Own && beyond_references(other));
        if self.finalizer.is_none() && !self.others.iter().any(needs_the_rest) {
            return Selection::default();
        }
        std::mem::take(&mut primary.coverage.selection)
    }
}

/// Notes whose indexes need the bodies of a kind that keeps only heads. `same_kind` is all that `controller` declares.
pub(super) fn note_indexes(same_kind: &mut [Declaration], controller: &Arc<str>) {
    if same_kind.iter().any(|declaration| !declaration.indexes.is_empty() || !declaration.mappers.is_empty()) {
        let limits = same_kind.iter_mut().filter_map(|declaration| declaration.kind.coverage.bodies.as_mut());
        limits.for_each(|limit| limit.indexed_by = Some(controller.clone()));
    }
}
