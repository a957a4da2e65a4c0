//! Changing the watched namespaces of an operator that runs.

use tokio::sync::watch;

use super::OperatorError;
use crate::scope::Extent;

/// A handle on the namespaces that an operator watches, from [`Operator::namespaces`](crate::Operator::namespaces).
///
/// A change wakes only the primaries that it concerns. Those of a namespace that is dropped are left as they are, as
/// if the operator had stopped there.
#[derive(Clone, Debug)]
pub struct Namespaces(pub(super) watch::Sender<Extent>);

impl Namespaces {
    /// Watches in just these namespaces, and so in none if there are none.
    pub fn set(&self, names: impl IntoIterator<Item: Into<String>>) -> Result<(), OperatorError> {
        let extent = Extent::Named(names.into_iter().map(Into::into).collect());
        extent.check().map_err(OperatorError::Invalid)?;
        self.0.send_replace(extent);
        Ok(())
    }

    /// Watches in the whole cluster.
    pub fn set_all(&self) {
        self.0.send_replace(Extent::All);
    }
}
