//! Remembers forced relists for the watches that were not connected at the time.

use std::collections::HashSet;

use super::{Match, Request};

#[derive(Debug, Default)]
pub(super) struct Expiries(Vec<Expiry>);

#[derive(Debug)]
struct Expiry {
    watches: Match,
    relisted: HashSet<Collection>,
}

/// What a list and the watch that follows it have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Collection {
    path: String,
    selectors: [String; 2],
}

impl Collection {
    fn of(request: &Request) -> Self {
        let selectors = ["labelSelector", "fieldSelector"].map(|name| request.param(name).unwrap_or_default());
        Self { path: request.path.clone(), selectors }
    }
}

impl Expiries {
    pub(super) fn expire(&mut self, watches: Match) {
        self.0.retain(|expiry| expiry.watches != watches);
        self.0.push(Expiry { watches, relisted: HashSet::new() });
    }

    pub(super) fn listed(&mut self, list: &Request) {
        for expiry in &mut self.0 {
            expiry.relisted.insert(Collection::of(list));
        }
    }

    /// Whether a new watch is let through.
    pub(super) fn admit(&mut self, watch: &Request) -> bool {
        // Such a watch begins with the current state, so it is its own list.
        if matches!(watch.param("resourceVersion").as_deref(), None | Some("" | "0"))
            || watch.param("sendInitialEvents").is_some_and(|value| value == "true")
        {
            self.listed(watch);
        }
        let collection = Collection::of(watch);
        self.0.iter().all(|expiry| !expiry.watches.matches(watch) || expiry.relisted.contains(&collection))
    }
}
