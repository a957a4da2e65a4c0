//! No pass starts before it can see, and a namespace that cannot be seen holds back only its own primaries.

use super::{Controller, Engine};
use crate::{
    cache::{Cache, Sight, WatchId},
    object::Key,
};

impl Controller {
    /// Whether the watches that concern all its primaries can be read.
    pub(super) fn sees_the_cluster(&self, cache: &Cache) -> bool {
        // A primary without a namespace may use any, so it waits for all but those that have been refused.
        let may_use_any = !cache.kind(self.terms.kind).namespaced;
        let pending = |kind: &_| cache.sights(*kind).any(|(_, sight)| *sight == Sight::Awaited);
        self.sees_namespace(cache, None) && !(may_use_any && self.terms.needs.iter().any(pending))
    }

    pub(super) fn sees_namespace(&self, cache: &Cache, namespace: Option<&str>) -> bool {
        let mut watches = self.terms.needs.iter().filter_map(|kind| cache.watch_of(*kind, namespace));
        watches.all(|watch| cache.store(watch).sight().is_readable())
    }
}

impl<M> Engine<M> {
    /// Whether any controller can see enough for a pass.
    pub(crate) fn can_work(&self) -> bool {
        self.controllers.iter().any(|controller| {
            let mut namespaces = self.cache.sights(controller.terms.kind).map(|(namespace, _)| namespace);
            controller.sees_the_cluster(&self.cache) && namespaces.any(|it| controller.sees_namespace(&self.cache, it))
        })
    }

    /// Whether a list is under way and has met no lasting failure.
    pub(crate) fn awaits_a_list(&self) -> bool {
        self.cache.kinds().any(|(kind, _)| self.cache.sights(kind).any(|(_, sight)| *sight == Sight::Awaited))
    }

    /// Puts back in line those who may have been waiting for `watch`, or for any.
    pub(super) fn unpark(&mut self, watch: Option<WatchId>) {
        let namespace = watch.and_then(|watch| self.cache.namespace_of(watch));
        for controller in &mut self.controllers {
            if namespace.is_some() && !controller.sees_namespace(&self.cache, namespace) {
                continue;
            }
            let parked = controller.parked.range(Key::first_in(namespace)..).map(|(key, _)| key);
            let freed: Vec<_> =
                parked.take_while(|key| namespace.is_none() || key.namespace() == namespace).cloned().collect();
            for key in freed {
                if let Some((cause, id)) = controller.parked.remove(&key).zip(controller.primaries.get(&key)) {
                    controller.queue.push(*id, cause);
                }
            }
        }
    }
}
