//! What a running operator says about itself and about each primary, as text or as a page.
//!
//! Nothing here holds the body of an object, so there is no Secret value to hide. Messages are masked by their pass.

mod document;
mod history;
mod html;
mod overview;
mod primary;
mod words;

use std::{sync::Arc, time::Duration};

use parking_lot::MutexGuard;

pub(crate) use self::{
    document::Document,
    history::{Deed, History, Journal, Outcome, Summary},
    primary::Finding,
};
use crate::{controller::Plan, elector::Elector, engine::Engine, pass::Memory, shared::Shared};

/// A running operator.
pub(crate) struct Subject<'a> {
    pub(crate) name: &'a str,
    pub(crate) shared: &'a Shared,
    pub(crate) plans: &'a [Arc<Plan>],
    pub(crate) elector: Option<&'a Elector>,
    pub(crate) may_write: bool,
    pub(crate) readiness: Result<(), String>,
}

impl Subject<'_> {
    fn engine(&self) -> Result<MutexGuard<'_, Engine<Memory>>, &'static str> {
        self.shared
            .engine_within(Duration::from_secs(5))
            .ok_or("the engine is stuck: a mapper or a projection may hang")
    }
}
