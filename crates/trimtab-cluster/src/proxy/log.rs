//! The recent past: requests, and the events that watches delivered.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use serde_json::Value;

use super::{Match, Request, observed::Observed};

const REQUEST_LIMIT: usize = 50_000;
const EVENT_LIMIT: usize = 10_000;

#[derive(Default)]
pub(super) struct Log {
    requests: Observed<Window<Request>>,
    events: Observed<Window<(Arc<Request>, Bytes)>>,
}

impl Log {
    /// Returns the entry's number.
    pub(super) fn received(&self, request: Request) -> usize {
        let mut number = 0;
        self.requests.change(|requests| number = requests.push(request, REQUEST_LIMIT));
        number
    }

    pub(super) fn answered(&self, number: usize, status: u16) {
        self.requests.try_change(|requests| requests.get_mut(number).map(|request| request.status = Some(status)));
    }

    pub(super) fn delivered(&self, watch: Arc<Request>, event: Bytes) {
        self.events.change(|events| _ = events.push((watch, event), EVENT_LIMIT));
    }

    pub(super) fn clear(&self) {
        self.requests.change(Window::clear);
        self.events.change(Window::clear);
    }

    pub(super) fn requests(&self, matcher: &Match) -> Vec<Request> {
        self.requests.read(|requests| requests.matching(matcher).cloned().collect())
    }

    pub(super) fn count(&self, matcher: &Match) -> usize {
        self.requests.read(|requests| requests.matching(matcher).count())
    }

    pub(super) async fn until_answered(&self, matcher: &Match, n: usize) {
        let answered = |requests: &Window<_>| requests.matching(matcher).filter(|it| it.status.is_some()).count();
        self.requests.until(|requests| (answered(requests) >= n).then_some(())).await;
    }

    pub(super) async fn until_delivered(&self, matcher: &Match, mut is_wanted: impl FnMut(&Value) -> bool) -> Value {
        let mut unseen = 0;
        let look = |events: &Window<(Arc<Request>, Bytes)>| {
            let new = events.since(unseen).filter(|(watch, _)| matcher.matches(watch));
            unseen = events.next_number();
            new.filter_map(|(_, event)| serde_json::from_slice(event).ok()).find(&mut is_wanted)
        };
        self.events.until(look).await
    }
}

/// The latest entries of a numbered sequence.
struct Window<T> {
    entries: VecDeque<T>,
    first_number: usize,
}

impl<T> Window<T> {
    fn push(&mut self, entry: T, limit: usize) -> usize {
        let number = self.next_number();
        if self.entries.len() == limit {
            self.entries.pop_front();
            self.first_number += 1;
        }
        self.entries.push_back(entry);
        number
    }

    fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.entries.get_mut(number.checked_sub(self.first_number)?)
    }

    fn since(&self, number: usize) -> impl Iterator<Item = &T> {
        self.entries.iter().skip(number.saturating_sub(self.first_number))
    }

    fn next_number(&self) -> usize {
        self.first_number + self.entries.len()
    }

    fn clear(&mut self) {
        self.first_number = self.next_number();
        self.entries.clear();
    }
}

impl Window<Request> {
    fn matching(&self, matcher: &Match) -> impl Iterator<Item = &Request> {
        self.entries.iter().filter(|request| matcher.matches(request))
    }
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), first_number: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_meaning_as_old_entries_go() {
        let mut window = Window::default();
        let [a, b, c] = ['a', 'b', 'c'].map(|entry| window.push(entry, 2));
        assert_eq!(window.get_mut(a), None);
        assert_eq!(window.get_mut(b), Some(&mut 'b'));
        assert_eq!(window.since(c).collect::<String>(), "c");

        window.clear();
        window.push('d', 2);
        assert_eq!(window.get_mut(c), None);
        assert_eq!(window.since(a).collect::<String>(), "d");
    }
}
