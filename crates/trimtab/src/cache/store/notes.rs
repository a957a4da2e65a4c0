//! What a store notes about a key on which its view and its watch may disagree.

use std::sync::Arc;

use super::Moment;
use crate::object::Version;

/// A key at which responses have put the view ahead of the watch.
pub(super) struct Lead {
    pub(super) version: Version,
    /// Set if the object is deleted. The response to a delete has no version, so `version` is then its last known.
    pub(super) gone: Option<Arc<str>>,
    /// Whether the list in progress holds the deleted object, in which case the watch will report its deletion.
    pub(super) listed: bool,
    pub(super) since: Moment,
    /// When a response gave `version`. For a deleted object that is before `since`, or never.
    pub(super) learnt: Moment,
}

impl Lead {
    /// Whether the lead is later than `version`, which comes from the list that `began` then. What was known before a
    /// list never is, though after a restore its version may say so.
    pub(super) fn outranks(&self, version: &Version, began: Moment) -> bool {
        self.learnt > began && self.version > *version
    }
}

/// A key at which the server may hold something newer than the view.
pub(super) struct Doubt {
    pub(super) since: Moment,
    /// A get has found nothing there. That answer has no version, so it holds only while the view shows nothing too:
    /// an object that a late watch brings may be older than the request that raised the doubt.
    pub(super) found_absent: bool,
}

/// The versions that the watch has shown of a key with requests in flight. Only unordered versions need this.
#[derive(Default)]
pub(super) struct Flights {
    pub(super) count: usize,
    pub(super) watched: Vec<Version>,
}
