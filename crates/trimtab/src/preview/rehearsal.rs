//! A client that stores nothing, and answers as if it had.
//!
//! Every write that leaves it is a dry run, whoever sent it. The server judges an object's first write and each
//! apply. It knows nothing of earlier pretence, so the rest is [worked out here](super::write). Each result gets a
//! version above any real one, by which the caches take it for the newest.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, UPGRADE},
    request::Parts,
};
use kube::client::Body;
use parking_lot::Mutex;
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::{
    Action, is_marked,
    mask::Mask,
    target::Target,
    text,
    write::{Refusal, Verb, Write, absence},
};
use crate::{
    api::{JSON, UNSAFE_IN_PATH},
    json::map_at,
    object::{Key, Life, Object},
};

/// The server's have 64 bits.
const FIRST_VERSION: u128 = 1 << 64;

/// The subresources that are known to heed a dry run. Any other may be an extension's action, which need not.
const HEEDFUL: &[&str] =
    &["", "approval", "binding", "ephemeralcontainers", "eviction", "finalize", "resize", "scale", "token"];

type Failure = Box<dyn std::error::Error + Send + Sync>;
/// The status and the body, whether or not it is a success.
type Answer = (StatusCode, Value);
type Slot = Arc<tokio::sync::Mutex<Option<Pretence>>>;

#[derive(Default)]
pub(crate) struct Rehearsal {
    objects: Mutex<BTreeMap<Target, Slot>>,
    /// The name and the lower-case kind of each object that was created in pretence.
    created: Mutex<BTreeSet<(String, String)>>,
    /// What is no write to an object, each with the key that it is sorted by.
    others: Mutex<BTreeSet<(Key, Action, String)>>,
    /// The UIDs of the objects whose deletion is only pretended.
    doomed: Mutex<BTreeSet<String>>,
    pub(crate) mask: Mutex<Mask>,
    versions: AtomicU64,
}

/// JSON as text. A plan may hold every object of a cluster twice, and a tree is many times larger.
#[derive(Clone)]
pub(super) struct Packed(Box<str>);

impl Packed {
    fn of(object: &Value) -> Self {
        Self(object.to_string().into())
    }

    pub(super) fn unpack(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

/// An object that has been written to.
pub(super) struct Pretence {
    pub(super) cluster: Option<Arc<str>>,
    pub(super) is_secret: bool,
    pub(super) real: Option<Packed>,
    pub(super) now: Option<Packed>,
    /// Whether it was created without the server's word.
    pub(super) unchecked: bool,
    /// The server's last answer to an apply, by manager and by whether it was to the status.
    applied: BTreeMap<(String, bool), Packed>,
}

impl Rehearsal {
    pub(crate) fn in_front_of(self: &Arc<Self>, server: kube::Client, cluster: Option<Arc<str>>) -> kube::Client {
        let (this, namespace) = (self.clone(), server.default_namespace().to_owned());
        let service = tower::service_fn(move |request| {
            let (this, server, cluster) = (this.clone(), server.clone(), cluster.clone());
            async move { this.handle(&server, cluster, request).await }
        });
        kube::Client::new(service, namespace)
    }

    /// Notes a change that no request shows.
    pub(crate) fn note(&self, primary: &Key, action: Action, title: String) {
        self.others.lock().insert((primary.clone(), action, title));
    }

    pub(crate) fn pretends_to_delete(&self, uid: &str) -> bool {
        self.doomed.lock().contains(uid)
    }

    pub(super) fn take_others(&self) -> BTreeSet<(Key, Action, String)> {
        std::mem::take(&mut self.others.lock())
    }

    pub(super) async fn take_pretences(&self) -> Vec<Pretence> {
        let (slots, mut pretences) = (std::mem::take(&mut *self.objects.lock()), Vec::new());
        for slot in slots.values() {
            pretences.extend(slot.lock().await.take());
        }
        pretences
    }

    async fn handle(
        &self,
        server: &kube::Client,
        cluster: Option<Arc<str>>,
        request: Request<Body>,
    ) -> Result<Response<Body>, Failure> {
        let path = request.uri().path().to_owned();
        let place = Target::parse(cluster, &path);
        // `exec`, `attach` and `portforward` begin as a GET.
        if request.method() == Method::GET && !request.headers().contains_key(UPGRADE) {
            let is_a_secret = place.as_ref().is_some_and(|(target, _)| target.is_secret() && !target.name.is_empty());
            return match self.read(place).await {
                Some(answer) => respond(answer),
                None if is_a_secret => self.read_secret(server, request).await,
                None => Ok(server.send(request).await?),
            };
        }
        let (mut target, subresource) = place.ok_or("a plan cannot tell what this request would do")?;
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let body: Value = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? };
        if head.method == Method::POST && target.name.is_empty() {
            text(&body["metadata"]["name"]).clone_into(&mut target.name);
        }
        respond(match subresource {
            _ if head.method == Method::GET => uncallable(&path),
            "" | "status" if !target.name.is_empty() => {
                self.write(server, &head, target, Write::new(&head, subresource == "status", body)).await?
            }
            _ if HEEDFUL.contains(&subresource) => {
                if !target.collection.ends_with("reviews") {
                    let key = Key::new(target.namespace.as_deref(), &target.name);
                    self.note(&key, Action::Change, format!("whatever {} {path} does", head.method));
                }
                dry_run(server, &head, body).await?
            }
            _ => uncallable(&path),
        })
    }

    /// A pass that asks through the client shows its Secret to no cache.
    async fn read_secret(&self, server: &kube::Client, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (code, secret) = exchange(server, request).await?;
        self.mask.lock().learn(&secret);
        respond((code, secret))
    }

    /// `None` leaves it to the server.
    async fn read(&self, place: Option<(Target, &str)>) -> Option<Answer> {
        let (target, _) = place.filter(|(_, subresource)| matches!(*subresource, "" | "status"))?;
        let slot = self.objects.lock().get(&target)?.clone();
        let now = slot.lock().await.as_ref()?.now.clone();
        Some(now.map_or_else(|| absence(&target), |now| (StatusCode::OK, now.unpack())))
    }

    async fn write(
        &self,
        server: &kube::Client,
        head: &Parts,
        target: Target,
        write: Write,
    ) -> Result<Answer, Failure> {
        let slot = self.objects.lock().entry(target.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let (pretence, mut result) = match &mut *slot {
            Some(pretence) => match self.later_write(server, head, &target, &write, pretence).await? {
                Ok(result) => (pretence, result),
                Err(refusal) => return Ok(refusal),
            },
            None => match self.first_write(server, head, &target, &write).await? {
                Ok((pretence, result)) => (slot.insert(pretence), result),
                Err(refusal) => return Ok(refusal),
            },
        };
        let version = (FIRST_VERSION + u128::from(self.versions.fetch_add(1, Relaxed))).to_string();
        map_at(&mut result, &["metadata"]).insert("resourceVersion".into(), version.into());
        // A delete that is complete answers with a `Status` for some kinds, and with the unmarked object for others.
        let packed = Packed::of(&result);
        let life = serde_json::from_str::<Object>(&packed.0)?.life;
        let is_gone = life == Life::Released || (write.verb == Verb::Delete && life == Life::Alive);
        pretence.now = (!is_gone).then_some(packed);
        if write.verb == Verb::Delete && !pretence.real.as_ref().is_some_and(|real| is_marked(&real.unpack())) {
            self.doomed.lock().insert(text(&result["metadata"]["uid"]).into());
        }
        if pretence.real.is_none() {
            self.created.lock().insert((target.name, text(&result["kind"]).to_lowercase()));
        }
        Ok((StatusCode::OK, result))
    }

    async fn first_write(
        &self,
        server: &kube::Client,
        head: &Parts,
        target: &Target,
        write: &Write,
    ) -> Result<Result<(Pretence, Value), Refusal>, Failure> {
        let path = format!("{}/{}", target.collection, utf8_percent_encode(&target.name, UNSAFE_IN_PATH));
        let real = match exchange(server, Request::get(path).header(ACCEPT, JSON).body(Body::empty())?).await? {
            (StatusCode::OK, object) => Some(object),
            (StatusCode::NOT_FOUND, _) => None,
            refusal => return Ok(Err(refusal)),
        };
        let mut pretence = Pretence {
            cluster: target.cluster.clone(),
            is_secret: target.is_secret(),
            real: real.as_ref().map(Packed::of),
            now: None,
            unchecked: false,
            applied: BTreeMap::new(),
        };
        let result = match dry_run(server, head, write.body.clone()).await? {
            (code, result) if code.is_success() => {
                if write.verb == Verb::Apply {
                    pretence.applied.insert((write.manager.clone(), write.status), Packed::of(&result));
                }
                Ok(result)
            }
            (_, status) if self.misses_a_pretence(&status) => {
                pretence.unchecked = true;
                write.on(target, real.as_ref())
            }
            refusal => Err(refusal),
        };
        Ok(result.map(|result| (pretence, result)))
    }

    async fn later_write(
        &self,
        server: &kube::Client,
        head: &Parts,
        target: &Target,
        write: &Write,
        pretence: &mut Pretence,
    ) -> Result<Result<Value, Refusal>, Failure> {
        let [real, now] = [&pretence.real, &pretence.now].map(|side| side.as_ref().map(Packed::unpack));
        let worked_out = write.on(target, now.as_ref());
        let Some(now) = &now else {
            pretence.unchecked = true;
            pretence.applied.clear();
            return Ok(worked_out);
        };
        let manager = (write.manager.clone(), write.status);
        let real = real.filter(|real| real["metadata"]["uid"] == now["metadata"]["uid"]);
        let base = pretence
            .applied
            .get(&manager)
            .map(Packed::unpack)
            .or(real)
            .filter(|_| write.verb == Verb::Apply && worked_out.is_ok());
        let Some(base) = base else { return Ok(worked_out) };

        let mut body = write.body.clone();
        map_at(&mut body, &["metadata"]).retain(|field, _| field != "resourceVersion" && field != "uid");
        Ok(match dry_run(server, head, body).await? {
            (code, applied) if code.is_success() => {
                let result = write.carried(&base, &applied, now);
                pretence.applied.insert(manager, Packed::of(&applied));
                Ok(result)
            }
            (_, status) if self.misses_a_pretence(&status) => worked_out,
            refusal => Err(refusal),
        })
    }

    /// Whether the server refuses only for want of something that would be there by now, such as a namespace.
    fn misses_a_pretence(&self, status: &Value) -> bool {
        let missing =
            text(&status["message"]).rsplit_once("\" not found").and_then(|(head, _)| head.rsplit_once(" \""));
        missing.is_some_and(|(head, name)| {
            let (resource, created) = (head.rsplit(' ').next().unwrap_or_default(), self.created.lock());
            let mut namesakes = created.range((name.to_owned(), String::new())..).take_while(|(it, _)| it == name);
            namesakes.any(|(_, kind)| resource.starts_with(kind))
        })
    }
}

pub(super) fn is_pretended(object: &Value) -> bool {
    text(&object["metadata"]["resourceVersion"]).parse().is_ok_and(|version: u128| version >= FIRST_VERSION)
}

fn uncallable(path: &str) -> Answer {
    let message = format!("{path} has no dry run, so a plan cannot call it");
    (StatusCode::FORBIDDEN, json!({"status": "Failure", "code": 403, "reason": "Forbidden", "message": message}))
}

/// The only way by which anything but a GET reaches the server.
async fn dry_run(server: &kube::Client, head: &Parts, mut body: Value) -> Result<Answer, Failure> {
    let mut head = head.clone();
    let query = head.uri.query().filter(|query| !query.is_empty()).map(|query| format!("&{query}"));
    head.uri = format!("{}?dryRun=All{}", head.uri.path(), query.unwrap_or_default()).parse()?;
    // A delete that has a body takes its options from there alone.
    if head.method == Method::DELETE {
        map_at(&mut body, &[]).insert("dryRun".into(), json!(["All"]));
        head.headers.insert(CONTENT_TYPE, JSON.parse()?);
    }
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(ACCEPT, JSON.parse()?);
    exchange(server, Request::from_parts(head, body.to_string().into_bytes().into())).await
}

async fn exchange(server: &kube::Client, request: Request<Body>) -> Result<Answer, Failure> {
    let (head, body) = server.send(request).await?.into_parts();
    let body = body.collect_bytes().await?;
    let as_status = |_| {
        let wait = head.headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
        json!({"message": String::from_utf8_lossy(&body).trim(), "details": {"retryAfterSeconds": wait.unwrap_or(0)}})
    };
    Ok((head.status, serde_json::from_slice(&body).unwrap_or_else(as_status)))
}

fn respond((code, body): Answer) -> Result<Response<Body>, Failure> {
    Ok(Response::builder().status(code).header(CONTENT_TYPE, JSON).body(body.to_string().into_bytes().into())?)
}
