//! From an HTTP request to a webhook and back. Anyone who can reach the port can send one, so each is bounded.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use prometheus_client::registry::Registry;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::{
    Webhooks,
    admission::{self, Hook, Warnings},
    conversion::{self, Converter},
    metrics::WebhookMetrics,
    registration::TIMEOUT_SECONDS,
    room::{MIB, Room},
};
use crate::{Error, error::contain};

/// Room for an object and its predecessor at the 3 MiB that the API server takes.
const ADMISSION_LIMIT: u32 = 7 * MIB;
/// A whole list is converted in one request.
const CONVERSION_LIMIT: u32 = 64 * MIB;
/// For a body to arrive, and then for a function to answer. It is short enough for the API server to hear why.
const PATIENCE: Duration = Duration::from_secs(TIMEOUT_SECONDS - 1);

type Refusal = (StatusCode, String);

pub(super) struct Routes {
    hooks: Vec<(String, Hook)>,
    converters: Arc<[Converter]>,
    client: kube::Client,
    room: Room,
    metrics: WebhookMetrics,
}

impl Routes {
    pub(super) fn new(webhooks: Webhooks, client: kube::Client, registry: &mut Registry) -> Self {
        let converts = (!webhooks.converters.is_empty()).then(|| conversion::PATH.to_owned());
        Self {
            metrics: WebhookMetrics::new(registry, webhooks.hooks.iter().map(Hook::path).chain(converts)),
            hooks: webhooks.hooks.into_iter().map(|hook| (hook.path(), hook)).collect(),
            converters: webhooks.converters.into(),
            client,
            room: Room::new(),
        }
    }

    /// Waits until no request is being answered.
    pub(super) async fn idle(&self) {
        self.room.until_empty().await;
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> http::Result<Response<String>> {
        let path = request.uri().path().to_owned();
        let hook = self.hooks.iter().find(|(known, _)| *known == path).map(|(_, hook)| hook);
        if hook.is_none() && (path != conversion::PATH || self.converters.is_empty()) {
            return respond(Err((StatusCode::NOT_FOUND, "no webhook has this path".into())));
        }
        let _stopwatch = self.metrics.time(&path);
        let answer = match hook {
            Some(hook) => self.admit(hook, request).await,
            None => self.convert(request).await,
        };
        self.metrics.requests(&path, answer.as_ref().map_or_else(|(code, _)| *code, |_| StatusCode::OK)).inc();
        respond(answer)
    }

    async fn admit(&self, hook: &Hook, request: Request<Incoming>) -> Result<String, Refusal> {
        let (body, _room) = self.read(request, ADMISSION_LIMIT).await?;
        let request: admission::Request = parse(&body, "an AdmissionReview")?;
        let (uid, warnings) = (request.uid.clone(), Warnings::default());
        let judged = AssertUnwindSafe(hook.judge(request, self.client.clone(), warnings.clone())).catch_unwind();
        let verdict = match timeout(PATIENCE, judged).await {
            Ok(verdict) => verdict.unwrap_or_else(|_| Err(self.panicked())),
            Err(_) => Err(Error::retry(format_args!("the webhook did not answer within {PATIENCE:?}"))),
        };
        Ok(admission::answer(&uid, verdict, &warnings.lock()).to_string())
    }

    async fn convert(&self, request: Request<Incoming>) -> Result<String, Refusal> {
        let (body, room) = self.read(request, CONVERSION_LIMIT).await?;
        let (converters, panics) = (self.converters.clone(), self.metrics.panics.clone());
        // A long list takes long enough to hold up the watches.
        let work = tokio::task::spawn_blocking(move || {
            // This goes on even if the caller hangs up.
            let _room = room;
            let request: conversion::Request = parse(&body, "a ConversionReview")?;
            drop(body);
            let uid = request.uid.clone();
            let converted = contain(|| request.convert(&converters)).unwrap_or_else(|| {
                panics.inc();
                Err(Error::retry(PANICKED))
            });
            serde_json::to_string(&conversion::answer(uid, converted)).map_err(internal)
        });
        work.await.map_err(internal)?
    }

    fn panicked(&self) -> Error {
        self.metrics.panics.inc();
        Error::retry(PANICKED)
    }

    async fn read(&self, request: Request<Incoming>, limit: u32) -> Result<(Bytes, OwnedSemaphorePermit), Refusal> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a webhook takes only POST".into()));
        }
        if !request.headers().get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/json")) {
            return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "the Content-Type must be application/json".into()));
        }
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} MiB", limit / MIB));
        let length = request.body().size_hint().exact().map_or(Ok(limit), u32::try_from);
        let length = length.ok().filter(|length| *length <= limit).ok_or_else(too_large)?;
        let reading = async {
            let room = self.room.reserve(length).await.map_err(internal)?;
            match Limited::new(request.into_body(), limit as usize).collect().await {
                Ok(body) => Ok((body.to_bytes(), room)),
                Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
                Err(error) => Err((StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))),
            }
        };
        let late = |_| (StatusCode::REQUEST_TIMEOUT, format!("the body could not be read within {PATIENCE:?}"));
        timeout(PATIENCE, reading).await.map_err(late)?
    }
}

/// The message of the panic is not for whoever sent the request.
const PANICKED: &str = "the webhook panicked; the operator's log has more";

fn parse<T: DeserializeOwned>(body: &[u8], what: &str) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Review<T> {
        request: T,
    }
    let review = serde_json::from_slice(body).map(|review: Review<T>| review.request);
    review.map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is not {what}: {error}")))
}

fn internal(error: impl std::error::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

fn respond(answer: Result<String, Refusal>) -> http::Result<Response<String>> {
    match answer {
        Ok(review) => Response::builder().header(CONTENT_TYPE, "application/json").body(review),
        Err((code, why)) => Response::builder().status(code).header(CONTENT_TYPE, "text/plain").body(why + "\n"),
    }
}
