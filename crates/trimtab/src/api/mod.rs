//! Talking to the API server: every request has a deadline, and only so many are in flight.

mod error;
mod request;

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use kube::{client::Body, core::Status};
use tokio::{sync::Semaphore, time::timeout};

pub(crate) use self::{error::ApiError, request::Request};

const MAX_IN_FLIGHT: usize = 64;

pub(crate) struct Api {
    client: kube::Client,
    in_flight: Semaphore,
}

impl Api {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self { client, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    pub(crate) fn client(&self) -> &kube::Client {
        &self.client
    }

    /// Sends a pass's request when there is room for it, and reads the whole answer.
    pub(crate) async fn fetch(&self, request: Request) -> Result<Bytes, ApiError> {
        let _permit = self.in_flight.acquire().await.map_err(ApiError::broken)?;
        self.fetch_now(request).await
    }

    /// The same without queueing, for requests that busy passes must not hold up.
    pub(crate) async fn fetch_now(&self, request: Request) -> Result<Bytes, ApiError> {
        let exchange = async { self.send(&request).await?.collect_bytes().await.map_err(ApiError::broken) };
        timeout(request.deadline, exchange).await.map_err(|_| ApiError::Silent(request.deadline))?
    }

    /// Opens a stream. Reading it has no deadline yet.
    pub(crate) async fn open(&self, request: Request) -> Result<Body, ApiError> {
        timeout(request.deadline, self.send(&request)).await.map_err(|_| ApiError::Silent(request.deadline))?
    }

    async fn send(&self, request: &Request) -> Result<Body, ApiError> {
        let request = request.to_http().map_err(ApiError::broken)?;
        let (head, body) = self.client.send(request).await.map_err(ApiError::broken)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = body.collect_bytes().await.map_err(ApiError::broken)?;
        let status = serde_json::from_slice::<Status>(&body).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
        let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds.into()));
        Err(ApiError::refused(status.with_code(head.status.as_u16()), retry_after))
    }
}
