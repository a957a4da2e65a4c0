//! The kinds that a pass may use: its controller's, and those that it declares itself.

use std::sync::Arc;

use super::Pass;
use crate::{
    Error, Result,
    cache::{Query, Term},
    context::KindRef,
    controller::{Access, Declaration, Declared, Wanted},
    interest::{Depth, SetLens},
    kind::{Address, KindId},
    watch::Hold,
};

/// A kind that a primary's passes have declared. One that a complete pass leaves out is pruned, and then let go.
pub(super) struct Held {
    /// Its place among the plan's later kinds.
    at: usize,
    /// Whether the pass that is running has declared it.
    pub(super) declared: bool,
    _watch: Arc<Hold>,
}

impl Pass {
    /// Every kind of which the primary may have children.
    pub(crate) fn kinds(&self) -> Vec<&Declared> {
        self.kinds_with(|_| true)
    }

    /// The declaration that allows a call, or an error that names the line to add.
    pub(crate) fn declared(&self, of: &KindRef, kind: Option<(&str, &str)>, access: Access) -> Result<&Declared> {
        Wanted { of, kind, access }.among(self.kinds_with(|held| held.declared), &self.plan.name)
    }

    fn kinds_with(&self, counts: impl Fn(&Held) -> bool) -> Vec<&Declared> {
        let state = self.state.lock();
        let later = state.memory.kinds.iter().filter(|held| counts(held)).map(|held| self.plan.later(held.at));
        self.plan.kinds.iter().chain(later).collect()
    }

    pub(crate) fn declare_kind(&self, declaration: Declaration) -> Result<&Declared> {
        let invalid =
            |why| Error::terminal(format_args!("the controller {} {why}", self.plan.name)).reason("Undeclared");
        declaration.check(|name| self.shared.remotes.contains_key(name)).map_err(invalid)?;
        // The engine's lock also keeps two passes from adding the same kind.
        let (declared, at) = self.plan.add(declaration, self.shared.engine().cache_mut()).map_err(invalid)?;
        if let Some(at) = at {
            self.shared.engine().filter(self.controller, declared.id, &declared.filters);
            let held = Held { at, declared: true, _watch: self.shared.hold(declared.id) };
            let kinds = &mut self.state.lock().memory.kinds;
            kinds.retain(|held| held.at != at);
            kinds.push(held);
        }
        Ok(declared)
    }

    /// A child that no owner reference reaches must be of a kind that the cleanup knows, after a restart too.
    pub(super) fn check_findable(&self, child: &Address) -> Result<()> {
        let Some(declared) = self.kinds().into_iter().find(|it| it.id == child.kind && it.by_a_pass) else {
            return Ok(());
        };
        let (kind, key) = (&declared.kind, &child.key);
        let message =
            format!("{kind} {key} is outside the primary's namespace, so the controller itself must own {kind}");
        Err(Error::terminal(message).reason("Undeclared"))
    }

    /// Makes the view of `kind` good in the primary's namespace, if it is watched there.
    pub(crate) async fn trust_at_home(&self, kind: KindId) -> Result<()> {
        let home = self.address.key.namespace();
        if self.shared.engine().cache().watches(kind, home).is_empty() {
            return Ok(());
        }
        self.shared.trust(kind, home).await
    }

    /// Does for a kind that the pass has declared what the engine does for the others before a pass starts.
    pub(crate) async fn follow(&self, declared: &Declared) -> Result<bool> {
        if let Some(index) = declared.mapper {
            self.shared.share_kind(declared.id);
            self.trust_at_home(declared.id).await?;
            let query = Query::by_term(declared.id, Term { index, value: Some(self.address.key.as_str().into()) });
            self.shared.engine().look_at_set(self.id, SetLens { query, depth: Depth::Mapped });
        }
        self.is_served(declared.id, self.address.key.namespace()).await
    }
}
