//! Asking a running operator to explain itself.

use super::Monitor;
use crate::explain::{Finding, Subject};

impl Monitor {
    /// Why the primary `name` last woke, what its passes read, wrote and skipped, and what it waits for, as the
    /// `explain` subcommand prints it. The name is `namespace/name`, or a name in any namespace.
    ///
    /// The words are for people, and may change.
    pub fn explain(&self, name: &str) -> Option<String> {
        let (finding, document) = self.with_subject(|subject| subject.explain(name)).ok()?;
        (finding != Finding::Unknown).then(|| document.to_string())
    }

    pub(crate) fn with_subject<T>(
        &self,
        ask: impl FnOnce(&Subject<'_>) -> Result<T, &'static str>,
    ) -> Result<T, &'static str> {
        let assembly = self.assembly().ok_or("the operator is not running yet")?;
        ask(&Subject {
            name: &assembly.name,
            shared: &assembly.shared,
            plans: &assembly.plans,
            elector: assembly.elector.as_deref(),
            may_write: self.is_leader(),
            readiness: self.readiness(),
        })
    }
}
