//! Which object a request is about.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

/// An object's place in the API, or a collection's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub(super) cluster: Option<Arc<str>>,
    /// The path, as it was sent.
    pub(super) collection: String,
    pub(super) namespace: Option<String>,
    /// Empty for a collection.
    pub(super) name: String,
}

impl Target {
    pub(super) fn is_secret(&self) -> bool {
        self.collection.starts_with("/api/") && self.collection.ends_with("/secrets")
    }

    /// Also gives the subresource, which is empty if there is none.
    pub(super) fn parse(cluster: Option<Arc<str>>, path: &str) -> Option<(Self, &str)> {
        let segments: Vec<_> = path.split('/').collect();
        let (namespace, below) = match &segments[..] {
            ["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, "status" | "finalize"] => (None, &rest[1..]),
                ["namespaces", namespace, _, below @ ..] => (Some((*namespace).to_owned()), below),
                _ => (None, rest.get(1..)?),
            },
            _ => return None,
        };
        let collection = segments[..segments.len() - below.len()].join("/");
        let name = percent_decode_str(below.first().unwrap_or(&"")).decode_utf8_lossy().into();
        Some((Self { cluster, collection, namespace, name }, below.get(1).unwrap_or(&"")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_core_groups_secrets_are_secrets() {
        let is_secret = |path| Target::parse(None, path).unwrap().0.is_secret();
        assert!(is_secret("/api/v1/namespaces/a/secrets/b") && !is_secret("/apis/g/v1/namespaces/a/secrets/b"));
    }

    #[test]
    fn a_namespace_is_told_from_what_is_in_one() {
        let parse = |path| {
            let (Target { collection, namespace, name, .. }, subresource) = Target::parse(None, path)?;
            Some(format!("{collection} {namespace:?} {name} {subresource}"))
        };
        assert_eq!(parse("/api/v1/namespaces/a/status").unwrap(), "/api/v1/namespaces None a status");
        assert_eq!(parse("/api/v1/namespaces/a/pods").unwrap(), r#"/api/v1/namespaces/a/pods Some("a")  "#);
        assert_eq!(parse("/apis/g/v1/roles/a%3Ab").unwrap(), "/apis/g/v1/roles None a:b ");
        assert_eq!([parse("/apis/g/v1"), parse("/version")], [None, None]);
    }
}
