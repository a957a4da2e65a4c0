//! Kinds that the server may lack.

use super::Watcher;
use crate::{
    Error, Result,
    cache::{Sight, Store},
    kind::{Address, KindId},
    pass::Pass,
    shared::Shared,
};

/// Raised anew, for each watch, when its kind comes or goes.
const TOPIC: &str = "served";

fn signal_key(kind: KindId, namespace: Option<&str>) -> String {
    format!("{}/{}", kind.0, namespace.unwrap_or_default())
}

impl Watcher {
    pub(super) fn handle_unserved(&self, shared: &Shared) {
        shared.feed(self.id, Store::become_unserved);
        self.note_served(shared, false);
    }

    /// The first answer is no change, as nobody is given one before it.
    pub(super) fn note_served(&self, shared: &Shared, served: bool) {
        if self.served.lock().replace(served) == Some(!served) {
            tracing::info!(watch = %self, "{}", if served { "now served" } else { "no longer served" });
            self.wake_those_who_asked(shared, true);
        }
    }

    pub(super) fn wake_those_who_asked(&self, shared: &Shared, stays: bool) {
        let key = signal_key(self.kind_id, self.namespace.as_deref());
        shared.signal(TOPIC, &key, true);
        if !stays {
            shared.signal(TOPIC, &key, false);
        }
    }
}

impl Pass {
    /// Whether the server has `kind`, as its watch in `namespace` or else its first one says. The primary runs again
    /// when that changes.
    pub(crate) async fn is_served(&self, kind: KindId, namespace: Option<&str>) -> Result<bool> {
        let (watch, namespace) = {
            let engine = self.shared.engine();
            let cache = engine.cache();
            let watch = cache.watch_of(kind, namespace).or_else(|| cache.watches(kind, None).first().copied());
            let Some(watch) = watch.filter(|_| cache.kind(kind).coverage.optional) else { return Ok(true) };
            (watch, cache.namespace_of(watch).map(str::to_owned))
        };
        self.heed(TOPIC, &signal_key(kind, namespace.as_deref()));
        loop {
            self.shared.trust(kind, namespace.as_deref()).await?;
            match self.shared.engine().cache().store(watch).sight() {
                Sight::Listed => return Ok(true),
                Sight::Unserved => return Ok(false),
                _ if self.shared.watches.get(watch).is_some() => {}
                _ => return Err(Error::retry("the watched namespaces have changed").reason("NotSynced")),
            }
        }
    }

    /// Ends the pass as waiting if there is nowhere to write `address` to.
    pub(crate) async fn require_served(&self, address: &Address) -> Result<()> {
        if self.is_served(address.kind, address.key.namespace()).await? {
            return Ok(());
        }
        let kind = self.shared.kind(address.kind);
        let message = format!("the API server does not serve {kind} ({})", kind.resource.api_version);
        Err(Error::wait(message).reason("NotServed"))
    }
}
