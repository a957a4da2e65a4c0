//! Leaving alone the primaries that the operator's selectors leave out.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::SelectorExt;
use serde_json::json;

use super::{Pass, Verb, Write};
use crate::{
    Result, format,
    interest::Lens,
    kind::Address,
    object::{Key, Object},
    scope::Candidate,
};

impl Pass {
    /// Whether `primary` is for this operator to reconcile or, once it is deleted, to clean up after.
    pub(super) async fn serves(&self, primary: &Arc<Object>) -> Result<bool> {
        let share = &self.plan.share;
        if share.is_everything() {
            return Ok(true);
        }
        if self.plan.narrowed && !share.primaries.selects_all() {
            // A label raises no generation, and no filter may hide that a primary has joined or left.
            let plan = self.plan.clone();
            let selected = move |primary: &Object| plan.share.primaries.selects(&plan.primary.kind, primary);
            let lens = Lens::Projection(Arc::new(move |old, new| selected(old) != selected(new)));
            self.look(&self.address, lens, Some(primary));
        }
        let namespace = self.namespace_labels().await?;
        let candidate = Candidate { kind: &self.plan.primary.kind, object: primary, namespace: namespace.as_ref() };
        let left_to_us =
            || primary.is_deleting() && share.was_last_to_serve(self.record_on(primary).as_deref(), &candidate);
        // A namespace that has not come down its watch yet cannot be judged.
        Ok((namespace.is_some() || self.plan.namespaces.is_none()) && (share.includes(&candidate) || left_to_us()))
    }

    /// The same for one that has been deleted, perhaps with its namespace, whose labels are then unknown.
    pub(super) async fn served(&self, last: &Object) -> Result<bool> {
        if self.plan.share.is_everything() || self.with_memory(|memory| memory.served) {
            return Ok(true);
        }
        let namespace = self.namespace_labels().await?;
        let candidate = Candidate { kind: &self.plan.primary.kind, object: last, namespace: namespace.as_ref() };
        Ok((namespace.is_some() || self.plan.namespaces.is_none()) && self.plan.share.includes(&candidate))
    }

    /// Adds our record to the write that stores a finalizer. Without such a write, a primary that has a finalizer of
    /// this controller already, perhaps from another operator, gets one for the record alone.
    pub(super) fn with_record(&self, primary: &Object, finalizer: Option<Write>) -> Option<Write> {
        let Some(record) = self.missing_record(primary) else { return finalizer };
        let declared = self.plan.finalizer.as_ref().map(|finalizer| &finalizer.name);
        let is_ours = |name: &String| Some(name) == declared || *name == format::children_finalizer(&self.plan.name);
        let alone = || primary.metadata().finalizers.iter().any(is_ours).then(|| Write::new(Verb::Merge, json!({})));
        let mut write = finalizer.or_else(alone)?;
        write.body.map_at(&["metadata", "annotations"]).set(format::served_by(&self.plan.name), &record);
        Some(write)
    }

    fn missing_record(&self, primary: &Object) -> Option<String> {
        if self.plan.share.is_everything() || primary.is_deleting() {
            return None;
        }
        let namespace = self.namespace().and_then(|at| Some(self.shared.engine().cache().get(&at)?.metadata().labels));
        let candidate = Candidate { kind: &self.plan.primary.kind, object: primary, namespace: namespace.as_ref() };
        let (share, stored) = (&self.plan.share, self.record_on(primary));
        let wanted = share.includes(&candidate).then(|| share.record(stored.as_deref(), &candidate));
        wanted.filter(|wanted| Some(wanted) != stored.as_ref())
    }

    fn record_on(&self, primary: &Object) -> Option<String> {
        primary.annotation(&format::served_by(&self.plan.name))
    }

    /// The primary runs again when its namespace comes to match, or stops.
    async fn namespace_labels(&self) -> Result<Option<BTreeMap<String, String>>> {
        let Some(address) = self.namespace() else { return Ok(None) };
        let selector = self.plan.share.namespaces.clone();
        let matches = move |namespace: &Object| selector.matches(&namespace.metadata().labels);
        let lens = Lens::Projection(Arc::new(move |old, new| matches(old) != matches(new)));
        Ok(self.read(&address, lens).await?.map(|namespace| namespace.metadata().labels))
    }

    fn namespace(&self) -> Option<Address> {
        Some(Address { kind: self.plan.namespaces?, key: Key::new(None, self.address.key.namespace()?) })
    }
}
