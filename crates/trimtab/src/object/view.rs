//! Decoding a stored object.

use std::{
    any::Any,
    cell::{OnceCell, RefCell},
    ops::Deref,
    rc::Rc,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Object;
use crate::{Error, Result, error::contain, kind::Kind};

/// An object with its kind. It remembers what it has decoded, so that a thousand interests in one change cost one
/// decoding.
pub(crate) struct View<'a> {
    pub(crate) kind: &'a Kind,
    object: &'a Object,
    json: OnceCell<Value>,
    typed: RefCell<Option<Rc<dyn Any>>>,
}

impl<'a> View<'a> {
    pub(crate) fn new(kind: &'a Kind, object: &'a Object) -> Self {
        Self { kind, object, json: OnceCell::new(), typed: RefCell::new(None) }
    }

    fn text(&self) -> String {
        let (metadata, rest) = self.members.split_at(self.content_at);
        let resource = &self.kind.resource;
        let version = Value::from(self.version.as_str()).to_string();
        let head = [r#"{"apiVersion":""#, &resource.api_version, r#"","kind":""#, &resource.kind];
        let body = [r#"","metadata":{"resourceVersion":"#, &version, metadata, "}", rest, "}"];
        [&head[..], &body[..]].concat().concat()
    }

    /// The whole object, or null if it is nested too deeply to parse.
    pub(crate) fn json(&self) -> &Value {
        self.json.get_or_init(|| serde_json::from_str(&self.text()).unwrap_or_default())
    }

    /// The object as `T`, for those who share this view.
    pub(crate) fn typed<T: DeserializeOwned + 'static>(&self) -> Option<Rc<T>> {
        if let Some(known) = self.typed.borrow().clone().and_then(|typed| typed.downcast().ok()) {
            return Some(known);
        }
        let decoded = Rc::new(contain(|| serde_json::from_str::<T>(&self.text()).ok())??);
        self.typed.replace(Some(decoded.clone()));
        Some(decoded)
    }

    /// The object as `T`, or an error that names it and the field that does not fit.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self.text();
        // Tracking the path costs time, so it is done only after a failure.
        serde_json::from_str(&text)
            .or_else(|_| serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)))
            .map_err(|error| self.undecodable(&error))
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
