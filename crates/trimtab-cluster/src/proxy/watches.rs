//! The open watches. Every event passes through a queue here, where a test can pause or discard it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Match, Request, expiry::Expiries, fault::failure, observed::Observed};

#[derive(Clone, Default)]
pub(super) struct Watches(Observed<State>);

#[derive(Debug, Default)]
struct State {
    pipes: BTreeMap<u64, Pipe>,
    pauses: BTreeMap<u64, Match>,
    expiries: Expiries,
    last_id: u64,
}

/// What a watch's client gets next.
#[derive(Debug)]
pub(super) enum Item {
    Event(Bytes),
    End,
    /// The connection to the server broke, so the client's has to break too.
    Broken,
}

impl Item {
    fn json(&self) -> Option<Value> {
        match self {
            Self::Event(event) => serde_json::from_slice(event).ok(),
            Self::End | Self::Broken => None,
        }
    }
}

#[derive(Debug)]
struct Pipe {
    request: Arc<Request>,
    queue: VecDeque<Item>,
    flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flow {
    Open,
    /// Nothing gets through, not even the end.
    Swallowed,
    /// The queue holds an ending that the test asked for, which no pause holds up.
    Closing,
}

impl Pipe {
    fn close(&mut self, last_event: Option<Bytes>) {
        self.queue = last_event.map(Item::Event).into_iter().chain([Item::End]).collect();
        self.flow = Flow::Closing;
    }

    /// The API server reports an expired resourceVersion in the stream of a successful response.
    fn expire(&mut self) {
        let event = json!({ "type": "ERROR", "object": failure(410, "too old resource version: forced by the proxy") });
        self.close(Some(format!("{event}\n").into()));
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn matching(&mut self, matcher: &Match) -> impl Iterator<Item = &mut Pipe> {
        self.pipes.values_mut().filter(|pipe| matcher.matches(&pipe.request))
    }
}

impl Watches {
    /// Called before the request is forwarded, so that there is no moment at which a watch escapes a cut.
    pub(super) fn open(&self, request: Arc<Request>) -> OpenWatch {
        let mut id = 0;
        self.0.change(|state| {
            let mut pipe = Pipe { request, queue: VecDeque::new(), flow: Flow::Open };
            if !state.expiries.admit(&pipe.request) {
                pipe.expire();
            }
            id = state.new_id();
            state.pipes.insert(id, pipe);
        });
        OpenWatch { state: self.0.clone(), id }
    }

    pub(super) fn listed(&self, list: &Request) {
        self.0.change(|state| state.expiries.listed(list));
    }

    pub(super) fn pause(&self, matcher: Match) -> Paused {
        let mut id = 0;
        self.0.change(|state| {
            id = state.new_id();
            state.pauses.insert(id, matcher.clone());
        });
        Paused { state: self.0.clone(), matcher, id }
    }

    pub(super) fn cut(&self, matcher: &Match) {
        self.0.change(|state| state.matching(matcher).for_each(|pipe| pipe.close(None)));
    }

    pub(super) fn expire(&self, matcher: Match) {
        self.0.change(|state| {
            state.matching(&matcher).for_each(Pipe::expire);
            state.expiries.expire(matcher);
        });
    }

    /// Asks `is_swallowed` about each watch that is still flowing.
    pub(super) fn swallow(&self, is_swallowed: impl Fn(&Request) -> bool) {
        self.0.change(|state| {
            for pipe in state.pipes.values_mut().filter(|pipe| pipe.flow == Flow::Open && is_swallowed(&pipe.request)) {
                pipe.queue.clear();
                pipe.flow = Flow::Swallowed;
            }
        });
    }
}

/// Both ends of one watch's queue, which exists until this is dropped.
pub(super) struct OpenWatch {
    state: Observed<State>,
    id: u64,
}

impl OpenWatch {
    pub(super) fn push(&self, item: Item) {
        self.state.try_change(|state| {
            let pipe = state.pipes.get_mut(&self.id)?;
            (pipe.flow == Flow::Open).then(|| pipe.queue.push_back(item))
        });
    }

    pub(super) async fn pop(&self) -> Item {
        let take = |State { pipes, pauses, .. }: &mut State| {
            let pipe = pipes.get_mut(&self.id)?;
            let is_paused = pipe.flow == Flow::Open && pauses.values().any(|pause| pause.matches(&pipe.request));
            if is_paused { None } else { pipe.queue.pop_front() }
        };
        self.state.until_changed(take).await
    }
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.state.change(|state| _ = state.pipes.remove(&self.id));
    }
}

/// Keeps watch events back until it is dropped. From [`Proxy::pause_watches`](crate::Proxy::pause_watches).
#[derive(Debug)]
#[must_use = "the watches resume as soon as this is dropped"]
pub struct Paused {
    state: Observed<State>,
    matcher: Match,
    id: u64,
}

impl Paused {
    /// Waits until an event for which `is_wanted` holds is being kept back, and returns it.
    ///
    /// An event has the form `{"type": "ADDED", "object": {...}}`.
    pub async fn buffered(&self, mut is_wanted: impl FnMut(&Value) -> bool) -> Value {
        // A paused queue only grows, so each event needs parsing once.
        let mut seen = BTreeMap::new();
        let look = |state: &State| {
            let pipes = state.pipes.iter().filter(|(_, pipe)| self.matcher.matches(&pipe.request));
            let new =
                pipes.flat_map(|(id, pipe)| pipe.queue.iter().skip(seen.insert(*id, pipe.queue.len()).unwrap_or(0)));
            new.filter_map(Item::json).find(&mut is_wanted)
        };
        self.state.until(look).await
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.state.change(|state| _ = state.pauses.remove(&self.id));
    }
}
