//! Stops one request, or its response, until the test lets it go.

use std::sync::{Mutex, PoisonError};

use super::{Match, Request, observed::Observed};

/// A hold on the next matching request. Dropping it is the same as [`release`](Self::release).
///
/// From [`Proxy::hold_request`](crate::Proxy::hold_request) or [`Proxy::hold_response`](crate::Proxy::hold_response).
#[derive(Debug)]
#[must_use = "the hold is released as soon as this is dropped"]
pub struct Held {
    gate: Gate,
}

impl Held {
    /// Waits until a request is held, and returns it. For a held response, its `status` is the server's.
    pub async fn arrived(&self) -> Request {
        self.gate.0.until(|state| state.request.clone()).await
    }

    /// Lets the request or response go on. If none has come yet, none will be held.
    ///
    /// A request is forwarded even if its client has hung up, which makes a write that lands late.
    pub fn release(self) {}

    /// Closes the client's connection without an answer. If no request has come yet, this awaits the next one.
    ///
    /// A held request is never forwarded; the request behind a held response has been executed.
    pub fn reset(self) {
        self.gate.decide(Verdict::Reset);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.gate.decide(Verdict::Release);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Release,
    Reset,
}

/// Where a test and one request meet.
#[derive(Clone, Debug, Default)]
pub(super) struct Gate(Observed<GateState>);

#[derive(Debug, Default)]
struct GateState {
    request: Option<Request>,
    verdict: Option<Verdict>,
}

impl Gate {
    /// Shows `request` to the test, and waits for its verdict.
    pub(super) async fn stop(self, request: Request) -> Verdict {
        self.0.change(|state| state.request = Some(request));
        self.0.until(|state| state.verdict).await
    }

    /// The first verdict stands.
    fn decide(&self, verdict: Verdict) {
        self.0.change(|state| state.verdict = state.verdict.or(Some(verdict)));
    }

    fn is_released(&self) -> bool {
        self.0.read(|state| state.verdict == Some(Verdict::Release))
    }
}

/// The holds that no request has met yet, oldest first.
#[derive(Default)]
pub(super) struct Holds {
    armed: Mutex<Vec<(Match, Gate)>>,
}

impl Holds {
    pub(super) fn arm(&self, matcher: Match) -> Held {
        let gate = Gate::default();
        self.armed.lock().unwrap_or_else(PoisonError::into_inner).push((matcher, gate.clone()));
        Held { gate }
    }

    pub(super) fn claim(&self, request: &Request) -> Option<Gate> {
        let mut armed = self.armed.lock().unwrap_or_else(PoisonError::into_inner);
        armed.retain(|(_, gate)| !gate.is_released());
        let index = armed.iter().position(|(matcher, _)| matcher.matches(request))?;
        Some(armed.remove(index).1)
    }
}
