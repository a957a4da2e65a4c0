//! What an operator must be allowed to do. One set gives its roles, the check at its start and its rights in tests.

mod derive;
mod review;
mod rule;

use std::collections::{BTreeMap, BTreeSet};

pub use self::rule::Rule;
use crate::{kind::Kind, scope::Extent};

/// Where a permission holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Cluster,
    Namespace(String),
    /// The namespace that the operator runs in, which only its installation knows.
    Home,
}

/// What verbs are granted on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) group: String,
    /// The plural, and any subresource after a slash.
    pub(crate) resource: String,
    /// The one object that is meant. A `create` cannot be narrowed this way.
    pub(crate) name: Option<String>,
}

pub(crate) type Verbs = BTreeSet<String>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Permissions(pub(crate) BTreeMap<Place, BTreeMap<Target, Verbs>>);

impl Place {
    /// The namespace of that name, or else the operator's own.
    pub(crate) fn or_home(namespace: Option<&str>) -> Self {
        namespace.map_or(Self::Home, |name| Self::Namespace(name.into()))
    }

    /// Where the objects of `kind` are that an operator with this `extent` sees.
    pub(crate) fn all_of(kind: &Kind, extent: &Extent) -> Vec<Self> {
        let extent = if kind.namespaced { kind.coverage.extent.as_ref().unwrap_or(extent) } else { &Extent::All };
        extent.watches().map(|namespace| namespace.map_or(Self::Cluster, |name| Self::Namespace(name.into()))).collect()
    }
}

impl Target {
    pub(crate) fn of(kind: &Kind) -> Self {
        Self { group: kind.resource.group.clone(), resource: kind.resource.plural.clone(), name: None }
    }

    pub(crate) fn subresource(&self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self.clone() }
    }

    pub(crate) fn named(&self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self.clone() }
    }
}

impl Permissions {
    pub(crate) fn grant(&mut self, places: &[Place], target: &Target, verbs: &[impl AsRef<str>]) {
        for place in places {
            let granted = self.0.entry(place.clone()).or_default().entry(target.clone()).or_default();
            granted.extend(verbs.iter().map(|verb| verb.as_ref().to_owned()));
        }
    }
}
