//! Requests about one object, from the caches' side.

use std::sync::Arc;

use super::unwatched;
use crate::{
    Result,
    cache::{Reply, Ticket, WatchId},
    kind::{Address, Kind, KindId},
    object::Object,
    shared::Shared,
};

/// A request in flight. Dropped without an answer, as when its future is cancelled, it leaves the key in doubt.
pub(crate) struct Flight<'a> {
    shared: &'a Shared,
    address: Address,
    kind: Arc<Kind>,
    is_write: bool,
    tickets: Vec<(WatchId, Ticket)>,
    landed: bool,
}

impl Shared {
    pub(super) fn begin_get(&self, address: &Address) -> Result<Flight<'_>> {
        self.begin(address, false)
    }

    /// Call before sending a write. Its answer reaches every cache of the object, whatever else sets them apart.
    pub(crate) fn begin_write(&self, address: &Address) -> Result<Flight<'_>> {
        self.begin(address, true)
    }

    fn begin(&self, address: &Address, is_write: bool) -> Result<Flight<'_>> {
        let (kind, namespace) = (self.kind(address.kind), address.key.namespace());
        if self.engine().cache().watch_of(address.kind, namespace).is_none() {
            return Err(unwatched(&kind, namespace));
        }
        let mut flight =
            Flight { shared: self, address: address.clone(), kind, is_write, tickets: Vec::new(), landed: false };
        let begin = |(_, _, watch)| (watch, self.feed(watch, |store| store.begin_request(&address.key)));
        flight.tickets = flight.caches().into_iter().map(begin).collect();
        Ok(flight)
    }
}

impl Flight<'_> {
    pub(crate) fn land(mut self, reply: Reply) {
        self.end(reply);
    }

    /// Lands with the object that the server answered, and returns it as its kind's readers see it.
    pub(crate) fn land_with(mut self, object: Arc<Object>) -> Arc<Object> {
        match self.end(Reply::Object(object.clone())) {
            Some(Reply::Object(seen)) => seen,
            Some(Reply::Outside(_)) => object.outside(),
            _ => object,
        }
    }

    /// The watches that must hear the answer, as they are now.
    fn caches(&self) -> Vec<(KindId, Arc<Kind>, WatchId)> {
        let engine = self.shared.engine();
        let concerned = |(id, kind): &(KindId, &Arc<Kind>)| {
            *id == self.address.kind || (self.is_write && kind.shares_storage_with(&self.kind))
        };
        let watch = |(id, kind): (KindId, &Arc<Kind>)| {
            Some((id, kind.clone(), engine.cache().watch_of(id, self.address.key.namespace())?))
        };
        engine.cache().kinds().filter(concerned).filter_map(watch).collect()
    }

    /// Returns the reply as the request's own kind took it.
    fn end(&mut self, reply: Reply) -> Option<Reply> {
        self.landed = true;
        let mut own = None;
        for (id, kind, watch) in self.caches() {
            let reply = match &reply {
                Reply::Object(_) if !kind.is(&self.kind) => Reply::Unknown,
                Reply::Object(object) if !kind.selects(object) => Reply::Outside(object.version.clone()),
                Reply::Object(object) => Reply::Object(kind.transformed(object.clone())),
                other => other.clone(),
            };
            let ticket = self.tickets.extract_if(.., |(held, _)| *held == watch).next();
            self.shared.feed(watch, |store| match ticket {
                Some((_, ticket)) => store.end_request(ticket, reply.clone()),
                // The watch is younger than the request, so its list may have missed the write.
                None => store.doubt(&self.address.key),
            });
            if id == self.address.kind {
                own = Some(reply);
            }
        }
        if let Some(Reply::Object(whole)) = own.as_ref().filter(|_| self.kind.coverage.bodies.is_some()) {
            self.shared.engine().cache_mut().keep_body(&self.address, whole);
        }
        own
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.landed {
            self.end(Reply::Unknown);
        }
    }
}
