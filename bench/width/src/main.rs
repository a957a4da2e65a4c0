//! Times each of trimtab's features through the call that users make, on a small and a large input.
//!
//! The driver gives it an empty cluster and the large size. It prints a line for each figure: the feature, the size
//! and the CPU seconds, separated by tabs.

mod crowds;
mod passes;
mod stage;

use anyhow::{Context, Result};

use self::stage::Stage;

/// One thread does everything, so that its CPU time is the operator's.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let large: usize = std::env::args().nth(1).context("the large size is missing")?.parse()?;
    let client = kube::Client::try_default().await?;
    for (name, scale) in [("small", large.div_ceil(100)), ("large", large)] {
        let stage = Stage::set(client.clone(), name, scale).await?;
        passes::reads(&stage).await?;
        crowds::readers_of_one(&stage).await?;
        crowds::pollers(&stage).await?;
        crowds::namespaces(&stage, scale.div_ceil(20)).await?;
        passes::children(&stage, scale.div_ceil(5)).await?;
        passes::workflow(&stage, scale.div_ceil(50)).await?;
        passes::skipped_apply(&stage, if name == "small" { 1_000 } else { 900_000 }).await?;
    }
    Ok(())
}
