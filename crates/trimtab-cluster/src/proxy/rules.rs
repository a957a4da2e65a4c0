use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::{Match, Request};

/// Rules in the order in which they were made. Each is in force for as long as the test holds its guard.
pub(super) struct Rules<T: ?Sized> {
    entries: Mutex<Vec<(Match, Weak<T>)>>,
}

impl<T: ?Sized> Rules<T> {
    /// The caller's `Arc` is what keeps the rule in force.
    pub(super) fn add(&self, matcher: Match, rule: &Arc<T>) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|(_, rule)| rule.strong_count() > 0);
        entries.push((matcher, Arc::downgrade(rule)));
    }

    pub(super) fn matching(&self, request: &Request) -> Vec<Arc<T>> {
        let entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.iter().filter(|(matcher, _)| matcher.matches(request)).filter_map(|(_, rule)| rule.upgrade()).collect()
    }
}

impl<T: ?Sized> Default for Rules<T> {
    fn default() -> Self {
        Self { entries: Mutex::default() }
    }
}
