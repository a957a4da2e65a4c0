use std::{
    io::stdin,
    process,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

/// How often the reconciler has been called.
#[derive(Clone, Debug, Default)]
pub struct Passes(Arc<AtomicU64>);

impl Passes {
    /// Answers each line of input with the count, and ends the process when the driver has gone.
    pub fn reported() -> Self {
        let passes = Self::default();
        let count = passes.clone();
        thread::spawn(move || {
            stdin().lines().map_while(Result::ok).for_each(|_| println!("{}", count.get()));
            process::exit(0)
        });
        passes
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts one.
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}
