//! The lines of a watch response.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use serde::Deserialize;

use crate::{api::ApiError, json::Reader, object::Object};

pub(crate) struct Event {
    pub(crate) kind: EventKind,
    pub(crate) object: Arc<Object>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventKind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

pub(crate) struct Events {
    body: Body,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no newline, so that a long line is searched once.
    searched: usize,
    /// The longest wait for any part of the last event.
    pub(super) awaited: Duration,
}

impl Events {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, buffer: BytesMut::new(), searched: 0, awaited: Duration::ZERO }
    }

    /// The next event, which is never an error event, or `None` at a clean end.
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, ApiError> {
        self.awaited = Duration::ZERO;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                // A line that is always ready must not keep the other tasks of this thread from running.
                tokio::task::coop::consume_budget().await;
                return parse(&line).map(Some);
            }
            self.searched = self.buffer.len();
            let (since, frame) = (Instant::now(), self.body.frame().await);
            self.awaited = self.awaited.max(since.elapsed());
            match frame.transpose().map_err(ApiError::transport)? {
                Some(frame) => self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(ApiError::Broken("the watch ended inside an event".into())),
            }
        }
    }
}

fn parse(line: &[u8]) -> Result<Event, ApiError> {
    let event = read(&mut Reader(line)).ok_or(ApiError::Broken("the watch sent a line that is no event".into()))?;
    if event.kind == EventKind::Error {
        #[derive(Deserialize)]
        struct Failure {
            object: Status,
        }
        let Failure { object } = serde_json::from_slice(line).map_err(ApiError::broken)?;
        return Err(ApiError::refused(object, None));
    }
    Ok(event)
}

fn read(json: &mut Reader<'_>) -> Option<Event> {
    let (mut kind, mut object) = (None, None);
    json.map(|key, json| {
        match key.0 {
            br#""type""# => kind = json.value()?.parse(),
            br#""object""# => object = Some(Object::read(json)?),
            _ => _ = json.value()?,
        }
        Some(())
    })?;
    json.0.trim_ascii().is_empty().then_some(Event { kind: kind?, object: Arc::new(object?) })
}
