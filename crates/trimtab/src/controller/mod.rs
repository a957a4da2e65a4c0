//! Declaring a controller: its reconciler, and the kinds that it uses.

mod check;
mod controls;
mod plan;
mod reconciler;
mod watch;
mod watch_scope;

use std::{fmt, marker::PhantomData, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use self::reconciler::erase;
pub(crate) use self::{
    controls::{Controls, Need},
    plan::{Declared, Plan, Wanted},
    reconciler::Erased,
    watch::{Access, Declaration},
};
pub use self::{reconciler::Reconciler, watch::Watch};
use crate::{
    Cleanup, Done, KubeObject, Result,
    interest::Lens,
    pass::Pass,
    queue::{Backoff, Rate},
    source::Outside,
};

/// A reconciler for the primaries of kind `K`, and the other kinds that it may use.
///
/// The declarations are all that the operator watches, and all that its readiness depends on.
#[must_use]
pub struct Controller<K> {
    pub(crate) blueprint: Blueprint,
    marker: PhantomData<fn() -> K>,
}

/// A controller with its types erased.
pub(crate) struct Blueprint {
    pub(crate) name: String,
    pub(crate) primary: Declaration,
    pub(crate) others: Vec<Declaration>,
    pub(crate) outside: Outside,
    pub(crate) crd: Option<CustomResourceDefinition>,
    pub(crate) reconcile: Erased<Done>,
    pub(crate) finalizer: Option<Finalizer>,
    pub(crate) controls: Controls,
    pub(crate) keeps_ready: Option<bool>,
    pub(crate) lens: Lens,
    pub(crate) workers: usize,
    pub(crate) timeout: Duration,
    pub(crate) backoff: Backoff,
    pub(crate) rate: Option<Rate>,
}

impl Blueprint {
    /// The backoff, which the maximum interval cuts short.
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff {
            longest: self.backoff.longest.min(self.controls.max_interval.unwrap_or(Duration::MAX)),
            ..self.backoff
        }
    }
}

pub(crate) struct Finalizer {
    pub(crate) name: String,
    pub(crate) cleanup: Erased<Cleanup>,
    /// Fails if the pass's primary is one that `cleanup` could not be given.
    pub(crate) check_decodable: fn(&Pass) -> Result<()>,
    /// Without one, every primary needs it.
    pub(crate) needed_by: Option<Need>,
}

/// A kind that [`Controller::new`] can work out for itself. `M` is inferred, and only tells the two cases apart.
#[diagnostic::on_unimplemented(
    note = "for a kind that is neither derived nor from `k8s-openapi`, use `Controller::on`"
)]
pub trait PrimaryKind<M>: KubeObject<DynamicType = ()> {
    /// The kind's definition, if it is a custom one.
    fn definition() -> Option<CustomResourceDefinition>;
}

pub enum Custom {}
pub enum BuiltIn {}

impl<K: KubeObject<DynamicType = ()> + CustomResourceExt> PrimaryKind<Custom> for K {
    fn definition() -> Option<CustomResourceDefinition> {
        Some(K::crd())
    }
}

impl<K: KubeObject<DynamicType = ()> + k8s_openapi::Resource> PrimaryKind<BuiltIn> for K {
    fn definition() -> Option<CustomResourceDefinition> {
        None
    }
}

impl<K: KubeObject> Controller<K> {
    /// A controller that runs `reconciler` for every `K`.
    ///
    /// The name is stored in the cluster, as the field manager and in the claim on each child, so it must stay the
    /// same from release to release. It is a DNS label: lower-case letters, digits and dashes.
    pub fn new<M>(name: impl Into<String>, reconciler: impl Reconciler<K>) -> Self
    where
        K: PrimaryKind<M>,
    {
        let mut controller = Self::on(Watch::new(), name, reconciler);
        controller.blueprint.crd = K::definition();
        controller
    }

    /// A controller for primaries that need a [`Watch`] to describe them, such as untyped ones.
    pub fn on(primaries: Watch<K>, name: impl Into<String>, reconciler: impl Reconciler<K>) -> Self {
        // A filter given here is meant for the primaries too.
        let filters = primaries.declaration.filters.clone();
        let lens = filters.into_iter().fold(Lens::Whole, Lens::filtered);
        let blueprint = Blueprint {
            name: name.into(),
            primary: primaries.allow(Access::Write).declaration,
            others: Vec::new(),
            outside: Outside::default(),
            crd: None,
            reconcile: erase(reconciler),
            finalizer: None,
            controls: Controls::default(),
            keeps_ready: None,
            lens,
            workers: 16,
            timeout: Duration::from_secs(120),
            backoff: Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(300) },
            rate: None,
        };
        Self { blueprint, marker: PhantomData }
    }

    /// Allows children of the kind `T`.
    pub fn owns<T: KubeObject<DynamicType = ()>>(self) -> Self {
        self.watch(Watch::<T>::new().owned())
    }

    /// Allows reading the kind `T`.
    pub fn reads<T: KubeObject<DynamicType = ()>>(self) -> Self {
        self.watch(Watch::<T>::new())
    }

    /// Declares a kind with options. Several declarations of one kind add up, but must agree on what is seen of it.
    pub fn watch<T>(mut self, watch: Watch<T>) -> Self {
        self.blueprint.others.push(watch.declaration);
        self
    }

    /// Holds each primary with the finalizer `name`, such as `example.com/unpublish`, from before its first pass until
    /// `cleanup` answers [`Cleanup::Done`].
    pub fn finalizer(mut self, name: impl Into<String>, cleanup: impl Reconciler<K, Cleanup>) -> Self {
        let check_decodable = |pass: &Pass| pass.decode_primary::<K>().map(drop);
        self.blueprint.finalizer =
            Some(Finalizer { name: name.into(), cleanup: erase(cleanup), check_decodable, needed_by: None });
        self
    }

    /// The primary's definition, for the `crds` subcommand and to learn which status fields it has. A derived kind
    /// brings its own; give one for an untyped kind, or for one with several versions.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.blueprint.crd = Some(crd);
        self
    }

    /// Whether this controller keeps the primary's `Ready` condition and `observedGeneration`. By default the first
    /// controller of a custom kind does, as far as its schema has them.
    pub fn keeps_ready(mut self, keeps: bool) -> Self {
        self.blueprint.keeps_ready = Some(keeps);
        self
    }

    /// Ignores changes to a primary that leave its generation alone: labels, annotations and status. Its deletion
    /// always counts. By default any change does that the controller did not make.
    pub fn generation_only(mut self) -> Self {
        self.blueprint.lens = Lens::Generation;
        self
    }

    /// How many primaries may run at once. The default is 16.
    pub fn workers(mut self, workers: usize) -> Self {
        self.blueprint.workers = workers;
        self
    }

    /// How long a pass may take before it is cancelled and retried. The default is 2 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.blueprint.timeout = timeout;
        self
    }

    /// The delay before a retry, which doubles from `first` up to `longest`. The default is 250 ms to 5 minutes.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.blueprint.backoff = Backoff { first, longest };
        self
    }

    /// Lets each primary have `burst` passes at once, and after that one in each `interval`, whatever wakes it. Changes
    /// in between are put off and never lost. By default there is no limit.
    pub fn rate_limit(mut self, burst: u32, interval: Duration) -> Self {
        self.blueprint.rate = Some(Rate { burst, interval });
        self
    }
}

impl<K> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Controller").field(&self.blueprint.name).finish()
    }
}
