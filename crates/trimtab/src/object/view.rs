//! Decoding a stored object.

use std::{
    any::Any,
    cell::{OnceCell, RefCell},
    ops::Deref,
    rc::Rc,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Object,
    body::{Applied, Body},
};
use crate::{Error, Result, error::contain, json::Raw, kind::Kind};

/// An object with its kind. It remembers what it has decoded, so that a thousand interests in one change cost one
/// decoding.
pub(crate) struct View<'a> {
    pub(crate) kind: &'a Kind,
    object: &'a Object,
    body: OnceCell<Body<'a>>,
    text: OnceCell<Vec<u8>>,
    json: OnceCell<Value>,
    typed: RefCell<Option<Rc<dyn Any>>>,
}

impl<'a> View<'a> {
    pub(crate) fn new(kind: &'a Kind, object: &'a Object) -> Self {
        let (body, text, json, typed) = Default::default();
        Self { kind, object, body, text, json, typed }
    }

    fn body(&self) -> &Body<'a> {
        self.body.get_or_init(|| self.object.body())
    }

    /// The whole object, as text.
    pub(crate) fn raw(&self) -> Raw<'_> {
        Raw(self.text.get_or_init(|| {
            let (metadata, rest) = self.body().runs();
            let resource = &self.kind.resource;
            let version = serde_json::to_string(self.version.as_str()).unwrap_or_default();
            let (api_version, kind) = (&resource.api_version, &resource.kind);
            let head =
                [r#"{"apiVersion":""#, api_version, r#"","kind":""#, kind, r#"","metadata":{"resourceVersion":"#];
            let [a, b, c, d, e] = head.map(str::as_bytes);
            [a, b, c, d, e, version.as_bytes(), metadata, b"}", rest, b"}"].concat()
        }))
    }

    /// What `manager` has applied to the object itself, or to its status.
    pub(crate) fn applied_by(&self, manager: &str, status: bool) -> Option<Applied<'_>> {
        self.body().applied_by(manager, status)
    }

    /// [`Object::reads_as`], which unpacks neither again.
    pub(crate) fn reads_as(&self, other: &View<'_>) -> bool {
        self.reads_as_if(other, || self.body().readable() == other.body().readable())
    }

    /// Whether at most the status sets the two apart.
    pub(crate) fn reads_as_but_for_status(&self, other: &View<'_>) -> bool {
        self.body().readable_but_for_status() == other.body().readable_but_for_status()
    }

    /// The whole object, or null if it is nested too deeply to parse.
    pub(crate) fn json(&self) -> &Value {
        self.json.get_or_init(|| self.raw().to_value())
    }

    /// The object as `T`, for those who share this view.
    pub(crate) fn typed<T: DeserializeOwned + 'static>(&self) -> Option<Rc<T>> {
        if let Some(known) = self.typed.borrow().clone().and_then(|typed| typed.downcast().ok()) {
            return Some(known);
        }
        let decoded = Rc::new(contain(|| self.raw().parse::<T>())??);
        self.typed.replace(Some(decoded.clone()));
        Some(decoded)
    }

    /// The object as `T`, or an error that names it and the field that does not fit.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        // Tracking the path costs time, so it is done only after a failure.
        let tracked = || serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(self.raw().0));
        self.raw().parse().map_or_else(tracked, Ok).map_err(|error| self.undecodable(&error))
    }

    fn undecodable(&self, error: &serde_path_to_error::Error<serde_json::Error>) -> Error {
        let mut message = format!("{} {} cannot be decoded at {}", self.kind, self.key, error.path());
        // The parser quotes the offending value. Its position is in our own text, which nobody else can see.
        if !self.kind.is_secret() {
            let cause = error.inner().to_string();
            message = format!("{message}: {}", cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause));
        }
        Error::terminal(message).reason("Undecodable")
    }
}

impl Deref for View<'_> {
    type Target = Object;

    fn deref(&self) -> &Object {
        self.object
    }
}
