use tokio::sync::watch;

/// Shared state whose changes can be awaited. Clones share the state.
#[derive(Debug, Default)]
pub(super) struct Observed<T>(watch::Sender<T>);

impl<T> Observed<T> {
    pub(super) fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.0.borrow())
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut T)) {
        self.0.send_modify(change);
    }

    /// Runs `attempt`, which must change nothing unless it returns something.
    pub(super) fn try_change<R>(&self, attempt: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        let mut outcome = None;
        self.0.send_if_modified(|state| {
            outcome = attempt(state);
            outcome.is_some()
        });
        outcome
    }

    /// Looks now and after every change, until `look` finds something.
    pub(super) async fn until<R>(&self, mut look: impl FnMut(&T) -> Option<R>) -> R {
        self.retry(|| self.read(&mut look)).await
    }

    /// Repeats [`try_change`](Self::try_change) after every change, until it succeeds.
    pub(super) async fn until_changed<R>(&self, mut attempt: impl FnMut(&mut T) -> Option<R>) -> R {
        self.retry(|| self.try_change(&mut attempt)).await
    }

    async fn retry<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> R {
        let mut changes = self.0.subscribe();
        loop {
            if let Some(outcome) = attempt() {
                return outcome;
            }
            // Only fails when there is no sender, and `self` is one.
            let _ = changes.changed().await;
        }
    }
}

impl<T> Clone for Observed<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
