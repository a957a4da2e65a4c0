//! Asking for a pass from application code.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use crate::{Controller, Error, Name, Result, engine::ControllerId, object::Key, shared::Shared};

/// The operator that a controller runs in, while it does.
pub(super) type Target = Arc<Mutex<Option<(Arc<Shared>, ControllerId)>>>;

/// A handle by which any code can ask for a pass, from [`Controller::waker`].
#[derive(Clone)]
pub struct Waker {
    target: Target,
    namespaced: bool,
}

impl<K> Controller<K> {
    /// A handle for waking this controller's primaries, when there is news but no value to [push](super::Source::push).
    pub fn waker(&self) -> Waker {
        Waker { target: self.blueprint.outside.waker.clone(), namespaced: self.blueprint.primary.kind.namespaced }
    }
}

impl Waker {
    /// Sees to it that a pass for `primary` begins after this call, if there is such a primary. A standby keeps the
    /// request for its next term. Any number of requests before that pass begins cause no other.
    ///
    /// Fails only if the name lacks a namespace that its kind needs.
    pub fn wake(&self, primary: impl Into<Name>) -> Result<()> {
        let Name { name, namespace, .. } = primary.into();
        let namespace = namespace.filter(|namespace| self.namespaced && !namespace.is_empty());
        if self.namespaced && namespace.is_none() {
            return Err(Error::terminal(format_args!("cannot wake {name:?} without its namespace")));
        }
        // Every primary runs when the operator starts, so there is nothing to keep until then.
        if let Some((shared, controller)) = &*self.target.lock() {
            let key = Key::new(namespace.as_deref(), &name);
            shared.engine().wake(*controller, &key, shared.signals.address("waker", key.as_str()));
            shared.work.notify_one();
        }
        Ok(())
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waker").finish_non_exhaustive()
    }
}
