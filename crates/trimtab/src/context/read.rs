//! Reading from the cache.

use std::sync::Arc;

use kube::core::{ApiResource, Expression, Selector};

use super::{
    Context, Filter, KindRef, Live, Name,
    name::{Relation, Within},
};
use crate::{
    Error, KubeObject, Result,
    cache::{Members, Query, Term},
    controller::{Access, Declared},
    explain::Deed,
    interest::{Depth, Lens, SetLens},
    kind::{Address, Kind},
    object::{Key, Object, View},
    pass::Pass,
};

impl<K> Context<K> {
    /// The object of this name, if there is one. The primary runs again when it changes, appears or goes.
    pub async fn get<T: KubeObject>(&self, name: impl Into<Name>) -> Result<Option<T>> {
        let (kind, _, object) = self.pass.find(&self.kind_of::<T>(), name.into(), Lens::Whole).await?;
        object.map(|object| self.pass.needed(View::new(kind, &object).decode())).transpose()
    }

    /// Like [`get`](Self::get), but ends the pass as waiting if there is no such object.
    pub async fn require<T: KubeObject>(&self, name: impl Into<Name>) -> Result<T> {
        let (kind, address, object) = self.pass.find(&self.kind_of::<T>(), name.into(), Lens::Whole).await?;
        let missing = || Error::wait(format_args!("{kind} {} does not exist", address.key)).reason("NotFound");
        self.pass.needed(object.ok_or_else(missing).and_then(|object| View::new(kind, &object).decode()))
    }

    /// Like [`get`](Self::get), but the primary depends only on whether the object exists and on what is read from
    /// the result.
    pub async fn observe<T: KubeObject>(&self, name: impl Into<Name>) -> Result<Option<Live<'_, T>>> {
        let (kind, address, object) = self.pass.find(&self.kind_of::<T>(), name.into(), Lens::Existence).await?;
        Ok(object.map(|object| Live::new(&self.pass, kind, address, object)))
    }

    /// The objects that match, by namespace and name. The primary runs again when one changes, joins or leaves.
    pub async fn list<T: KubeObject>(&self, filter: Filter<T>) -> Result<Vec<T>> {
        let Filter { relation, within, labels, kind, .. } = filter;
        let listed = self.pass.list(&self.kind_of::<T>(), kind, relation, within, labels).await;
        self.pass.needed(listed.and_then(|Listed { kind, members, unfiled }| {
            let decoded = members.values().map(|member| View::new(kind, member).decode()).collect::<Result<_>>()?;
            let Some(key) = unfiled else { return Ok(decoded) };
            Err(Error::terminal(format_args!("an index or a mapper panicked on {kind} {key}")).reason("Panicked"))
        }))
    }
}

struct Listed<'a> {
    kind: &'a Kind,
    members: Members,
    /// One that is among the members only because the index cannot rule it out.
    unfiled: Option<Key>,
}

impl Pass {
    async fn find(&self, of: &KindRef, name: Name, lens: Lens) -> Result<(&Kind, Address, Option<Arc<Object>>)> {
        let (declared, address) = self.needed(self.locate(of, &name, Access::Read))?;
        let object = self.needed(self.read(&address, lens).await)?;
        Ok((&declared.kind, address, object))
    }

    async fn list(
        &self,
        of: &KindRef,
        kind: Option<Box<ApiResource>>,
        relation: Relation,
        within: Within,
        labels: Selector,
    ) -> Result<Listed<'_>> {
        let access = if matches!(relation, Relation::Children) { Access::Own } else { Access::Read };
        let kind = kind.as_ref().map(|kind| (&*kind.api_version, &*kind.kind));
        let declared = self.declared(of, kind, access)?;
        let namespace = match &within {
            Within::Home => self.address.key.namespace(),
            Within::Namespace(namespace) => Some(namespace.as_str()),
            Within::Anywhere => None,
        };
        let namespace = namespace.filter(|_| declared.kind.namespaced);
        if !matches!(relation, Relation::Children) {
            self.shared.share_kind(declared.id);
        }
        let term = self.term_for(declared, &relation, &labels)?;
        let query = Query { kind: declared.id, namespace: namespace.map(Arc::from), term, labels };

        match (&relation, namespace) {
            (Relation::Children, None) => self.trust_children(declared).await?,
            _ => self.shared.trust(declared.id, namespace).await?,
        }
        let (unfiled, members) = {
            let mut engine = self.shared.engine();
            (engine.cache().unfiled(&query), engine.look_at_set(self.id, SetLens { query, depth: Depth::Members }))
        };
        self.note(Deed::Listed { kind: declared.id, found: members.len() });
        let members = self.shared.wholes(declared.id, members).await?;
        if declared.kind.is_secret() {
            self.shared.engine().show(self.id, declared.id, &members);
        }
        Ok(Listed { kind: &declared.kind, members, unfiled })
    }

    /// The index entry that holds every match, so that neither the read nor the wake rule scans the kind.
    fn term_for(&self, declared: &Declared, relation: &Relation, labels: &Selector) -> Result<Option<Term>> {
        let undeclared = |call: &str| {
            let message = format!("the controller {} must declare {} with `{call}`", self.plan.name, declared.kind);
            Error::terminal(message).reason("Undeclared")
        };
        let term = |index, value: &str| Term { index, value: Some(value.into()) };
        Ok(match relation {
            Relation::Children => self.children_query(declared).and_then(|query| query.term),
            Relation::Mapped => {
                Some(term(declared.mapper.ok_or_else(|| undeclared("Watch::maps"))?, self.address.key.as_str()))
            }
            Relation::Indexed { index, value } => {
                let known = declared.indexes.iter().find(|(name, _)| name == index);
                Some(term(known.ok_or_else(|| undeclared(&format!("Watch::index` for `{index}")))?.1, value))
            }
            Relation::Any => {
                let (mut engine, mut equalities) = (self.shared.engine(), Vec::new());
                for expression in labels.clone() {
                    match expression {
                        Expression::Equal(key, value) => equalities.push((key, value)),
                        // No one entry holds these, but the read can go through several.
                        Expression::In(key, _) => _ = engine.cache_mut().label_index(declared.id, &key),
                        _ => {}
                    }
                }
                engine.cache_mut().narrowest_label(declared.id, equalities.into_iter())
            }
        })
    }
}
