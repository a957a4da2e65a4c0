//! The course of one request through the proxy.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::{TryStreamExt, stream};
use http::{Response, header::CONTENT_TYPE, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{
    Request, Verb,
    fault::{Effect, Faults},
    hold::{Gate, Holds, Verdict},
    log::Log,
    rewrite::Rewrites,
    upstream::Upstream,
    watches::{Item, OpenWatch, Watches},
};

pub(super) type Body = UnsyncBoxBody<Bytes, BoxError>;

/// `None` leaves the client waiting for ever, and an error closes its connection.
pub(super) type Outcome = Result<Option<Response<Body>>, BoxError>;

/// The stations that a request passes, in order.
pub(super) struct Relay {
    pub(super) log: Log,
    pub(super) request_holds: Holds,
    pub(super) faults: Faults,
    pub(super) rewrites: Rewrites,
    upstream: Upstream,
    pub(super) watches: Watches,
    pub(super) response_holds: Holds,
}

impl Relay {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self {
            log: Log::default(),
            request_holds: Holds::default(),
            faults: Faults::default(),
            rewrites: Rewrites::default(),
            upstream,
            watches: Watches::default(),
            response_holds: Holds::default(),
        }
    }

    pub(super) async fn handle(self: Arc<Self>, head: Parts, body: Bytes) -> Outcome {
        let request = Arc::new(Request::parse(&head, &body));
        let entry = self.log.received(Request::clone(&request));
        if let Some(gate) = self.request_holds.claim(&request) {
            pass(gate, Request::clone(&request)).await?;
        }

        let response = match self.faults.claim(&request) {
            Some(Effect::Swallow) => return Ok(None),
            Some(Effect::Reset) => return Err("reset by a fault".into()),
            Some(Effect::Answer(answer)) => answer.response()?.map(whole),
            Some(Effect::Delay(duration)) => {
                tokio::time::sleep(duration).await;
                self.forward(&request, head, body).await?
            }
            None => self.forward(&request, head, body).await?,
        };
        self.log.answered(entry, response.status().as_u16());
        Ok(Some(response))
    }

    /// Lets the standing faults at the watches that have got past them.
    pub(super) fn swallow_open_watches(&self) {
        self.watches.swallow(|watch| self.faults.claim_swallow(watch));
    }

    async fn forward(
        self: &Arc<Self>,
        request: &Arc<Request>,
        head: Parts,
        body: Bytes,
    ) -> Result<Response<Body>, BoxError> {
        let gate = self.response_holds.claim(request);
        let watch = (request.verb == Verb::Watch).then(|| self.watches.open(request.clone()));
        if watch.is_some() {
            self.swallow_open_watches();
        }

        let (query, body) = self.rewrites.request(request, body);
        let (head, body) = self.upstream.send(head, &query, body).await?.into_parts();
        if request.verb == Verb::List && head.status.is_success() {
            self.watches.listed(request);
        }

        let body = match watch {
            Some(watch) if head.status.is_success() => {
                let content_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
                self.relay_events(request, watch, body, content_type.starts_with(b"application/json"))
            }
            // A held response is read at once, or the server would time out while writing it.
            _ if gate.is_some() || self.rewrites.affect_response_to(request) => {
                whole(self.rewrites.response(request, body.collect_bytes().await?))
            }
            _ => body.map_err(BoxError::from).boxed_unsync(),
        };
        if let Some(gate) = gate {
            pass(gate, Request { status: Some(head.status.as_u16()), ..Request::clone(request) }).await?;
        }
        Ok(Response::from_parts(head, body))
    }

    /// A task fills the watch's queue, also while it is paused, and the returned body drains it.
    fn relay_events(
        self: &Arc<Self>,
        request: &Arc<Request>,
        watch: OpenWatch,
        source: kube::client::Body,
        is_json: bool,
    ) -> Body {
        let queue = Arc::new(EventQueue { relay: self.clone(), request: request.clone(), watch });
        let filler = AbortOnDropHandle::new(tokio::spawn(queue.clone().fill(source, is_json)));
        let events = stream::try_unfold((queue, filler), async |(queue, filler)| {
            Ok::<_, BoxError>(queue.deliver().await?.map(|event| (event, (queue, filler))))
        });
        StreamBody::new(events.map_ok(Frame::data)).boxed_unsync()
    }
}

struct EventQueue {
    relay: Arc<Relay>,
    request: Arc<Request>,
    watch: OpenWatch,
}

impl EventQueue {
    async fn fill(self: Arc<Self>, source: kube::client::Body, is_json: bool) {
        let mut chunks = source.into_data_stream();
        let mut line = BytesMut::new();
        let ending = loop {
            match chunks.try_next().await {
                // JSON events are lines. Other encodings pass in the chunks that they came in.
                Ok(Some(chunk)) if is_json => {
                    for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                        line.extend_from_slice(piece);
                        if line.ends_with(b"\n") {
                            let event = self.relay.rewrites.response(&self.request, line.split().freeze());
                            self.watch.push(Item::Event(event));
                        }
                    }
                }
                Ok(Some(chunk)) => self.watch.push(Item::Event(chunk)),
                Ok(None) => break Item::End,
                Err(_) => break Item::Broken,
            }
        };
        self.watch.push(ending);
    }

    async fn deliver(&self) -> Result<Option<Bytes>, BoxError> {
        match self.watch.pop().await {
            Item::Event(event) => {
                self.relay.log.delivered(self.request.clone(), event.clone());
                Ok(Some(event))
            }
            Item::End => Ok(None),
            Item::Broken => Err("the watch's connection to the server broke".into()),
        }
    }
}

async fn pass(gate: Gate, request: Request) -> Result<(), BoxError> {
    match gate.stop(request).await {
        Verdict::Release => Ok(()),
        Verdict::Reset => Err("reset by the test".into()),
    }
}

fn whole(body: impl Into<Bytes>) -> Body {
    Full::new(body.into()).map_err(BoxError::from).boxed_unsync()
}
