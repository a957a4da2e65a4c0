//! Declaring a kind.

use std::{fmt, marker::PhantomData, sync::Arc};

use kube::core::{ApiResource, DynamicObject, discovery::Scope};

use crate::{Index, KubeObject, Name, cache::Extract, context::RustType, interest::Differs, kind::Kind, object::View};

/// What a controller may do with a kind. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
    Own,
}

/// The primaries that one object maps to, or `None` if the mapper has no answer for it.
pub(crate) type Mapper = Arc<dyn Fn(&View<'_>) -> Option<Vec<Name>> + Send + Sync>;

/// A kind that a controller uses, with options, for [`Controller::watch`](crate::Controller::watch).
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, Secret};
/// # use kube::ResourceExt;
/// # use trimtab::{Name, Watch};
/// let secrets = Watch::<Secret>::new().owned().prune_data();
/// let plugins = Watch::<ConfigMap>::new().maps(|plugin| plugin.labels().get("plugin-of").map(Name::new));
/// ```
pub struct Watch<T> {
    pub(crate) declaration: Declaration,
    marker: PhantomData<fn() -> T>,
}

pub(crate) struct Declaration {
    pub(crate) kind: Kind,
    pub(crate) rust_type: RustType,
    pub(crate) access: Access,
    /// Whether the role is to allow every write, and not only those that keeping a primary or a child takes.
    pub(crate) any_write: bool,
    pub(crate) prunes_data: bool,
    pub(crate) retired: bool,
    pub(crate) indexes: Vec<(&'static str, Extract)>,
    pub(crate) mappers: Vec<Mapper>,
    /// What was wrong with an option. It is reported when the operator starts.
    pub(crate) fault: Option<String>,
    pub(crate) filters: Vec<Differs>,
}

impl<T: KubeObject<DynamicType = ()>> Watch<T> {
    /// The kind `T`, for reading.
    pub fn new() -> Self {
        Self::of(Kind::of::<T>())
    }
}

impl Watch<DynamicObject> {
    /// A kind that has no Rust type, for reading.
    pub fn untyped(resource: ApiResource, scope: Scope) -> Self {
        Self::of(Kind::new(resource, scope == Scope::Namespaced))
    }
}

impl<T: KubeObject> Watch<T> {
    fn of(kind: Kind) -> Self {
        let (rust_type, indexes, mappers) = (RustType::of::<T>(), Vec::new(), Vec::new());
        let declaration = Declaration {
            kind,
            rust_type,
            access: Access::Read,
            any_write: false,
            prunes_data: false,
            retired: false,
            indexes,
            mappers,
            fault: None,
            filters: Vec::new(),
        };
        Self { declaration, marker: PhantomData }
    }

    /// Allows creating, patching, replacing and deleting objects that are not the primary's children.
    ///
    /// For a primary or an owned kind, it widens the operator's role to all of those, on the status too.
    #[must_use]
    pub fn writable(mut self) -> Self {
        self.declaration.any_write = true;
        self.allow(Access::Write)
    }

    /// Allows children of this kind, and any write. Children that a complete pass leaves out are pruned.
    #[must_use]
    pub fn owned(self) -> Self {
        self.allow(Access::Own)
    }

    /// Prunes children that can hold data too: Secrets, StatefulSets, claims, volumes, namespaces, CRDs, custom kinds
    /// and anything made by `create_once`. By default they stay, and the primary's status names them.
    #[must_use]
    pub fn prune_data(mut self) -> Self {
        self.declaration.prunes_data = true;
        self.owned()
    }

    /// For a kind that an earlier release made and this one does not: its children are pruned, and none is applied.
    #[must_use]
    pub fn retired(mut self) -> Self {
        self.declaration.retired = true;
        self.prune_data()
    }

    /// Keeps `index`, for [`Index::is`].
    #[must_use]
    pub fn index(mut self, index: Index<T>) -> Self {
        let values = move |object: &View<'_>| Some(object.answer(index.values)?.into_iter().map(Arc::from).collect());
        self.declaration.indexes.push((index.name, Arc::new(values)));
        self
    }

    /// Ties each object to the primaries that `mapper` names, by default in the object's own namespace. They run when
    /// it changes, and when it starts or stops naming them. [`Filter::mapped`](crate::Filter::mapped) lists them.
    ///
    /// This is for objects that point at a primary. One that a primary points at needs no mapper: just read it.
    /// `mapper` runs on every change to the kind, so it must be quick and depend on nothing else.
    #[must_use]
    pub fn maps<I: IntoIterator<Item: Into<Name>>>(mut self, mapper: impl Fn(&T) -> I + Send + Sync + 'static) -> Self {
        let names = move |object: &T| mapper(object).into_iter().map(Into::into).collect();
        self.declaration.mappers.push(Arc::new(move |object| object.answer(&names)));
        self
    }

    pub(super) fn allow(mut self, access: Access) -> Self {
        self.declaration.access = self.declaration.access.max(access);
        self
    }
}

impl<T: KubeObject<DynamicType = ()>> Default for Watch<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.declaration.kind.resource).field(&self.declaration.access).finish()
    }
}
