//! Which objects of a kind are watched, and how much of each is kept.

mod selector;
mod share;

use std::{collections::BTreeSet, fmt, sync::Arc};

pub(crate) use self::{
    selector::{Selection, parse_labels},
    share::{Candidate, Share},
};
use crate::{
    kind::Kind,
    object::{Object, View},
};

/// The namespaces that are watched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extent {
    #[default]
    All,
    Named(BTreeSet<String>),
}

impl Extent {
    /// Adds to the named ones. The first name replaces "all".
    pub(crate) fn name(&mut self, namespace: String) {
        match self {
            Self::All => *self = Self::Named([namespace].into()),
            Self::Named(names) => _ = names.insert(namespace),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.watches().flatten().try_for_each(crate::names::check_namespace)
    }

    /// The namespace of each watch that this takes, where `None` is the whole cluster.
    pub(crate) fn watches(&self) -> Box<dyn Iterator<Item = Option<&str>> + '_> {
        match self {
            Self::All => Box::new([None].into_iter()),
            Self::Named(names) => Box::new(names.iter().map(|name| Some(name.as_str()))),
        }
    }
}

/// What is seen of a kind. Controllers that ask for the same share its watches and its cache.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Coverage {
    /// `None` is the operator's own.
    pub(crate) cluster: Option<Arc<str>>,
    /// `None` follows the operator's.
    pub(crate) extent: Option<Extent>,
    pub(crate) selection: Selection,
    pub(crate) bodies: Option<BodyLimit>,
    pub(crate) transform: Option<Transform>,
    /// Whether the server may lack the kind.
    pub(crate) optional: bool,
}

/// Keeps only the head of every object, and so many bytes of whole ones.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BodyLimit {
    pub(crate) bytes: usize,
    /// Whether a body is kept only once it has been asked for.
    pub(crate) on_demand: bool,
    /// The controller whose indexes or mappers must see each body go by. Nobody can join such a cache later.
    pub(crate) indexed_by: Option<Arc<str>>,
}

/// A user's change to each object. It gives `None` if the object cannot be decoded, or the user's function panicked.
#[derive(Clone)]
pub(crate) struct Transform(pub(crate) Arc<Edit>);

type Edit = dyn Fn(&View<'_>) -> Option<Object> + Send + Sync;

impl Coverage {
    /// Whether the server need send only metadata.
    pub(crate) fn watches_heads(&self) -> bool {
        self.bodies.as_ref().is_some_and(|limit| limit.on_demand && limit.indexed_by.is_none())
    }
}

/// What sets this apart from the default, which is written as nothing.
impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.cluster.as_ref().map(|name| format!("cluster {name}")),
            self.extent.as_ref().map(|_| "own namespaces".to_owned()),
            (!self.selection.selects_all()).then(|| self.selection.to_string()),
            self.bodies.as_ref().map(|limit| if limit.on_demand { "metadata only" } else { "limited" }.to_owned()),
            self.transform.as_ref().map(|_| "transformed".to_owned()),
            self.optional.then(|| "optional".to_owned()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

impl Kind {
    /// An object as the cache takes it, given all of it. One that cannot be transformed is kept for its readers to
    /// report.
    pub(crate) fn transformed(&self, object: Arc<Object>) -> Arc<Object> {
        let transform = self.coverage.transform.as_ref();
        transform.and_then(|transform| transform.0(&View::new(self, &object))).map_or(object, Arc::new)
    }

    pub(crate) fn selects(&self, object: &Object) -> bool {
        self.coverage.selection.selects(self, object)
    }
}

impl PartialEq for Transform {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transform")
    }
}
