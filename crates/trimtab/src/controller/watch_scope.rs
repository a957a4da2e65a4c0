//! The options of a [`Watch`] that say what is seen of its kind.

use std::{fmt::Display, sync::Arc};

use super::Watch;
use crate::{
    KubeObject,
    error::contain,
    object::View,
    scope::{BodyLimit, Coverage, Extent, Selection, Transform},
};

/// Some thousands of ordinary Secrets, or a few of the largest.
const ON_DEMAND_BYTES: usize = 8 << 20;

impl<T: KubeObject> Watch<T> {
    /// Sees only objects whose labels match `selector`, as `kubectl` takes it: `app=web,tier in (a,b)`. To reads, the
    /// others are absent. A write still finds them, so a child that loses its label is repaired.
    #[must_use]
    pub fn labels(self, selector: impl Display) -> Self {
        self.select(Selection::parse(&selector.to_string(), ""))
    }

    /// The same by a field selector, such as `type=kubernetes.io/tls`. The server decides which fields can be used.
    #[must_use]
    pub fn fields(self, selector: impl Display) -> Self {
        self.select(Selection::parse("", &selector.to_string()))
    }

    /// Watches in `namespace`, and in the others given this way, instead of the operator's.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.cover(|coverage| coverage.extent.get_or_insert_default().name(namespace.into()))
    }

    /// Watches in the whole cluster, even if the operator does not.
    #[must_use]
    pub fn all_namespaces(self) -> Self {
        self.cover(|coverage| coverage.extent = Some(Extent::All))
    }

    /// Watches and keeps only metadata, and fetches an object when a pass reads it. Up to 8 MiB of those are kept.
    ///
    /// Any change to such an object wakes those who read it, since nothing more is known about the change.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        self.limit_bodies(|limit| limit.on_demand = true)
    }

    /// Keeps the metadata of every object but only so many `bytes` of whole ones, and fetches the others when a pass
    /// reads them. Any change to one that is not kept wakes those who read it.
    #[must_use]
    pub fn memory_limit(self, bytes: usize) -> Self {
        self.limit_bodies(|limit| limit.bytes = bytes)
    }

    /// Edits each object before it is cached. What it removes takes no memory, and changes there wake nobody.
    ///
    /// The kind can then only be read: a write made from such an object would destroy what was removed.
    #[must_use]
    pub fn transform(self, edit: impl Fn(&mut T) + Send + Sync + 'static) -> Self {
        let transform = move |object: &View<'_>| {
            let edited = contain(|| {
                let mut typed = object.decode::<T>().ok()?;
                edit(&mut typed);
                serde_json::to_string(&typed).ok()
            });
            Some(object.reading_as(serde_json::from_str(&edited??).ok()?))
        };
        self.cover(|coverage| coverage.transform = Some(Transform(Arc::new(transform))))
    }

    /// For a kind that the cluster may lack. While it does, reads find nothing, writes wait, and
    /// [`is_served`](crate::Context::is_served) says so. It never makes the operator unready.
    #[must_use]
    pub fn optional(self) -> Self {
        self.cover(|coverage| coverage.optional = true)
    }

    /// The kind in another [cluster](crate::Operator::cluster), for calls on [`Context::cluster`](crate::Context::cluster).
    #[must_use]
    pub fn cluster(self, name: impl Into<String>) -> Self {
        self.cover(|coverage| coverage.cluster = Some(name.into().into()))
    }

    fn select(mut self, selection: Result<Selection, String>) -> Self {
        match selection {
            Ok(selection) => self.declaration.kind.coverage.selection.narrow(&selection),
            Err(fault) => self.declaration.fault = Some(fault),
        }
        self
    }

    fn limit_bodies(self, edit: impl FnOnce(&mut BodyLimit)) -> Self {
        let default = BodyLimit { bytes: ON_DEMAND_BYTES, on_demand: false, indexed_by: None };
        self.cover(|coverage| edit(coverage.bodies.get_or_insert(default)))
    }

    fn cover(mut self, edit: impl FnOnce(&mut Coverage)) -> Self {
        edit(&mut self.declaration.kind.coverage);
        self
    }
}
