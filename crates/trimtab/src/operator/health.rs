//! What the probes check besides the watches: that the internal tasks still run, and whatever the user adds.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use slab::Slab;

use crate::error::contain;

const BEAT: Duration = Duration::from_secs(1);
/// Long enough for any stall that ends by itself, such as a throttled container's.
const WEDGED_AFTER: Duration = Duration::from_secs(30);

/// A user's check, with its name.
pub(super) struct Check(pub(super) String, pub(super) Box<dyn Fn() -> Result<(), String> + Send + Sync>);

impl Check {
    pub(super) fn problem(&self) -> Option<String> {
        let problem = contain(&self.1).unwrap_or_else(|| Err("the check panicked".into())).err()?;
        Some(format!("{}: {problem}", self.0))
    }
}

/// When each internal task last had its turn. All their waits have deadlines, so one that gets its turns is at work.
#[derive(Clone, Default)]
pub(super) struct Pulses(Arc<Mutex<Slab<(String, Instant)>>>);

impl Pulses {
    /// Runs `task` with a pulse, which stops if the task blocks or no thread is free for it.
    pub(super) async fn attach<T>(&self, name: String, task: impl Future<Output = T>) -> T {
        let slot = self.0.lock().insert((name, Instant::now()));
        let mut task = std::pin::pin!(task);
        loop {
            match tokio::time::timeout(BEAT, &mut task).await {
                Ok(output) => {
                    self.0.lock().remove(slot);
                    return output;
                }
                Err(_) => self.0.lock()[slot].1 = Instant::now(),
            }
        }
    }

    pub(super) fn problems(&self) -> Vec<String> {
        let pulses = self.0.lock();
        let wedged = pulses.iter().map(|(_, pulse)| pulse).filter(|(_, beat)| beat.elapsed() > WEDGED_AFTER);
        wedged.map(|(task, beat)| format!("{task}: wedged for {:.0?}", beat.elapsed())).collect()
    }
}
