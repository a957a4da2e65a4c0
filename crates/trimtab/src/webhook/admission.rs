//! Defaulting and validating functions, and the `AdmissionReview` around them.

use std::{fmt, marker::PhantomData, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::authentication::v1::UserInfo;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::defaults;
use crate::{Error, KubeObject, Meaning, Result, json::map_at, kind::Kind, scope::parse_labels};

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// It creates the object.
    Create,
    /// It changes the object, by any kind of write but one to a subresource such as the status.
    Update,
    /// It deletes the object.
    Delete,
}

/// What a webhook is told besides the object.
pub struct Review<K> {
    operation: Operation,
    old: Option<K>,
    user: UserInfo,
    dry_run: bool,
    client: kube::Client,
    warnings: Warnings,
}

pub(super) type Warnings = Arc<Mutex<Vec<String>>>;

impl<K> Review<K> {
    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// In an update, the object as it is stored. One that cannot be decoded is left out, so that it can be mended.
    pub fn old(&self) -> Option<&K> {
        self.old.as_ref()
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.user
    }

    /// Whether the request will store nothing, in which case the webhook must change nothing either.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// The operator's client. It asks the server, since a webhook must answer before any cache has synced.
    pub fn client(&self) -> &kube::Client {
        &self.client
    }

    /// Shows a warning to whoever sent the request, whether or not it is allowed.
    pub fn warn(&self, warning: impl fmt::Display) {
        self.warnings.lock().push(warning.to_string());
    }
}

impl<K> fmt::Debug for Review<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Review").field(&self.operation).field(&self.user.username).finish()
    }
}

/// A function that the API server calls before it stores a `K`. Any error denies the request, with its message.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// use trimtab::{Error, Result, webhook::{Review, Webhook}};
///
/// async fn check(map: ConfigMap, _: Review<ConfigMap>) -> Result<()> {
///     if map.binary_data.is_some() { Err(Error::terminal("binaryData is not supported")) } else { Ok(()) }
/// }
/// let webhook = Webhook::validating(check).selector("app=shop");
/// ```
#[must_use]
pub struct Webhook<K> {
    pub(super) hook: Hook,
    marker: PhantomData<fn() -> K>,
}

/// A webhook with its types erased.
pub(super) struct Hook {
    pub(super) kind: Kind,
    pub(super) mutates: bool,
    pub(super) on_delete: bool,
    pub(super) fails_open: bool,
    pub(super) selector: String,
    call: Box<Call>,
}

/// Gives the object as it should be stored, if that is for this webhook to say.
type Call = dyn Fn(Request, kube::Client, Warnings) -> BoxFuture<'static, Result<Option<Value>>> + Send + Sync;

/// The `request` of an `AdmissionReview`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub(super) uid: String,
    operation: Operation,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

impl<K: KubeObject<DynamicType = ()>> Webhook<K> {
    /// Calls `fill` on each create and update, and stores what it returns. Fields that `K` does not know stay.
    pub fn defaulting<F>(fill: impl Fn(K, Review<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<K>> + Send + 'static,
    {
        Self::new(true, move |object, review, sent| {
            let before = serde_json::to_value(&object);
            let filled = fill(object, review);
            async move { Ok(Some(defaults::carry_over(&sent, &before?, serde_json::to_value(filled.await?)?))) }
        })
    }

    /// Calls `check` on each create and update, after the defaults and the schema.
    pub fn validating<F>(check: impl Fn(K, Review<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(false, move |object, review, _| check(object, review).map(|checked| checked.map(|()| None)))
    }

    fn new<F>(mutates: bool, code: impl Fn(K, Review<K>, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Value>>> + Send + 'static,
    {
        let call = move |request: Request, client, warnings| {
            let Request { operation, user_info: user, dry_run, object, old_object, .. } = request;
            let (sent, old) =
                if operation == Operation::Delete { (old_object, None) } else { (object, decode(&old_object).ok()) };
            match decode(&sent) {
                Ok(object) => code(object, Review { operation, old, user, dry_run, client, warnings }, sent).boxed(),
                Err(error) => std::future::ready(Err(error)).boxed(),
            }
        };
        let (kind, selector, call) = (Kind::of::<K>(), String::new(), Box::new(call));
        Self { hook: Hook { kind, mutates, on_delete: false, fails_open: false, selector, call }, marker: PhantomData }
    }

    /// Has a validating webhook judge deletions too. It is then given the stored object.
    pub fn on_delete(mut self) -> Self {
        self.hook.on_delete = true;
        self
    }

    /// Lets requests through while the webhook cannot be reached. By default they fail.
    pub fn fail_open(mut self) -> Self {
        self.hook.fails_open = true;
        self
    }

    /// Only for objects whose labels match, before or after the request.
    pub fn selector(mut self, selector: impl fmt::Display) -> Self {
        self.hook.selector = selector.to_string();
        self
    }
}

impl<K> fmt::Debug for Webhook<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Webhook").field(&self.hook.path()).finish()
    }
}

impl Hook {
    pub(super) fn path(&self) -> String {
        let (verb, resource) = (if self.mutates { "mutate" } else { "validate" }, &self.kind.resource);
        format!("/{verb}-{}-{}-{}", resource.group.replace('.', "-"), resource.version, resource.kind.to_lowercase())
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if self.mutates && self.on_delete {
            return Err(format!("the defaulting webhook of {} has nothing to change in a deletion", self.kind));
        }
        parse_labels(&self.selector).map(drop)
    }

    /// Gives the JSON patch, if there is anything to change.
    pub(super) async fn judge(&self, request: Request, client: kube::Client, warnings: Warnings) -> Verdict {
        if request.only_lets_go() {
            return Ok(None);
        }
        let sent = self.mutates.then(|| request.object.clone());
        let wanted = (self.call)(request, client, warnings).await?;
        Ok(sent.zip(wanted).map(|(sent, wanted)| json_patch::diff(&sent, &wanted)).filter(|patch| !patch.is_empty()))
    }
}

pub(super) type Verdict = Result<Option<json_patch::Patch>>;

impl Request {
    /// Whether it only removes finalizers from a deleted object. If a rule that is younger than the object denied
    /// that, the object could never go.
    fn only_lets_go(&self) -> bool {
        let rest = |object: &Value| {
            let mut object = object.clone();
            map_at(&mut object, &["metadata"]).retain(|field, _| field != "finalizers" && field != "managedFields");
            object
        };
        self.operation == Operation::Update
            && self.old_object["metadata"]["deletionTimestamp"].is_string()
            && rest(&self.object) == rest(&self.old_object)
    }
}

/// The whole `AdmissionReview` that answers the request `uid`.
pub(super) fn answer(uid: &str, verdict: Verdict, warnings: &[String]) -> Value {
    let mut response = json!({"uid": uid, "allowed": verdict.is_ok(), "warnings": warnings});
    match verdict {
        Ok(None) => {}
        Ok(Some(patch)) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
        }
        Err(error) => {
            let failed = error.meaning != Meaning::Terminal;
            let (code, reason) = if failed { (500, "InternalError") } else { (403, "Forbidden") };
            response["status"] = json!({"code": code, "reason": reason, "message": error.message});
        }
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

pub(super) fn decode<K: KubeObject<DynamicType = ()>>(object: &Value) -> Result<K> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        let kind = Kind::of::<K>();
        // The parser quotes the offending value.
        let cause = if kind.is_secret() { String::new() } else { format!(": {}", error.inner()) };
        Error::terminal(format_args!("the {kind} cannot be decoded at {}{cause}", error.path()))
    })
}
