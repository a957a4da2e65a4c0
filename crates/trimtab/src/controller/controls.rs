//! A controller's say in when its passes run, and in what follows a failure or a deletion.

use std::{sync::Arc, time::Duration};

use super::{Controller, Erased, Reconciler, Watch, reconciler::erase};
use crate::{
    Cleanup, Context, Error, KubeObject, Retry,
    error::contain,
    interest::{Differs, Lens},
    object::View,
    pass::Pass,
};

/// Whether a primary needs the finalizer.
pub(crate) type Need = Arc<dyn Fn(&View<'_>) -> bool + Send + Sync>;
type ErrorHook = Box<dyn Fn(Arc<Pass>, &Error) -> Retry + Send + Sync>;

#[derive(Default)]
pub(crate) struct Controls {
    pub(crate) on_deleted: Option<Erased<Cleanup>>,
    pub(crate) on_error: Option<ErrorHook>,
    pub(crate) max_interval: Option<Duration>,
}

impl<K: KubeObject> Controller<K> {
    /// Runs a pass for a change to the primary only if `counts(old, new)`. It takes the place of
    /// [`generation_only`](Self::generation_only).
    ///
    /// A new primary, a deletion, a pause, a missing finalizer and joining the selector always count. Several changes
    /// may be shown as one, so compare the same part of both sides. `counts` must be quick and depend on nothing else.
    pub fn wake_if(mut self, counts: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.blueprint.lens = Lens::Projection(erase_filter(counts));
        self
    }

    /// [`finalizer`](Self::finalizer) for only those primaries whose spec or metadata `needs` it.
    ///
    /// Once stored it stays until the primary is deleted, since what earlier passes made must still be cleaned up.
    pub fn finalizer_if(
        mut self,
        name: impl Into<String>,
        needs: impl Fn(&K) -> bool + Send + Sync + 'static,
        cleanup: impl Reconciler<K, Cleanup>,
    ) -> Self {
        self = self.finalizer(name, cleanup);
        // A primary that cannot be decoded is not reconciled either. A panic must not let one go uncleaned.
        let needs = move |primary: &View<'_>| primary.typed().is_some_and(|it| contain(|| needs(&it)).unwrap_or(true));
        if let Some(finalizer) = &mut self.blueprint.finalizer {
            finalizer.needed_by = Some(Arc::new(needs));
        }
        self
    }

    /// Runs `cleanup` with the last known state of each primary that has been deleted, until it answers
    /// [`Cleanup::Done`] or fails for good. A successor of the same name waits until then.
    ///
    /// This holds no deletion up, and so misses those that happen while the operator is down, and may repeat one after
    /// a change of leader. For what must not leak, use a [`finalizer`](Self::finalizer).
    pub fn on_deleted(mut self, cleanup: impl Reconciler<K, Cleanup>) -> Self {
        self.blueprint.controls.on_deleted = Some(erase(cleanup));
        self
    }

    /// Calls `hook` when a pass or a cleanup fails, panics or times out. It may edit the status, and says whether and
    /// when to try again. A wait is no failure.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use k8s_openapi::api::core::v1::Service;
    /// # use trimtab::{Context, Controller, Done, Retry};
    /// # let controller = Controller::new("dns", async |_: &Service, _: &Context<Service>| Ok(Done::new()));
    /// controller.on_error(|_, error, cx| {
    ///     cx.condition("Registered", false, error.ready_reason(), error);
    ///     if cx.attempt() < 5 { Retry::After(Duration::from_secs(10)) } else { Retry::Never }
    /// });
    /// ```
    pub fn on_error(mut self, hook: impl Fn(&K, &Error, &Context<K>) -> Retry + Send + Sync + 'static) -> Self {
        self.blueprint.controls.on_error = Some(Box::new(move |pass, error| {
            pass.decode_primary().map_or(Retry::AsUsual, |primary| hook(&primary, error, &Context::new(pass)))
        }));
        self
    }

    /// Runs each primary at least once in every `interval`, however its last pass ended, for what the operator cannot
    /// watch. Only a delay that a failure itself asks for can be longer. By default there is no such pass.
    pub fn max_interval(mut self, interval: Duration) -> Self {
        self.blueprint.controls.max_interval = Some(interval);
        self
    }
}

impl<T: KubeObject> Watch<T> {
    /// Lets a change to an object that was read whole, listed, mapped or applied wake a primary only if
    /// `counts(old, new)`. Drift that does not count is repaired by the next pass.
    ///
    /// These always count: an object's coming, going or change of owner, its joining or leaving a list, and what a pass
    /// has [selected](crate::Live::select) or [waits for](crate::Live::ready). For one object, `select` says it better.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Node;
    /// let nodes = trimtab::Watch::<Node>::new().wake_if(|old, new| old.spec != new.spec);
    /// ```
    #[must_use]
    pub fn wake_if(mut self, counts: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.declaration.filters.push(erase_filter(counts));
        self
    }
}

/// A change that cannot be judged counts.
fn erase_filter<T: KubeObject>(counts: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Differs {
    Arc::new(move |old, new| contain(|| Some(counts(&*old.typed()?, &*new.typed()?))).flatten().unwrap_or(true))
}
