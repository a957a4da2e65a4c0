//! Permissions that no declaration implies.

use kube::core::{ApiResource, discovery::Scope};

use super::{Permissions, Place, Target};
use crate::{KubeObject, kind::Kind, scope::Extent};

/// An addition to the operator's role, for [`Operator::permit`](crate::Operator::permit).
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Secret};
/// # use trimtab::Rule;
/// let logs = Rule::on::<Pod>(["get"]).subresource("log");
/// let licence = Rule::on::<Secret>(["get"]).namespace("vendor").name("licence");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    kind: Kind,
    target: Target,
    verbs: Vec<String>,
}

impl Rule {
    /// Allows `verbs` on the kind `T`, in the namespaces that the operator watches.
    pub fn on<T: KubeObject<DynamicType = ()>>(verbs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::of(Kind::of::<T>(), verbs)
    }

    /// The same for a kind that has no Rust type.
    pub fn untyped(resource: ApiResource, scope: Scope, verbs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self::of(Kind::new(resource, scope == Scope::Namespaced), verbs)
    }

    fn of(kind: Kind, verbs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { target: Target::of(&kind), kind, verbs: verbs.into_iter().map(Into::into).collect() }
    }

    /// Is about a subresource, such as `log` or `scale`, instead of the objects themselves.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { target: self.target.subresource(subresource), ..self }
    }

    /// Is about the object of this name alone.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { target: self.target.named(name), ..self }
    }

    /// Holds in `namespace`, and in the others given this way, instead of the operator's.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.kind.coverage.extent.get_or_insert_default().name(namespace.into());
        self
    }

    /// Holds in the whole cluster, even if the operator does not watch there.
    pub fn all_namespaces(mut self) -> Self {
        self.kind.coverage.extent = Some(Extent::All);
        self
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let invalid = |problem| format!("the rule for {} is not valid: {problem}", self.kind);
        if self.verbs.is_empty() {
            return Err(invalid("it has no verb".into()));
        }
        self.kind.coverage.extent.iter().try_for_each(Extent::check).map_err(invalid)
    }

    pub(super) fn add_to(&self, permissions: &mut Permissions, extent: &Extent) {
        permissions.grant(&Place::all_of(&self.kind, extent), &self.target, &self.verbs);
    }
}
