//! Kubernetes Events. They are a courtesy: no pass waits for one, and none fails because one was lost.

mod ledger;

use std::{
    borrow::Cow,
    collections::VecDeque,
    convert::Infallible,
    fmt,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use self::ledger::{Decision, Ledger, Series};
use crate::{Context, api::Request, elector::Fence, format, kind::Kind, object::Key, pass::Pass, shared::Shared};

const MAX_WAITING: usize = 1024;
const MAX_MESSAGE: usize = 1024;
/// What leaves room for the suffix in a name of 253 bytes.
const MAX_NAME_PREFIX: usize = 230;
const PATIENCE: Duration = Duration::from_secs(10);

/// Something that happened to a primary, for [`Context::event`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    severity: &'static str,
    reason: Cow<'static, str>,
    message: String,
}

impl Event {
    /// Something that went as it should. The reason is `CamelCase`.
    pub fn normal(reason: impl Into<Cow<'static, str>>, message: impl fmt::Display) -> Self {
        Self { severity: "Normal", reason: reason.into(), message: message.to_string() }
    }

    /// Something that a person should look at.
    pub fn warning(reason: impl Into<Cow<'static, str>>, message: impl fmt::Display) -> Self {
        Self { severity: "Warning", ..Self::normal(reason, message) }
    }
}

impl<K> Context<K> {
    /// Records a Kubernetes Event on the primary, in the background. Repeats raise the count of one Event, and a flood
    /// is dropped. Failures are recorded without this.
    ///
    /// Call it when something has happened, and not in every pass: each restart runs one for every primary.
    pub fn event(&self, event: Event) {
        self.pass.record(event);
    }
}

impl Pass {
    pub(crate) fn record(&self, mut event: Event) {
        if self.shared.rehearsal.get().is_some() {
            return;
        }
        self.redact(&mut event.message);
        event.message.truncate(event.message.floor_char_boundary(MAX_MESSAGE));
        let recorder = &self.shared.events;
        let decision = recorder.ledger.lock().record(&self.primary().uid, event, Instant::now(), Timestamp::now());
        let lost = match decision {
            Decision::Write(series) => !recorder.enqueue(self.event_request(series), self.fence.clone()),
            Decision::Counted => false,
            Decision::OverLimit => true,
        };
        self.shared.metrics.events_dropped.inc_by(lost.into());
    }

    /// An apply, so that one request serves for the first occurrence, a repeat, and a repeat after the Event expired.
    fn event_request(&self, Series { event, id, count, first, .. }: Series) -> Request {
        let (primary, resource) = (self.primary(), &self.plan.primary.kind.resource);
        let (namespace, name) = (primary.key.namespace(), primary.key.name());
        let own_name = format!("{}.{id:016x}", &name[..name.floor_char_boundary(MAX_NAME_PREFIX)]);
        let key = Key::new(namespace.or(Some("default")), &own_name);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": own_name},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": namespace.unwrap_or_default(),
                "name": name,
                "uid": primary.uid,
            },
            "type": event.severity,
            "reason": event.reason,
            "message": event.message,
            "count": count,
            "firstTimestamp": Time(first),
            "lastTimestamp": Time(Timestamp::now()),
            "source": {"component": self.plan.name},
            "reportingComponent": self.plan.name,
        });
        let target = Request::get(&Kind::of::<v1::Event>(), &key).param("fieldManager", format::OWN_MANAGER);
        target.applying(body.to_string()).within(PATIENCE)
    }
}

#[derive(Default)]
pub(crate) struct Recorder {
    ledger: Mutex<Ledger>,
    /// The first stays here while it is being sent.
    waiting: watch::Sender<VecDeque<(Request, Fence)>>,
}

impl Recorder {
    fn enqueue(&self, request: Request, fence: Fence) -> bool {
        self.waiting.send_if_modified(|waiting| {
            let has_room = waiting.len() < MAX_WAITING;
            waiting.extend(has_room.then_some((request, fence)));
            has_room
        })
    }

    /// Sends Events one at a time, so that they never take more than one place among the requests in flight.
    pub(crate) async fn run(&self, shared: &Shared) -> Infallible {
        let (mut waiting, mut failing) = (self.waiting.subscribe(), false);
        loop {
            let next = waiting.wait_for(|waiting| !waiting.is_empty()).await.ok().and_then(|all| all.front().cloned());
            let Some((request, fence)) = next else { continue };
            let result = shared.api.write(request, &fence).await;
            if let Some(error) = result.as_ref().err().filter(|_| !failing) {
                tracing::warn!("cannot record an Event: {error}");
            }
            failing = result.is_err();
            shared.metrics.events_dropped.inc_by(failing.into());
            self.waiting.send_modify(|waiting| _ = waiting.pop_front());
        }
    }

    pub(crate) async fn flushed(&self) {
        _ = self.waiting.subscribe().wait_for(VecDeque::is_empty).await;
    }
}
