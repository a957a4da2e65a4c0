//! Signals: how something that is not a Kubernetes object comes under the wake rule.
//!
//! A signal is a tiny object of a kind that no server has, in a store that is always listed and has no watcher. Whoever
//! keeps the real state raises the signal when that changes, and a pass heeds it as it would look at any object.

use std::sync::Arc;

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::json;

use crate::{
    cache::{Cache, Store, WatchId},
    explain::Deed,
    interest::{Lens, Step},
    kind::{Address, Kind, KindId},
    object::{Key, Object},
    pass::Pass,
    shared::Shared,
};

/// Where the signals are in the cache.
#[derive(Clone, Copy)]
pub(crate) struct Signals {
    pub(crate) kind: KindId,
    watch: WatchId,
}

impl Signals {
    pub(crate) fn add_to(cache: &mut Cache) -> Self {
        // No API group has a space in its name, so this cannot be a user's kind.
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("no group", "v1", "Signal"));
        let kind = cache.add_kind(&Kind { resource, ..Kind::of::<k8s_openapi::api::core::v1::ConfigMap>() });
        let watch = cache.add_watch(kind, None);
        if let Some(store) = cache.store_mut(watch) {
            store.begin_list();
            store.end_list("0".into());
        }
        Self { kind, watch }
    }

    /// `topic` has no slash, and `key` is any text.
    pub(crate) fn address(self, topic: &str, key: &str) -> Address {
        Address { kind: self.kind, key: Key::new(Some(topic), key) }
    }
}

impl Shared {
    /// Raises a signal anew, or withdraws it, and so wakes all who heed it. Only withdrawing an absent one wakes nobody.
    ///
    /// A pass that caused the change hands the result to [`wrote`](crate::engine::Engine::wrote), and is not woken.
    pub(crate) fn signal(&self, topic: &str, key: &str, present: bool) -> Step {
        let address = self.signals.address(topic, key);
        self.feed(self.signals.watch, |store| {
            let (before, next) = (store.get(&address.key).cloned(), next_version(store, topic, key));
            store.watched(next.clone(), !present);
            Step { address, before, after: present.then_some(next) }
        })
    }
}

impl Pass {
    /// Whether a signal is raised. The primary runs again when it is raised anew or withdrawn.
    ///
    /// Heed before reading the state that it stands for, or under the same lock, and no change can fall in between.
    pub(crate) fn heed(&self, topic: &str, key: &str) -> bool {
        let (address, mut engine) = (self.shared.signals.address(topic, key), self.shared.engine());
        let seen = engine.cache().get(&address).cloned();
        engine.look(self.id, &address, Lens::Existence, seen.as_ref());
        drop(engine);
        self.note(Deed::Read { address, found: true });
        seen.is_some()
    }
}

/// Each version has a UID of its own, which every lens can see.
fn next_version(store: &Store, topic: &str, key: &str) -> Arc<Object> {
    let last = store.mark().and_then(|mark| mark.as_str().parse::<u64>().ok());
    let version = (last.unwrap_or_default() + 1).to_string();
    let body = json!({"metadata": {"namespace": topic, "name": key, "uid": version, "resourceVersion": version}});
    Arc::new(serde_json::from_str(&body.to_string()).expect("metadata made of strings is valid"))
}
