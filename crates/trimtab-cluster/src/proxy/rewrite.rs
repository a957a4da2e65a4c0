//! Edits to JSON on its way through.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use serde_json::Value;

use super::{Match, Request, rules::Rules};

type ResponseEdit = Mutex<dyn FnMut(&mut Value) + Send>;
type RequestEdit = Mutex<dyn FnMut(&mut String, &mut Option<Value>) + Send>;

/// Keeps a rewrite in force until it is dropped.
///
/// From [`Proxy::rewrite`](crate::Proxy::rewrite) or [`Proxy::rewrite_requests`](crate::Proxy::rewrite_requests).
#[must_use = "the rewriting ends as soon as this is dropped"]
pub struct Rewriting {
    _rule: Arc<dyn Send + Sync>,
}

impl fmt::Debug for Rewriting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rewriting").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(super) struct Rewrites {
    responses: Rules<ResponseEdit>,
    requests: Rules<RequestEdit>,
}

impl Rewrites {
    pub(super) fn on_responses(&self, matcher: Match, edit: impl FnMut(&mut Value) + Send + 'static) -> Rewriting {
        let rule = Arc::new(Mutex::new(edit));
        self.responses.add(matcher, &(rule.clone() as Arc<ResponseEdit>));
        Rewriting { _rule: rule }
    }

    pub(super) fn on_requests(
        &self,
        matcher: Match,
        edit: impl FnMut(&mut String, &mut Option<Value>) + Send + 'static,
    ) -> Rewriting {
        let rule = Arc::new(Mutex::new(edit));
        self.requests.add(matcher, &(rule.clone() as Arc<RequestEdit>));
        Rewriting { _rule: rule }
    }

    pub(super) fn affect_response_to(&self, request: &Request) -> bool {
        !self.responses.matching(request).is_empty()
    }

    /// Edits a response body or a watch event. Whatever no rule applies to, or is not JSON, stays byte for byte.
    pub(super) fn response(&self, request: &Request, document: Bytes) -> Bytes {
        let edits = self.responses.matching(request);
        if edits.is_empty() {
            return document;
        }
        let Ok(mut json) = serde_json::from_slice(&document) else { return document };
        for edit in edits {
            edit.lock().unwrap_or_else(PoisonError::into_inner)(&mut json);
        }
        format!("{json}\n").into()
    }

    /// The query and the body to forward.
    pub(super) fn request(&self, request: &Request, body: Bytes) -> (String, Bytes) {
        let mut query = request.query.clone();
        let edits = self.requests.matching(request);
        if edits.is_empty() {
            return (query, body);
        }
        let original = request.json();
        let mut json = original.clone();
        for edit in edits {
            edit.lock().unwrap_or_else(PoisonError::into_inner)(&mut query, &mut json);
        }
        let body = if json == original { body } else { json.map(|json| json.to_string().into()).unwrap_or_default() };
        (query, body)
    }
}
