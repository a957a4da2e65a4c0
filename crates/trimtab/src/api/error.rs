//! How a request fails, and what that says.

use std::time::Duration;

use kube::core::{Status, response::StatusCause};

use crate::{Error, kind::Kind, object::Key};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    /// The server answered with an error. One that came as plain text has no `reason`.
    #[error("{} ({})", .status.message, .status.code)]
    Refused { status: Box<Status>, retry_after: Option<Duration> },
    #[error("no answer within {0:.0?}")]
    Silent(Duration),
    #[error("{0}")]
    Broken(String),
    #[error("this replica has lost the right to write")]
    Fenced,
}

/// How validation words a change that only a new object can take.
const IMMUTABLE: &[&str] =
    &["immutable", "may not change", "cannot change roleRef", "updates to statefulset spec for fields other than"];

impl ApiError {
    pub(crate) fn broken(error: impl std::error::Error) -> Self {
        Self::Broken(crate::error::with_causes(&error))
    }

    /// The client wraps a failure of the connection in layers whose words say nothing.
    pub(crate) fn transport(error: kube::Error) -> Self {
        let is_wrapper = |layer: &dyn std::error::Error| {
            ["ServiceError", "HyperError", "client error"].iter().any(|words| layer.to_string().starts_with(words))
        };
        let mut layers = std::iter::successors(Some(&error as &dyn std::error::Error), |layer| layer.source());
        Self::broken(layers.find(|layer| !is_wrapper(*layer)).unwrap_or(&error))
    }

    pub(crate) fn refused(status: Status, header: Option<Duration>) -> Self {
        let in_body = status.details.as_ref().map(|details| Duration::from_secs(details.retry_after_seconds.into()));
        Self::Refused { retry_after: header.or(in_body).filter(|delay| !delay.is_zero()), status: status.boxed() }
    }

    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Whether the server says that this very object is not there. A 404 for a missing API says no such thing.
    pub(crate) fn is_absence_of(&self, key: &Key) -> bool {
        let details = self.status().filter(|status| status.code == 404).and_then(|status| status.details.as_ref());
        details.is_some_and(|details| details.name == key.name())
    }

    /// Whether the request is known to have changed nothing.
    pub(crate) fn is_rejection(&self) -> bool {
        self.code().is_some_and(|code| code < 500 && code != 408)
    }

    /// Whether a request built on an outdated view of its object could fail this way.
    pub(crate) fn may_be_outdated(&self) -> bool {
        matches!(self.code(), Some(404 | 409 | 422))
    }

    /// The error for a pass that tried to `verb` an object.
    pub(crate) fn about(&self, verb: &str, kind: &Kind, key: &Key) -> Error {
        let message = format!("cannot {verb} {kind} {key}: {}", self.describe(kind));
        let immutable = |cause: &StatusCause| IMMUTABLE.iter().any(|words| cause.message.contains(words));
        if self.code() == Some(422) && !self.causes().is_empty() && self.causes().iter().all(immutable) {
            return Error::terminal(message).reason("ImmutableField");
        }
        // Even an invalid object is tried again: the rule it broke may be a quota, a policy or a port in use.
        let reason = self.status().map(|status| status.reason.clone()).filter(|reason| !reason.is_empty());
        Error { delay: self.retry_after(), ..Error::retry(message).reason(reason.unwrap_or("ApiError".into())) }
    }

    /// The server and its webhooks may quote what they were sent, so of a Secret's errors only the outline is told.
    fn describe(&self, kind: &Kind) -> String {
        match self.status().filter(|_| kind.is_secret()) {
            Some(status) => {
                let fields = self.causes().iter().map(|cause| format!(" at {}", cause.field)).collect::<String>();
                format!("{}{fields} ({})", status.reason, status.code)
            }
            None => self.to_string(),
        }
    }

    fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused { status, .. } => Some(status),
            _ => None,
        }
    }

    fn causes(&self) -> &[StatusCause] {
        self.status().and_then(|status| status.details.as_ref()).map_or(&[], |details| &details.causes)
    }
}
