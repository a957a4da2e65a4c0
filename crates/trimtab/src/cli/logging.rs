//! Where `tracing` goes. `RUST_LOG` overrides the levels, and a logger that the program has set up already stays.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::{EnvFilter, fmt};

use crate::Result;

/// Text for a person at a terminal, JSON for a collector.
pub(super) fn for_production() -> Result<()> {
    let logger = fmt().with_env_filter(levels("info")?).with_writer(stderr);
    _ = if stderr().is_terminal() {
        logger.try_init()
    } else {
        logger.json().flatten_event(true).with_span_list(false).try_init()
    };
    Ok(())
}

/// Short lines, with each write and each change of status.
#[cfg(feature = "dev")]
pub(super) fn for_development() -> Result<()> {
    let levels = levels("info,trimtab::write=debug,trimtab::status=debug")?;
    let logger = fmt().with_env_filter(levels).with_writer(stderr).with_ansi(stderr().is_terminal());
    _ = logger.compact().with_target(false).with_level(true).with_timer(fmt::time::uptime()).try_init();
    Ok(())
}

fn levels(default: &str) -> Result<EnvFilter> {
    let levels = std::env::var("RUST_LOG").ok().filter(|levels| !levels.is_empty());
    EnvFilter::try_new(levels.as_deref().unwrap_or(default)).map_err(super::failed("RUST_LOG is not valid"))
}
