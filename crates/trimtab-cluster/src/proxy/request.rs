//! What an HTTP request means to Kubernetes.

use std::time::Instant;

use http::{Method, header::CONTENT_TYPE, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What a request does. Unlike RBAC's verbs, these tell server-side apply from other patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    /// Reads one object, or a path such as `/version`.
    Get,
    /// Reads a collection, or one page of it.
    List,
    /// Follows a collection.
    Watch,
    /// A `POST`.
    Create,
    /// A `PUT`.
    Update,
    /// A merge, JSON or strategic patch.
    Patch,
    /// A server-side apply.
    Apply,
    /// Deletes one object or a collection.
    Delete,
}

/// A request as its client sent it. Parts that it does not have are empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What it does.
    pub verb: Verb,
    /// The URL's path.
    pub path: String,
    /// The API group, empty for the core group.
    pub group: String,
    /// The API version, without the group.
    pub version: String,
    /// The plural name, such as `configmaps`. Empty for discovery and paths such as `/readyz`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// The namespace that the path names.
    pub namespace: Option<String>,
    /// The object's name, which for a create comes from the body.
    pub name: Option<String>,
    /// The query string, still percent-encoded.
    pub query: String,
    /// The body, with anything that is not UTF-8 replaced.
    pub body: String,
    /// The status code of the answer, if there has been one.
    pub status: Option<u16>,
    /// When it reached the proxy.
    pub started: Instant,
}

impl Request {
    /// The body, if it is JSON.
    pub fn json(&self) -> Option<Value> {
        serde_json::from_str(&self.body).ok()
    }

    /// The decoded value of a query parameter.
    pub fn param(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(super) fn parse(head: &Parts, body: &[u8]) -> Self {
        let segments = head.uri.path().split('/').filter(|segment| !segment.is_empty());
        let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();

        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => ("", "", [].as_slice()),
        };
        let (namespace, rest) = match rest {
            // These are subresources of the Namespace itself.
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, rest @ ..] => (Some((*namespace).to_owned()), rest),
            _ => (None, rest),
        };
        let mut rest = rest.iter().copied().map(str::to_owned);

        let mut request = Self {
            verb: Verb::Get,
            path: head.uri.path().to_owned(),
            group: group.to_owned(),
            version: version.to_owned(),
            namespace,
            resource: rest.next().unwrap_or_default(),
            name: rest.next(),
            subresource: rest.next(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: String::from_utf8_lossy(body).into_owned(),
            status: None,
            started: Instant::now(),
        };
        request.verb = request.infer_verb(head);
        if request.verb == Verb::Create && request.name.is_none() {
            request.name = request.json().and_then(|object| object["metadata"]["name"].as_str().map(str::to_owned));
        }
        request
    }

    fn infer_verb(&self, head: &Parts) -> Verb {
        let content_type = head.headers.get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
        match head.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH if content_type.starts_with(b"application/apply-patch") => Verb::Apply,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if self.resource.is_empty() || self.name.is_some() => Verb::Get,
            _ if matches!(self.param("watch").as_deref(), Some("true" | "1")) => Verb::Watch,
            _ => Verb::List,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_taken_apart_as_the_api_server_does() {
        // The group, resource, namespace, name and subresource.
        let cases = [
            ("/", Verb::Get, "||||"),
            ("/apis/apps/v1", Verb::Get, "apps||||"),
            ("/api/v1/namespaces", Verb::List, "|namespaces|||"),
            ("/api/v1/namespaces/a", Verb::Get, "|namespaces||a|"),
            ("/api/v1/namespaces/a/status", Verb::Get, "|namespaces||a|status"),
            ("/api/v1/namespaces/a/pods?&watch=true", Verb::Watch, "|pods|a||"),
            ("/api/v1/pods?watch=false", Verb::List, "|pods|||"),
            ("/apis/apps/v1/namespaces/a/deployments/b/scale", Verb::Get, "apps|deployments|a|b|scale"),
            ("/apis/x.io/v1/roles/system%3Anode", Verb::Get, "x.io|roles||system:node|"),
        ];
        for (uri, verb, parts) in cases {
            let (head, ()) = http::Request::get(uri).body(()).unwrap().into_parts();
            let request = Request::parse(&head, b"");
            let found =
                [Some(request.group), Some(request.resource), request.namespace, request.name, request.subresource];
            assert_eq!((request.verb, found.map(Option::unwrap_or_default).join("|").as_str()), (verb, parts), "{uri}");
        }
    }
}
