//! Saying which objects are meant.

use std::{fmt, marker::PhantomData};

use kube::core::{ApiResource, Selector};

/// One object. A plain string converts into one in the primary's namespace.
///
/// ```
/// let shared = trimtab::Name::new("root-ca").namespace("cert-manager");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) kind: Option<Box<ApiResource>>,
}

impl Name {
    /// The object of this name in the primary's namespace or, for a cluster-scoped kind, in none.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), namespace: None, kind: None }
    }

    /// Looks in `namespace` instead.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Which kind a `DynamicObject` stands for, where the controller declares several.
    #[must_use]
    pub fn kind(mut self, kind: &ApiResource) -> Self {
        self.kind = Some(Box::new(kind.clone()));
        self
    }
}

impl<S: AsRef<str>> From<S> for Name {
    fn from(name: S) -> Self {
        Self::new(name.as_ref())
    }
}

/// A set of objects of the kind `T`, for [`Context::list`](crate::Context::list).
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// let web = trimtab::Filter::<Pod>::new().label("app", "web").all_namespaces();
/// ```
pub struct Filter<T> {
    pub(crate) relation: Relation,
    pub(crate) within: Within,
    pub(crate) labels: Selector,
    pub(crate) kind: Option<Box<ApiResource>>,
    marker: PhantomData<fn() -> T>,
}

#[derive(Clone, Debug)]
pub(crate) enum Relation {
    Any,
    Children,
    Mapped,
    Indexed { index: &'static str, value: String },
}

#[derive(Clone, Debug)]
pub(crate) enum Within {
    Home,
    Namespace(String),
    Anywhere,
}

impl<T> Filter<T> {
    /// Every object in the primary's namespace. If either kind is cluster-scoped, every object.
    pub fn new() -> Self {
        Self::related(Relation::Any, Within::Home)
    }

    /// What this controller has made for the primary, in any namespace.
    pub fn children() -> Self {
        Self::related(Relation::Children, Within::Anywhere)
    }

    /// What the kind's [mappers](crate::Watch::maps) tie to the primary, in any namespace.
    pub fn mapped() -> Self {
        Self::related(Relation::Mapped, Within::Anywhere)
    }

    fn related(relation: Relation, within: Within) -> Self {
        Self { relation, within, labels: Selector::default(), kind: None, marker: PhantomData }
    }

    /// Only objects in `namespace`.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { within: Within::Namespace(namespace.into()), ..self }
    }

    /// Objects in every watched namespace.
    #[must_use]
    pub fn all_namespaces(self) -> Self {
        Self { within: Within::Anywhere, ..self }
    }

    /// Only objects with this label.
    #[must_use]
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.selector(Selector::from_iter([(key.into(), value.into())]))
    }

    /// Only objects whose labels match `selector`.
    #[must_use]
    pub fn selector(mut self, selector: Selector) -> Self {
        self.labels.extend(selector);
        self
    }

    /// Which kind a `DynamicObject` stands for, where the controller declares several.
    #[must_use]
    pub fn kind(self, kind: &ApiResource) -> Self {
        Self { kind: Some(Box::new(kind.clone())), ..self }
    }
}

impl<T> Default for Filter<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Filter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.relation).field(&self.within).field(&self.labels).finish()
    }
}

/// A look-up of objects by values computed from them. Declare it with [`Watch::index`](crate::Watch::index).
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use trimtab::Index;
/// const BY_NODE: Index<Pod> = Index::new("node", |pod| pod.spec.iter().flat_map(|s| s.node_name.clone()).collect());
/// let neighbours = BY_NODE.is("worker-1").all_namespaces();
/// ```
pub struct Index<T> {
    pub(crate) name: &'static str,
    pub(crate) values: fn(&T) -> Vec<String>,
}

impl<T> Index<T> {
    /// An index that files each object under all the `values` for it. The name tells it from others of its kind.
    pub const fn new(name: &'static str, values: fn(&T) -> Vec<String>) -> Self {
        Self { name, values }
    }

    /// The objects in the primary's namespace that are filed under `value`.
    pub fn is(&self, value: impl Into<String>) -> Filter<T> {
        Filter::related(Relation::Indexed { index: self.name, value: value.into() }, Within::Home)
    }
}

impl<T> fmt::Debug for Index<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.name).finish()
    }
}
