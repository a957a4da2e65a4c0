//! What the engine does for those who bring news from outside the cluster.

use super::{ControllerId, Engine};
use crate::{kind::Address, object::Key, queue::Cause};

impl<M> Engine<M> {
    /// Sees to it that a pass for the primary at `key` begins after this call, as if `cause` had changed.
    pub(crate) fn wake(&mut self, controller: ControllerId, key: &Key, cause: Address) {
        let Some(&id) = self.controllers[controller].primaries.get(key) else { return };
        match &mut self.primaries[id].run {
            Some(run) => run.reading.outdate(cause),
            None => self.controllers[controller].queue.push(id, Cause::Change(cause)),
        }
    }

    /// Whether a pass that has ended left its primary depending on `address`.
    pub(crate) fn is_of_interest(&self, address: &Address) -> bool {
        self.audience.of_object(address).next().is_some()
    }
}
