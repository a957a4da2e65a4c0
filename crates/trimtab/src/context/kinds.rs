//! Kinds that are not simply there: optional ones, those of other clusters, and those that a pass declares.

use super::Context;
use crate::{Error, KubeObject, Result, Watch, controller::Access};

impl<K> Context<K> {
    /// Whether the cluster has the [optional](Watch::optional) kind `T`. The primary runs again when that changes.
    pub async fn is_served<T: KubeObject>(&self) -> Result<bool> {
        let declared = self.pass.needed(self.pass.declared(&self.kind_of::<T>(), None, Access::Read))?;
        self.pass.needed(self.pass.is_served(declared.id, self.pass.address.key.namespace()).await)
    }

    /// The same context, with every read and write going to another [cluster](crate::Operator::cluster).
    ///
    /// Children there carry no owner reference, so a finalizer on the primary removes them.
    pub fn cluster(&self, name: &str) -> Result<Self> {
        let unknown = || Error::terminal(format_args!("the operator has no cluster {name:?}")).reason("Undeclared");
        let (name, _) = self.pass.needed(self.pass.shared.remotes.get_key_value(name).ok_or_else(unknown))?;
        Ok(Self { cluster: Some(name.clone()), ..Self::new(self.pass.clone()) })
    }

    /// Declares a kind for this pass, for a primary that names the kinds that it uses. Returns whether the cluster has
    /// it, which only an [optional](Watch::optional) one may not.
    ///
    /// The kind is watched, and counts for readiness, until no primary's last complete pass has declared it.
    pub async fn watch<T>(&self, watch: Watch<T>) -> Result<bool> {
        let declared = self.pass.needed(self.pass.declare_kind(watch.declaration))?;
        self.pass.needed(self.pass.follow(declared).await)
    }
}
