//! Talking to the API server: every request has a deadline, and only so many are in flight.

mod error;
mod request;

use std::{
    pin::{Pin, pin},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, header::RETRY_AFTER};
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, Sleep, sleep},
};

#[cfg(feature = "dev")]
pub(crate) use self::request::safe_as_yaml;
pub(crate) use self::{
    error::ApiError,
    request::{JSON, Request, UNSAFE_IN_PATH},
};
use crate::{
    elector::Fence,
    metrics::RequestMetrics,
    slack::{Congestion, Slack},
};

/// A request that is told to come back this soon does so in place, so that a busy server fails no pass and is not
/// sent status writes and Events about its own refusals.
const SHORT_WAIT: Duration = Duration::from_secs(10);
const MAX_RESENDS: usize = 5;

pub(crate) struct Api {
    client: kube::Client,
    limit: usize,
    in_flight: Semaphore,
    metrics: RequestMetrics,
    congestion: Mutex<Congestion>,
    pub(crate) slack: Slack,
}

impl Api {
    pub(crate) fn new(client: kube::Client, max_in_flight: usize, metrics: RequestMetrics) -> Self {
        let limit = max_in_flight.min(Semaphore::MAX_PERMITS);
        let (congestion, slack) = Default::default();
        Self { client, limit, in_flight: Semaphore::new(limit), metrics, congestion, slack }
    }

    pub(crate) fn reporting_to(self, slack: Slack) -> Self {
        Self { slack, ..self }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.limit - self.in_flight.available_permits()
    }

    pub(crate) fn client(&self) -> &kube::Client {
        &self.client
    }

    /// Sends a pass's request when there is room for it, and reads the whole answer.
    pub(crate) async fn fetch(&self, request: Request) -> Result<Bytes, ApiError> {
        let _permit = self.in_flight.acquire().await.map_err(ApiError::broken)?;
        let mut resends = 0;
        loop {
            let (sent, answer) = (Instant::now(), self.fetch_now(&request).await);
            if answer.is_ok() && request.method != Method::GET {
                let slack = self.congestion.lock().slack_after(sent.elapsed(), self.in_flight());
                self.slack.allow(slack, Instant::now().into_std());
            }
            let throttled = answer.as_ref().err().filter(|error| error.code() == Some(429) && resends < MAX_RESENDS);
            match throttled.and_then(ApiError::retry_after).filter(|wait| *wait <= SHORT_WAIT) {
                // Those who were refused together should not come back together.
                Some(wait) => sleep(wait.mul_f64(1.0 + fastrand::f64() / 4.0)).await,
                None => return answer,
            }
            resends += 1;
        }
    }

    /// [`fetch`](Self::fetch) for a write. Once `fence` has lapsed it is neither sent nor sent again, by us or by the
    /// client, however long it has waited for room.
    pub(crate) async fn write(&self, request: Request, fence: &Fence) -> Result<Bytes, ApiError> {
        fence.guard(pin!(self.fetch(request))).await.unwrap_or(Err(ApiError::Fenced))
    }

    /// One attempt without queueing, for requests that busy passes must not hold up.
    pub(crate) async fn fetch_now(&self, request: &Request) -> Result<Bytes, ApiError> {
        let mut deadline = pin!(sleep(request.deadline));
        let body = self.open_before(request, deadline.as_mut()).await?;
        tokio::select! {
            biased;
            bytes = body.collect_bytes() => bytes.map_err(ApiError::transport),
            () = deadline => Err(ApiError::Silent(request.deadline)),
        }
    }

    /// Opens a stream. Reading it has no deadline yet.
    pub(crate) async fn open(&self, request: &Request) -> Result<Body, ApiError> {
        self.open_before(request, pin!(sleep(request.deadline))).await
    }

    async fn open_before(&self, request: &Request, deadline: Pin<&mut Sleep>) -> Result<Body, ApiError> {
        let answer = tokio::select! {
            biased;
            answer = self.send(request) => answer,
            () = deadline => Err(ApiError::Silent(request.deadline)),
        };
        self.metrics.count(&request.method, answer.as_ref().map_or_else(ApiError::code, |(code, _)| Some(*code)));
        answer.map(|(_, body)| body)
    }

    async fn send(&self, request: &Request) -> Result<(u16, Body), ApiError> {
        let request = request.to_http().map_err(ApiError::broken)?;
        let (head, body) = self.client.send(request).await.map_err(ApiError::transport)?.into_parts();
        if head.status.is_success() {
            return Ok((head.status.as_u16(), body));
        }
        let body = body.collect_bytes().await.map_err(ApiError::transport)?;
        let status = serde_json::from_slice::<Status>(&body).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
        let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds.into()));
        Err(ApiError::refused(status.with_code(head.status.as_u16()), retry_after))
    }
}
