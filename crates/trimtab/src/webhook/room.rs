//! The memory that the bodies of requests may take together.

use std::sync::Arc;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

pub(super) const MIB: u32 = 1 << 20;
/// Nearly every request is below this. These have room of their own, so that no long list or stalled upload holds up
/// the cluster's writes.
const SMALL: u32 = MIB / 8;
const FOR_SMALL: u32 = 64 * MIB;
const FOR_LARGE: u32 = 128 * MIB;

pub(super) struct Room {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Room {
    pub(super) fn new() -> Self {
        let [small, large] = [FOR_SMALL, FOR_LARGE].map(|bytes| Arc::new(Semaphore::new(bytes as usize)));
        Self { small, large }
    }

    pub(super) async fn reserve(&self, bytes: u32) -> Result<OwnedSemaphorePermit, AcquireError> {
        let pool = if bytes <= SMALL { &self.small } else { &self.large };
        pool.clone().acquire_many_owned(bytes).await
    }

    pub(super) async fn until_empty(&self) {
        _ = tokio::join!(self.small.acquire_many(FOR_SMALL), self.large.acquire_many(FOR_LARGE));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn large_requests_wait_for_each_other_and_hold_up_no_small_one() {
        let room = Room::new();
        let all = room.reserve(FOR_LARGE).now_or_never().unwrap();
        assert!(room.reserve(SMALL + 1).now_or_never().is_none());
        let small = room.reserve(SMALL).now_or_never().unwrap();

        drop(all);
        assert!(room.until_empty().now_or_never().is_none());
        drop(small);
        assert!(room.until_empty().now_or_never().is_some());
    }
}
