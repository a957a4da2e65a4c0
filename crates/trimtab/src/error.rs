//! The one error type of a pass.

use std::{any::Any, borrow::Cow, fmt, time::Duration};

use crate::pass::Deadline;

/// The result of a reconciler, and of every call on its [`Context`](crate::Context).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass ended early.
///
/// `?` converts any standard error into one that is retried. The reason and the message appear in the primary's
/// `Ready` condition and its Events, so they should not hold secrets or change from pass to pass.
///
/// ```
/// # use trimtab::Error;
/// let waiting = Error::wait("the database is still starting").reason("DatabaseStarting");
/// let hopeless = Error::terminal("spec.size cannot shrink").reason("InvalidSpec");
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) meaning: Meaning,
    pub(crate) reason: Cow<'static, str>,
    pub(crate) message: String,
    pub(crate) delay: Option<Duration>,
    pub(crate) deadline: Option<Deadline>,
}

/// What happens after an [`Error`]. Whatever it says, a change to something the pass looked at starts another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    /// Nothing failed, but the pass cannot go on yet.
    Wait,
    /// The pass failed, and would fail the same way again.
    Terminal,
    /// The pass failed. It is tried again after growing delays, without end.
    Retry,
}

impl Error {
    /// A failure that may go away by itself. The default reason is `Failed`.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(Meaning::Retry, "Failed", &message)
    }

    /// No failure: the pass goes on when something that it looked at changes. The default reason is `Waiting`.
    pub fn wait(message: impl fmt::Display) -> Self {
        Self::new(Meaning::Wait, "Waiting", &message)
    }

    /// A failure that only a change can cure. The default reason is `Invalid`.
    pub fn terminal(message: impl fmt::Display) -> Self {
        Self::new(Meaning::Terminal, "Invalid", &message)
    }

    fn new(meaning: Meaning, reason: &'static str, message: &dyn fmt::Display) -> Self {
        Self { meaning, reason: reason.into(), message: message.to_string(), delay: None, deadline: None }
    }

    /// Sets the `CamelCase` reason for the `Ready` condition.
    #[must_use]
    pub fn reason(mut self, reason: impl Into<Cow<'static, str>>) -> Self {
        self.reason = reason.into();
        self
    }

    /// Runs the next pass after `delay` even if nothing has changed. A retry waits at least this long.
    #[must_use]
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = Some(delay);
        self
    }

    /// One error that names several parts' own, gravest first, and means what the gravest does.
    pub(crate) fn gather<'a>(parts: impl Iterator<Item = (impl fmt::Display, &'a Self)>) -> Option<Self> {
        const NAMED: usize = 8;
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by_key(|(_, error)| std::cmp::Reverse(error.meaning));
        let gravest = parts.first()?.1;

        let mut lines: Vec<_> = parts.iter().take(NAMED).map(|(name, error)| format!("{name}: {error}")).collect();
        lines.extend((parts.len() > NAMED).then(|| format!("and {} more", parts.len() - NAMED)));
        let errors = parts.iter().map(|(_, error)| error);
        // A retry's delay is a least time, and any other a most.
        let delay = match gravest.meaning {
            Meaning::Retry => errors.filter(|error| error.meaning == Meaning::Retry).filter_map(|e| e.delay).max(),
            _ => errors.filter_map(|error| error.delay).min(),
        };
        let deadline = parts.iter().filter_map(|(_, error)| error.deadline).min();
        Some(Self { message: lines.join("; "), delay, deadline, ..gravest.clone() })
    }

    /// This failure and a later one as one, which is retried if either is, and no sooner than either asks.
    pub(crate) fn followed_by(self, later: Self) -> Self {
        let (meaning, delay) = (self.meaning.max(later.meaning), self.delay.max(later.delay));
        Self { meaning, delay, message: format!("{self}; {later}"), ..self }
    }

    /// Whether this is a retry, a wait or a terminal error.
    pub fn meaning(&self) -> Meaning {
        self.meaning
    }

    /// The reason that the `Ready` condition will show.
    pub fn ready_reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// This conversion is why `Error` cannot implement `std::error::Error` itself.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&error))
    }
}

/// An error and its sources on one line.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        // Many errors already quote their source.
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// Stands in for the message of a panic in code that has seen Secrets.
pub(crate) const WITHHELD: &str = "its message is withheld, because it may quote a Secret";

pub(crate) fn text_of(panic: &(dyn Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
}

/// Runs users' code where a panic must not take the caller down.
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code)).ok()
}
