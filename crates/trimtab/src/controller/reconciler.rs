//! What can be a reconciler.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::{Context, Done, KubeObject, Result, pass::Pass};

/// Code that says what should exist for a `K` or, with `Out` as [`Cleanup`](crate::Cleanup), cleans up after one.
///
/// Every `async fn(&K, &Context<K>) -> Result<Out>` is one, and so is an async closure whose captures can be cloned.
/// Implement it for a struct that has state:
///
/// ```
/// use k8s_openapi::api::core::v1::Namespace;
/// use trimtab::{Context, Done, Reconciler, Result};
///
/// struct Greeter { greeting: String }
///
/// impl Reconciler<Namespace> for Greeter {
///     async fn reconcile(&self, namespace: &Namespace, _: &Context<Namespace>) -> Result<Done> {
///         println!("{} {:?}", self.greeting, namespace.metadata.name);
///         Ok(Done::new())
///     }
/// }
/// # trimtab::Controller::new("greeter", Greeter { greeting: "hello".into() });
/// ```
#[diagnostic::on_unimplemented(
    note = "a reconciler is an `async fn(&K, &Context<K>) -> Result<{Out}>` whose future is `Send`"
)]
pub trait Reconciler<K, Out = Done>: Send + Sync + 'static {
    /// Runs one pass for `primary`.
    fn reconcile(&self, primary: &K, cx: &Context<K>) -> impl Future<Output = Result<Out>> + Send;
}

/// An async function for one lifetime of its arguments, which is how its future can be required to be `Send`.
///
/// It is called by value because an async closure that borrows from its captures is only `FnOnce`.
pub trait AsyncFnFor<'a, K: 'a, Out>: FnOnce(&'a K, &'a Context<K>) -> Self::Future {
    type Future: Future<Output = Result<Out>> + Send;
}

impl<'a, K: 'a, Out, F, Fut> AsyncFnFor<'a, K, Out> for F
where
    F: FnOnce(&'a K, &'a Context<K>) -> Fut,
    Fut: Future<Output = Result<Out>> + Send,
{
    type Future = Fut;
}

impl<K: KubeObject, Out, F> Reconciler<K, Out> for F
where
    F: for<'a> AsyncFnFor<'a, K, Out> + Clone + Send + Sync + 'static,
{
    async fn reconcile(&self, primary: &K, cx: &Context<K>) -> Result<Out> {
        self.clone()(primary, cx).await
    }
}

pub(crate) type Erased<Out> = Box<dyn Fn(Arc<Pass>) -> BoxFuture<'static, Result<Out>> + Send + Sync>;

pub(super) fn erase<K: KubeObject, Out>(reconciler: impl Reconciler<K, Out>) -> Erased<Out> {
    let reconciler = Arc::new(reconciler);
    Box::new(move |pass| {
        let reconciler = reconciler.clone();
        Box::pin(async move { reconciler.reconcile(&pass.decode_primary()?, &Context::new(pass)).await })
    })
}
