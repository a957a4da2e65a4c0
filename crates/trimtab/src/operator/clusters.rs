//! The other clusters that an operator uses.

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::OperatorError;
use crate::error::with_causes;

/// A client can only be made inside a runtime, which does not exist yet when an operator is described.
type Connecting = BoxFuture<'static, Result<kube::Client, String>>;

/// The lock only lets an operator be shared between threads, which a future need not allow.
#[derive(Default)]
pub(super) struct Clusters(Mutex<BTreeMap<Arc<str>, Connecting>>);

impl Clusters {
    pub(super) fn add<E: Into<Box<dyn std::error::Error>>>(
        &mut self,
        name: String,
        connect: impl Future<Output = Result<kube::Client, E>> + Send + 'static,
    ) {
        let connect = connect.map(|client| client.map_err(|error| with_causes(&*error.into())));
        self.0.get_mut().insert(name.into(), connect.boxed());
    }

    /// Has each client go through `wrap`, with its cluster's name.
    pub(super) fn wrap(&mut self, wrap: impl Fn(Arc<str>, kube::Client) -> kube::Client + Clone + Send + 'static) {
        for (name, connecting) in std::mem::take(self.0.get_mut()) {
            let (wrap, own) = (wrap.clone(), name.clone());
            self.0.get_mut().insert(name, connecting.map(move |client| Ok(wrap(own, client?))).boxed());
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(super) async fn connect(self) -> Result<Vec<(Arc<str>, kube::Client)>, OperatorError> {
        let mut clients = Vec::new();
        for (name, connecting) in self.0.into_inner() {
            let unusable = |cause| OperatorError::Invalid(format!("cannot use the cluster {name:?}: {cause}"));
            clients.push((name.clone(), connecting.await.map_err(unusable)?));
        }
        Ok(clients)
    }
}
