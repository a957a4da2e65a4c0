//! The smallest engine, for unit tests.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Engine, Terms};
use crate::{
    cache::{Cache, WatchId},
    interest::Lens,
    kind::{Kind, KindId},
    queue::Backoff,
};

/// One controller of ConfigMaps that retries at once, and its one watch, which has not listed yet.
pub(super) fn engine(workers: usize) -> (Engine<()>, KindId, WatchId) {
    let mut cache = Cache::default();
    let kind = cache.add_kind(&Kind::of::<ConfigMap>());
    let watch = cache.add_watch(kind, None);
    let backoff = Backoff { first: Duration::ZERO, longest: Duration::ZERO };
    let terms = Terms { kind, lens: Lens::Whole, mappers: vec![], needs: vec![kind], workers, backoff };
    (Engine::new(cache, vec![terms], fastrand::Rng::with_seed(1)), kind, watch)
}
