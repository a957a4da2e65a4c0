//! Tests for your operator, on a real local cluster. It needs the feature `testing`.
//!
//! ```no_run
//! # use k8s_openapi::api::core::v1::ConfigMap;
//! # fn operator() -> trimtab::Operator { trimtab::Operator::new("greeter") }
//! use trimtab::testing::Harness;
//!
//! # async fn test() {
//! let trial = Harness::new(operator).start().await;
//! trial.apply_files("samples").await;
//! trial.settle().await;
//! assert!(trial.get::<ConfigMap>("hello").await.is_some());
//!
//! trial.assert_restart_writes_nothing().await;
//! trial.assert_deletion_leaves_nothing().await;
//! # }
//! ```
//!
//! A [`Harness`] says what to run. A [`Trial`] is one run of it, under its own role, in a [`Sandbox`]: a namespace with
//! a fault proxy before it. Whatever goes wrong is a panic, and no wait lasts longer than 90 seconds.

mod checks;
mod harness;
mod outcome;
mod report;
mod running;
mod sandbox;
mod survey;
mod sweep;
mod trial;

use std::{fmt, time::Duration};

/// The control plane and the fault proxy that the kit is built on.
pub use trimtab_cluster as cluster;

pub use self::{
    harness::Harness,
    running::Running,
    sandbox::{Sandbox, Typed},
    trial::Trial,
};

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(25);

/// Fails the test instead of hanging it.
pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.or_fail("it took too long")
}

/// Polls until `check` succeeds, for an outcome that [`Trial::settle`] does not wait for, such as a timer's.
pub async fn eventually<T, E: fmt::Debug>(mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(found) => return found,
            Err(last) => assert!(tokio::time::Instant::now() < deadline, "gave up waiting; last saw {last:#?}"),
        }
        tokio::time::sleep(POLL).await;
    }
}

/// `expect`, with the error in words.
trait OrFail<T> {
    fn or_fail(self, what: impl fmt::Display) -> T;
}

impl<T, E: Into<crate::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self, what: impl fmt::Display) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{what}: {}", error.into()),
        }
    }
}
