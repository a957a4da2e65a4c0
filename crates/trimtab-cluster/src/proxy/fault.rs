//! Faults that apply to every matching request for as long as they stand.

use std::{sync::Arc, time::Duration};

use http::{
    Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::{Value, json};

use super::{Match, Request, observed::Observed, rules::Rules};

/// What [`Proxy::inject`](crate::Proxy::inject) does to a request.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    effect: Effect,
    limit: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Answer(Answer),
    Reset,
    Swallow,
    Delay(Duration),
}

#[derive(Clone, Debug)]
pub(super) struct Answer {
    code: u16,
    retry_after: Option<u32>,
    plain_text: Option<String>,
}

impl Fault {
    /// Answers with this code and a JSON `Status`, without forwarding. Open watches carry on.
    ///
    /// A code that HTTP cannot carry, outside 100 to 999, resets the connection instead.
    pub fn status(code: u16) -> Self {
        Self::new(Effect::Answer(Answer { code, retry_after: None, plain_text: None }))
    }

    /// Closes the connection without forwarding or answering. Open watches carry on.
    pub fn reset() -> Self {
        Self::new(Effect::Reset)
    }

    /// Accepts the request, and neither forwards nor answers it. Open watches go silent and lose their events.
    ///
    /// Like a connection into a black hole, one that was swallowed stays silent after the fault has been lifted,
    /// until its client gives up or the watch is [cut](crate::Proxy::cut_watches).
    pub fn swallow() -> Self {
        Self::new(Effect::Swallow)
    }

    /// Waits this long before forwarding.
    pub fn delay(duration: Duration) -> Self {
        Self::new(Effect::Delay(duration))
    }

    /// Adds a `Retry-After` header to a [`status`](Self::status) fault.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        if let Effect::Answer(answer) = &mut self.effect {
            answer.retry_after = Some(seconds);
        }
        self
    }

    /// Gives a [`status`](Self::status) fault a body that is not JSON, as the 404 for an unknown API is.
    pub fn plain_text(mut self, body: impl Into<String>) -> Self {
        if let Effect::Answer(answer) = &mut self.effect {
            answer.plain_text = Some(body.into());
        }
        self
    }

    /// Applies to at most `n` requests. By default there is no limit.
    pub fn times(mut self, n: usize) -> Self {
        self.limit = n;
        self
    }

    fn new(effect: Effect) -> Self {
        Self { effect, limit: usize::MAX }
    }
}

impl Answer {
    pub(super) fn response(self) -> http::Result<Response<String>> {
        let mut status = failure(self.code, "injected by the fault proxy");
        let mut response = Response::builder().status(self.code);
        if let Some(seconds) = self.retry_after {
            response = response.header(RETRY_AFTER, seconds);
            status["details"] = json!({ "retryAfterSeconds": seconds });
        }
        match self.plain_text {
            Some(text) => response.header(CONTENT_TYPE, "text/plain; charset=utf-8").body(text),
            None => response.header(CONTENT_TYPE, "application/json").body(status.to_string()),
        }
    }
}

/// A `Status` with the reason that the API server gives for `code`, since clients go by either.
pub(super) fn failure(code: u16, message: &str) -> Value {
    let phrase = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
    let reason = match code {
        410 => "Expired",
        413 => "RequestEntityTooLarge",
        422 => "Invalid",
        500 => "InternalError",
        504 => "Timeout",
        _ => phrase.unwrap_or_default(),
    };
    json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": reason.replace(' ', ""),
        "code": code,
    })
}

/// Keeps a [`Fault`] in force until it is dropped. From [`Proxy::inject`](crate::Proxy::inject).
#[derive(Debug)]
#[must_use = "the fault is lifted as soon as this is dropped"]
pub struct Injected {
    rule: Arc<StandingFault>,
}

impl Injected {
    /// How many requests the fault has been applied to.
    pub fn hits(&self) -> usize {
        self.rule.hits.read(|hits| *hits)
    }

    /// Waits until the fault has been applied at least once.
    pub async fn hit(&self) {
        self.hit_times(1).await;
    }

    /// Waits until the fault has been applied at least `n` times.
    pub async fn hit_times(&self, n: usize) {
        self.rule.hits.until(|hits| (*hits >= n).then_some(())).await;
    }
}

#[derive(Debug)]
struct StandingFault {
    fault: Fault,
    hits: Observed<usize>,
}

impl StandingFault {
    /// Counts a hit, unless the fault is used up.
    fn claim(&self) -> Option<Effect> {
        self.hits.try_change(|hits| {
            (*hits < self.fault.limit).then(|| {
                *hits += 1;
                self.fault.effect.clone()
            })
        })
    }
}

#[derive(Default)]
pub(super) struct Faults {
    rules: Rules<StandingFault>,
}

impl Faults {
    pub(super) fn add(&self, matcher: Match, fault: Fault) -> Injected {
        let rule = Arc::new(StandingFault { fault, hits: Observed::default() });
        self.rules.add(matcher, &rule);
        Injected { rule }
    }

    /// The effect of the oldest fault that applies to a new request.
    pub(super) fn claim(&self, request: &Request) -> Option<Effect> {
        self.rules.matching(request).iter().find_map(|rule| rule.claim())
    }

    /// Whether a fault swallows a watch that is already open.
    pub(super) fn claim_swallow(&self, watch: &Request) -> bool {
        let rules = self.rules.matching(watch);
        rules.iter().any(|rule| matches!(rule.fault.effect, Effect::Swallow) && rule.claim().is_some())
    }
}
