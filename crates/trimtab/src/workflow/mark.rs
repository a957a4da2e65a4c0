//! Which step a child belongs to.
//!
//! The mark is stored on the child, so a step can be removed from a cold start and without the inputs that it would
//! need to run. It is the step's name, after those of the steps that it is nested in.

use crate::{format, json::EditableMap};

tokio::task_local! {
    /// Bound to the step's future, so that steps share the pass's context and none can pick up the wrong one.
    static RUNNING: String;
}

/// The mark of the step `name`, in a workflow that runs here.
pub(super) fn of(name: &str) -> String {
    prefix() + &name.replace('%', "%25").replace('/', "%2F")
}

/// The mark of the step, in a workflow that runs here, that a child with this `mark` belongs to.
pub(super) fn owner(mark: &str) -> Option<&str> {
    let prefix = prefix();
    let name = mark.strip_prefix(&prefix)?.split('/').next()?;
    Some(&mark[..prefix.len() + name.len()])
}

fn prefix() -> String {
    RUNNING.try_with(|outer| format!("{outer}/")).unwrap_or_default()
}

pub(super) fn within<F: Future>(name: &str, work: F) -> impl Future<Output = F::Output> + use<F> {
    RUNNING.scope(of(name), work)
}

/// The mark of the step whose code is running.
pub(crate) fn running_step() -> Option<String> {
    RUNNING.try_with(String::clone).ok()
}

/// Gives a child's annotations the mark of the running step, or none outside of a step.
pub(crate) fn mark_child(annotations: &mut EditableMap) {
    match running_step() {
        Some(mark) => annotations.set(format::STEP, &mark),
        None => _ = annotations.remove(format::STEP),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn marks_never_change_and_a_slash_in_a_name_is_not_nesting() {
        assert_eq!(of("a/b%"), "a%2Fb%25");
        assert_eq!(owner("outer/inner"), Some("outer"));
        within("outer", async {
            assert_eq!(of("inner"), "outer/inner");
            assert_eq!([owner("outer/inner/x"), owner("outer"), owner("inner")], [Some("outer/inner"), None, None]);
        })
        .await;
    }
}
