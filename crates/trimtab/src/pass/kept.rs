//! The objects that a pass has asked for, and so must not delete.

use std::collections::{BTreeMap, BTreeSet};

use super::Pass;
use crate::{kind::Address, workflow};

#[derive(Default)]
pub(super) struct Kept {
    outright: BTreeSet<Address>,
    /// With the marks of the workflow steps that read them. A step that is being removed keeps nothing by reading it.
    read_in_steps: BTreeMap<Address, BTreeSet<String>>,
}

impl Kept {
    /// `counts` says whether a read in the step with this mark does.
    pub(super) fn contains(&self, address: &Address, counts: impl Fn(&str) -> bool) -> bool {
        self.outright.contains(address) || self.read_in_steps.get(address).into_iter().flatten().any(|it| counts(it))
    }
}

impl Pass {
    pub(crate) fn keep(&self, address: &Address) {
        self.state.lock().kept.outright.insert(address.clone());
    }

    pub(super) fn keep_as_read(&self, address: &Address) {
        match workflow::running_step() {
            Some(step) => _ = self.state.lock().kept.read_in_steps.entry(address.clone()).or_default().insert(step),
            None => self.keep(address),
        }
    }

    /// At any API version: a controller that moves to a new one may declare the old one too.
    pub(crate) fn is_kept(&self, address: &Address, counts: impl Fn(&str) -> bool) -> bool {
        let kinds = self.kinds();
        let Some(declared) = kinds.iter().find(|declared| declared.id == address.kind) else { return true };
        let mut versions = kinds.iter().filter(|other| other.kind.shares_storage_with(&declared.kind));
        let kept = &self.state.lock().kept;
        versions.any(|version| kept.contains(&Address { kind: version.id, key: address.key.clone() }, &counts))
    }
}
