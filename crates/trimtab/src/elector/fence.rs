//! The right to write, for as long as it lasts.

use std::{future::poll_fn, pin::pin, task::Poll, time::Instant};

use tokio::sync::watch;

/// One unbroken term of holding a Lease. Once it has lapsed it never opens again: the next term has a new fence.
#[derive(Clone)]
pub(crate) struct Fence(Option<watch::Receiver<Option<Instant>>>);

/// The holder's end of a [`Fence`]. Dropping it closes the fence.
pub(super) struct Grant(watch::Sender<Option<Instant>>);

impl Fence {
    /// For an operator that has no rival.
    pub(crate) const ALWAYS_OPEN: Self = Self(None);

    pub(super) fn closed() -> Self {
        Self(Some(watch::channel(None).1))
    }

    /// Reads the clock itself, so it is right even if the task that renews the Lease has not run for a while.
    pub(crate) fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| time_left(&deadline.borrow()).is_some())
    }

    /// Runs `work` until the fence lapses. It is never polled after that, so it cannot start a request or repeat one.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut lapsed) = (pin!(work), pin!(self.lapsed()));
        poll_fn(|cx| {
            if !self.is_open() {
                return Poll::Ready(None);
            }
            match work.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(Some(output)),
                Poll::Pending => lapsed.as_mut().poll(cx).map(|()| None),
            }
        })
        .await
    }

    async fn lapsed(&self) {
        let Some(mut deadline) = self.0.clone() else { return std::future::pending().await };
        loop {
            let Some(left) = time_left(&deadline.borrow_and_update()) else { return };
            _ = tokio::time::timeout(left, deadline.changed()).await;
        }
    }
}

impl Grant {
    pub(super) fn until(deadline: Instant) -> Self {
        Self(watch::Sender::new(Some(deadline)))
    }

    pub(super) fn fence(&self) -> Fence {
        Fence(Some(self.0.subscribe()))
    }

    /// Returns false if it is too late.
    pub(super) fn extend(&self, until: Instant) -> bool {
        self.0.send_if_modified(|deadline| {
            *deadline = time_left(deadline).map(|_| until);
            deadline.is_some()
        })
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.0.send_replace(None);
    }
}

/// Takes a reference so that the clock is read under the lock: no extension can follow a reader's verdict of "lapsed".
fn time_left(deadline: &Option<Instant>) -> Option<std::time::Duration> {
    deadline.as_ref()?.checked_duration_since(Instant::now())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn a_lapsed_fence_starts_nothing_and_cannot_be_extended() {
        let grant = Grant::until(Instant::now() + Duration::from_millis(10));
        assert_eq!(grant.fence().guard(std::future::pending::<()>()).await, None);
        assert!(!grant.extend(Instant::now() + LONG));
        assert_eq!(grant.fence().guard(async {}).await, None);
    }

    #[tokio::test]
    async fn work_that_becomes_ready_as_the_fence_closes_does_not_go_on() {
        let grant = Grant::until(Instant::now() + LONG);
        let fence = grant.fence();
        assert_eq!(fence.guard(async { 1 }).await, Some(1));
        let closing = async {
            drop(grant);
            tokio::task::yield_now().await;
        };
        assert_eq!(fence.guard(closing).await, None);
    }
}
