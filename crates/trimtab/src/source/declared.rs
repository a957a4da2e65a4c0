//! The sources of a controller, and those of a whole operator.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;

use super::{driver::Driver, waker::Target};
use crate::{controller::Plan, elector::Fence, shared::Shared};

/// What reaches one controller from outside Kubernetes.
#[derive(Default)]
pub(crate) struct Outside {
    pub(super) sources: Vec<Arc<dyn Driver>>,
    pub(super) waker: Target,
}

impl Outside {
    pub(super) fn declares(&self, source: &dyn Driver) -> bool {
        self.sources.iter().any(|declared| std::ptr::addr_eq(&**declared, source))
    }
}

/// An operator's sources, each once however many controllers declare it.
pub(crate) struct Sources(BTreeMap<String, Arc<dyn Driver>>);

impl Sources {
    /// Fails with what is wrong with the declarations.
    pub(crate) fn gather<'a>(controllers: impl Iterator<Item = &'a Outside>) -> Result<Self, String> {
        let mut all = BTreeMap::new();
        for source in controllers.flat_map(|outside| &outside.sources) {
            let name = source.name();
            source.validate().map_err(|need| format!("the source {name} needs {need}"))?;
            if all.insert(name.to_owned(), source.clone()).is_some_and(|other| !Arc::ptr_eq(&other, source)) {
                return Err(format!("two sources are named {name}"));
            }
        }
        Ok(Self(all))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Lets pushes and wakers reach the operator, until the result is dropped.
    pub(crate) fn attach(&self, shared: &Arc<Shared>, plans: &[Arc<Plan>]) -> Result<Attached, String> {
        let mut attached = Attached::default();
        for (name, source) in &self.0 {
            if !source.attach(shared) {
                return Err(format!("the source {name} is in use by another operator"));
            }
            attached.sources.push(source.clone());
        }
        for (controller, plan) in plans.iter().enumerate() {
            *plan.outside.waker.lock() = Some((shared.clone(), controller));
            attached.wakers.push(plan.outside.waker.clone());
        }
        Ok(attached)
    }

    /// Polls for as long as `work` runs, and no longer than `fence` is open.
    pub(crate) async fn poll_during(&self, fence: &Fence, work: impl Future<Output = ()>) {
        let terms = join_all(self.0.values().map(|source| source.clone().term(fence.clone())));
        tokio::select! {
            () = work => {}
            _ = terms, if !self.0.is_empty() => {}
        }
    }

    pub(crate) fn problems(&self, contested: bool) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(move |(name, source)| Some(format!("source {name}: {}", source.problem(contested)?)))
    }

    pub(crate) fn sample(&self) {
        self.0.values().for_each(|source| source.sample());
    }
}

#[derive(Default)]
pub(crate) struct Attached {
    sources: Vec<Arc<dyn Driver>>,
    wakers: Vec<Target>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.sources.iter().for_each(|source| source.detach());
        self.wakers.iter().for_each(|waker| *waker.lock() = None);
    }
}
