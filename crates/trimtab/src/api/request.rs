//! Requests to the API server, as data.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{kind::Kind, object::Key, scope::Selection};

/// Above the 34 s after which the server itself gives up on a write, so that its answer is heard.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(40);
const USUAL_PATH: usize = 128;
pub(crate) const JSON: &str = "application/json";
pub(crate) const UNSAFE_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) method: Method,
    path: String,
    query: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    /// For the whole exchange, or for the headers of a stream.
    pub(crate) deadline: Duration,
}

impl Request {
    pub(crate) fn at(path: String) -> Self {
        let (query, body) = Default::default();
        Self { method: Method::GET, path, query, accept: JSON, content_type: JSON, body, deadline: DEFAULT_DEADLINE }
    }

    /// A list of `kind` in one namespace, or in all.
    pub(crate) fn list(kind: &Kind, namespace: Option<&str>) -> Self {
        let root = if kind.resource.group.is_empty() { "api" } else { "apis" };
        let mut request = Self::at(String::with_capacity(USUAL_PATH));
        request.path.extend(["/", root, "/", &kind.resource.api_version]);
        let request = match namespace {
            Some(namespace) => request.segment("namespaces").segment(namespace),
            None => request,
        };
        request.segment(&kind.resource.plural)
    }

    pub(crate) fn get(kind: &Kind, key: &Key) -> Self {
        Self::list(kind, key.namespace()).segment(key.name())
    }

    pub(crate) fn segment(mut self, segment: &str) -> Self {
        self.path.push('/');
        self.path.extend(utf8_percent_encode(segment, UNSAFE_IN_PATH));
        self
    }

    pub(crate) fn param(mut self, name: &str, value: &str) -> Self {
        form_urlencoded::Serializer::for_suffix(&mut self.query, 0).append_pair(name, value);
        self
    }

    pub(crate) fn selecting(self, selection: &Selection) -> Self {
        let selectors =
            [("labelSelector", selection.labels.to_string()), ("fieldSelector", selection.fields.to_string())];
        selectors
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .fold(self, |request, (name, text)| request.param(name, text))
    }

    /// Asks for one object, or for events, without bodies.
    pub(crate) fn metadata_only(mut self) -> Self {
        self.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
        self
    }

    /// Asks for a list of objects without their bodies.
    pub(crate) fn metadata_only_items(mut self) -> Self {
        self.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        self
    }

    pub(crate) fn sending(self, method: Method, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        Self { method, content_type, body: body.into(), ..self }
    }

    /// A server-side apply.
    pub(crate) fn applying(self, json: impl Into<Bytes>) -> Self {
        self.sending(Method::PATCH, "application/apply-patch+yaml", safe_as_yaml(json.into()))
    }

    pub(crate) fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    pub(super) fn to_http(&self) -> http::Result<http::Request<kube::client::Body>> {
        let uri = if self.query.is_empty() { self.path.clone() } else { [&self.path, "?", &self.query].concat() };
        http::Request::builder()
            .method(&self.method)
            .uri(uri)
            .header(header::ACCEPT, HeaderValue::from_static(self.accept))
            .header(header::CONTENT_TYPE, HeaderValue::from_static(self.content_type))
            .body(self.body.clone().into())
    }
}

/// The server reads an apply as YAML, which refuses some characters that JSON takes as they are, and takes others for
/// line breaks, to be folded. JSON has them only in strings, where both understand an escape.
pub(crate) fn safe_as_yaml(json: Bytes) -> Bytes {
    if json.is_ascii() && !json.contains(&0x7f) {
        return json;
    }
    let json = String::from_utf8_lossy(&json);
    let needs_escape =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let (mut yaml, mut copied) = (String::with_capacity(json.len()), 0);
    for (at, odd) in json.char_indices().filter(|(_, c)| needs_escape(*c)) {
        yaml.extend([&json[copied..at], &format!("\\u{:04x}", u32::from(odd))]);
        copied = at + odd.len_utf8();
    }
    (yaml + &json[copied..]).into()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    #[test]
    fn names_and_values_stay_text() {
        let request = Request::get(&Kind::of::<ConfigMap>(), &Key::new(Some("a?b"), "c#d e"));
        let request = request.param("continue", "x&watch=1").param("limit", "1").to_http().unwrap();
        assert_eq!(request.uri(), "/api/v1/namespaces/a%3Fb/configmaps/c%23d%20e?continue=x%26watch%3D1&limit=1");
    }
}
