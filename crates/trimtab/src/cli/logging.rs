//! Where `tracing` goes. `RUST_LOG` overrides the levels, and a logger that the program has set up already stays.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{IsTerminal, stderr},
};

use clap::{Args, ValueEnum};
use tracing_subscriber::{EnvFilter, fmt};

use crate::{
    Result,
    error::{WITHHELD, text_of},
};

#[derive(Args)]
pub(super) struct LogArgs {
    /// A level, or levels by module such as info,trimtab::write=debug
    #[arg(long, env = "RUST_LOG", value_name = "LEVELS", default_value = "info")]
    log_level: String,

    /// With auto, text on a terminal and JSON otherwise
    #[arg(long, env = "LOG_FORMAT", value_name = "FORMAT", default_value = "auto")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Auto,
    Text,
    Json,
}

/// Text for a person at a terminal, JSON for a collector.
pub(super) fn for_production(LogArgs { log_level, log_format }: &LogArgs) -> Result<()> {
    let logger = fmt().with_env_filter(levels(log_level, "info")?).with_writer(stderr);
    let terminal = stderr().is_terminal();
    _ = if *log_format == Format::Text || (*log_format == Format::Auto && terminal) {
        logger.with_ansi(terminal).try_init()
    } else {
        logger.json().flatten_event(true).with_span_list(false).try_init()
    };
    Ok(())
}

/// For a command whose output says all that a log would.
pub(super) fn on_request() -> Result<()> {
    let log_level = std::env::var("RUST_LOG").unwrap_or_default();
    if log_level.is_empty() { Ok(()) } else { for_production(&LogArgs { log_level, log_format: Format::Text }) }
}

/// The default hook would print a panic's message whatever it quotes, and not as JSON.
pub(super) fn log_panics(withhold_messages: bool) {
    std::panic::set_hook(Box::new(move |panic| {
        let text = if withhold_messages { WITHHELD } else { text_of(panic.payload()) };
        let backtrace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        tracing::error!(at = panic.location().map(display), backtrace = backtrace.map(display), "panicked: {text}");
    }));
}

/// `given`, or `default` if that is empty. Unless it is asked for by name, the client is silent: it would repeat every
/// connection error in words of its own. Warnings show unless a plain level says otherwise, because any other word,
/// such as `warning`, is taken for a module and would silence the rest.
pub(super) fn levels(given: &str, default: &str) -> Result<EnvFilter> {
    let levels = if given.is_empty() { default } else { given };
    EnvFilter::try_new(format!("warn,kube_client=off,{levels}")).map_err(super::failed("the log level is not valid"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_level_hides_warnings() {
        let has = |given, directive| levels(given, "info").unwrap().to_string().split(',').any(|it| it == directive);
        assert!(has("warning", "warn") && has("trimtab::write=debug", "warn") && has("", "info"));
        assert!(has("error", "error") && !has("error", "warn") && !has("off", "warn"));
    }
}
