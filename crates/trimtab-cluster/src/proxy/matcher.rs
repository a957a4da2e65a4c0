use percent_encoding::percent_decode_str;

use super::{Request, Verb};

/// Selects requests. Every condition that is given has to hold.
///
/// The proxy's methods take it by value or by reference.
///
/// ```
/// use trimtab_cluster::{Match, Verb};
///
/// let status_writes = Match::writes().resource("deployments").subresource("status");
/// let later_pages = Match::verb(Verb::List).query_contains("continue=");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Match {
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Condition {
    Write,
    Verb(Verb),
    Group(String),
    Resource(String),
    Subresource(Option<String>),
    Namespace(String),
    Name(String),
    BodyContains(String),
    QueryContains(String),
    Status(u16),
    Not(Match),
}

impl Match {
    /// Every request.
    pub fn any() -> Self {
        Self::default()
    }

    /// Creates, updates, patches, applies and deletes. Reviews of access are none: they are POSTs, but store nothing.
    pub fn writes() -> Self {
        Self::any().and(Condition::Write).except(Self::any().group("authorization.k8s.io"))
    }

    /// Requests with this verb.
    pub fn verb(verb: Verb) -> Self {
        Self::any().and(Condition::Verb(verb))
    }

    /// Only in this API group. The core group is `""`.
    pub fn group(self, group: impl Into<String>) -> Self {
        self.and(Condition::Group(group.into()))
    }

    /// Only for the resource with this plural name, and its subresources.
    pub fn resource(self, plural: impl Into<String>) -> Self {
        self.and(Condition::Resource(plural.into()))
    }

    /// Only for this subresource.
    pub fn subresource(self, subresource: impl Into<String>) -> Self {
        self.and(Condition::Subresource(Some(subresource.into())))
    }

    /// Only for the object itself.
    pub fn no_subresource(self) -> Self {
        self.and(Condition::Subresource(None))
    }

    /// Only with this namespace in the path, so not a list or watch across all namespaces.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.and(Condition::Namespace(namespace.into()))
    }

    /// Only for the object with this name, its creation included.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.and(Condition::Name(name.into()))
    }

    /// Only with this text in the request's body.
    pub fn body_contains(self, text: impl Into<String>) -> Self {
        self.and(Condition::BodyContains(text.into()))
    }

    /// Only with this text in the query string, as sent or percent-decoded.
    pub fn query_contains(self, text: impl Into<String>) -> Self {
        self.and(Condition::QueryContains(text.into()))
    }

    /// Only those that have been answered with this code, so it is for searching the log.
    pub fn status(self, code: u16) -> Self {
        self.and(Condition::Status(code))
    }

    /// Only those that `others` does not select.
    pub fn except(self, others: Self) -> Self {
        self.and(Condition::Not(others))
    }

    /// Whether `request` is selected.
    pub fn matches(&self, request: &Request) -> bool {
        self.conditions.iter().all(|condition| match condition {
            Condition::Write => !matches!(request.verb, Verb::Get | Verb::List | Verb::Watch),
            Condition::Verb(verb) => request.verb == *verb,
            Condition::Group(group) => request.group == *group,
            Condition::Resource(plural) => request.resource == *plural,
            Condition::Subresource(subresource) => request.subresource == *subresource,
            Condition::Namespace(namespace) => request.namespace.as_ref() == Some(namespace),
            Condition::Name(name) => request.name.as_ref() == Some(name),
            Condition::Status(code) => request.status == Some(*code),
            Condition::Not(others) => !others.matches(request),
            Condition::BodyContains(text) => request.body.contains(text),
            Condition::QueryContains(text) => {
                request.query.contains(text) || percent_decode_str(&request.query).decode_utf8_lossy().contains(text)
            }
        })
    }

    fn and(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }
}

impl From<&Match> for Match {
    fn from(matcher: &Match) -> Self {
        matcher.clone()
    }
}
