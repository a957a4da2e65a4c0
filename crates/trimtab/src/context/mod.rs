//! What a reconciler can do. Each method here only erases a type, and hands on to the [`Pass`].

mod children;
mod kinds;
mod live;
mod name;
mod read;
mod write;

use std::{
    any::{TypeId, type_name},
    borrow::Cow,
    fmt,
    marker::PhantomData,
    sync::Arc,
};

use kube::core::{DynamicObject, object::HasStatus};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    live::Live,
    name::{Filter, Index, Name},
    write::Patch,
};
use crate::{
    Error, KubeObject, Result,
    controller::{Access, Declared},
    json::Editable,
    kind::Address,
    object::Key,
    pass::Pass,
};

/// One pass's way to the cluster, for a primary of the kind `K`.
///
/// Reads come from the cache and reflect every write that has returned anywhere in the process. The context records
/// what the pass looks at, and the primary runs again when any of that changes.
pub struct Context<K> {
    pub(crate) pass: Arc<Pass>,
    /// Where reads and writes go, if not to the primary's cluster.
    cluster: Option<Arc<str>>,
    marker: PhantomData<fn() -> K>,
}

impl<K> Context<K> {
    pub(crate) fn new(pass: Arc<Pass>) -> Self {
        Self { pass, cluster: None, marker: PhantomData }
    }

    pub(crate) fn kind_of<T: 'static>(&self) -> KindRef {
        KindRef { rust_type: RustType::of::<T>(), cluster: self.cluster.clone() }
    }

    pub(crate) fn given<T: KubeObject>(&self, object: &T) -> Result<Given> {
        Ok(Given::new(self.kind_of::<T>(), Editable::new(object)?))
    }

    /// Edits the primary's status. It is written when the pass ends, however it ends, and only if it changed.
    pub fn status(&self, edit: impl FnOnce(&mut K::Status))
    where
        K: HasStatus<Status: Serialize + DeserializeOwned + Default>,
    {
        self.status_as(edit);
    }

    /// [`status`](Self::status) for a built-in or untyped primary, whose status type the caller names.
    pub fn status_as<S: Serialize + DeserializeOwned + Default>(&self, edit: impl FnOnce(&mut S)) {
        _ = self.pass.needed(self.pass.edit_status(edit));
    }

    /// Sets a condition in the primary's status. Its transition time moves only when `holds` changes.
    pub fn condition(&self, name: &str, holds: bool, reason: &str, message: impl fmt::Display) {
        self.pass.set_condition(name, holds, reason, &message.to_string());
    }

    /// Writes the status now, as a checkpoint before something that cannot be undone. Fails if the primary has gone.
    pub async fn flush_status(&self) -> Result<()> {
        self.pass.flush_status().await?;
        self.pass.check_primary()
    }

    /// How many retries there have been since the last pass that did not fail.
    pub fn attempt(&self) -> u32 {
        self.pass.attempt
    }

    /// Whether this pass is part of a [plan](crate::Operator::plan). What it does through the context then stores
    /// nothing, but any other side effect is for the reconciler to leave out.
    pub fn is_dry_run(&self) -> bool {
        self.pass.shared.rehearsal.get().is_some()
    }

    /// Whether something that this pass has looked at has already changed, so that another pass will follow.
    pub fn is_outdated(&self) -> bool {
        self.pass.shared.engine().is_outdated(self.pass.id)
    }

    /// The operator's client, for what the context does not offer. No promise covers what is done through it.
    pub fn client(&self) -> &kube::Client {
        let shared = &self.pass.shared;
        self.cluster.as_ref().and_then(|name| shared.remotes.get(name)).unwrap_or(&shared.api).client()
    }
}

impl<K> fmt::Debug for Context<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.pass.plan.name).field(&self.pass.address.key).finish()
    }
}

/// A Rust type as the declarations know it.
#[derive(Clone, Copy)]
pub(crate) struct RustType {
    pub(crate) id: TypeId,
    path: &'static str,
}

impl RustType {
    pub(crate) fn of<T: 'static>() -> Self {
        Self { id: TypeId::of::<T>(), path: type_name::<T>() }
    }

    pub(crate) fn is_untyped(self) -> bool {
        self.id == TypeId::of::<DynamicObject>()
    }
}

impl fmt::Display for RustType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path.rsplit("::").next().filter(|_| !self.path.contains('<')).unwrap_or(self.path))
    }
}

/// A kind as a call names it.
pub(crate) struct KindRef {
    pub(crate) rust_type: RustType,
    pub(crate) cluster: Option<Arc<str>>,
}

/// An object that the user hands over, with its type erased.
pub(crate) struct Given {
    of: KindRef,
    pub(crate) body: Editable,
}

impl Given {
    fn new(of: KindRef, mut body: Editable) -> Self {
        body.map_at(&["metadata"]);
        Self { of, body }
    }

    pub(crate) fn metadata(&self, field: &str) -> Option<Cow<'_, str>> {
        self.body.get("metadata")?.get(field)?.as_str().filter(|text| !text.is_empty())
    }
}

impl Pass {
    pub(crate) fn locate(&self, of: &KindRef, name: &Name, access: Access) -> Result<(&Declared, Address)> {
        let kind = name.kind.as_ref().map(|kind| (&*kind.api_version, &*kind.kind));
        let declared = self.declared(of, kind, access)?;
        Ok((declared, self.address_of(declared, name.namespace.as_deref(), &name.name)?))
    }

    pub(crate) fn declaration_of(&self, given: &Given, access: Access) -> Result<&Declared> {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| given.body.get(field)?.as_str());
        self.declared(&given.of, api_version.as_deref().zip(kind.as_deref()), access)
    }

    pub(crate) fn address_of(&self, declared: &Declared, namespace: Option<&str>, name: &str) -> Result<Address> {
        let kind = &declared.kind;
        let namespace = match namespace.or(self.address.key.namespace()) {
            _ if !kind.namespaced => None,
            Some(namespace) if !namespace.is_empty() && !namespace.contains('/') => Some(namespace),
            Some(namespace) => return Err(Error::terminal(format_args!("{namespace:?} cannot be a namespace"))),
            None => {
                return Err(Error::terminal(format_args!("{kind} {name} needs a namespace, as its primary has none")));
            }
        };
        Ok(Address { kind: declared.id, key: Key::new(namespace, name) })
    }
}
