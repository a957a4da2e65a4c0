//! Short log lines for a person who is watching, with each write and each change of status.

use std::{
    fmt,
    io::{IsTerminal, stderr},
    time::Instant,
};

use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields,
        format::{DefaultFields, Writer, debug_fn},
    },
    registry::LookupSpan,
};

use crate::{Result, cli::logging::levels};

pub(super) fn init() -> Result<()> {
    let given = std::env::var("RUST_LOG").unwrap_or_default();
    let levels = levels(&given, "info,trimtab::write=debug,trimtab::status=debug")?;
    let object_only = debug_fn(|writer, field: &Field, value| match field.name() {
        "object" => write!(writer, "{value:?}: "),
        _ => Ok(()),
    });
    let logger =
        tracing_subscriber::fmt().with_env_filter(levels).with_writer(stderr).with_ansi(stderr().is_terminal());
    _ = logger.fmt_fields(object_only).event_format(Line(Instant::now())).try_init();
    Ok(())
}

/// The time, the level, the name of the primary if it is in a pass, and the event.
struct Line(Instant);

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, cx: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        write!(writer, "{:7.2}s {:>5} ", self.0.elapsed().as_secs_f64(), event.metadata().level())?;
        for span in cx.event_scope().into_iter().flatten() {
            span.extensions().get::<FormattedFields<N>>().map_or(Ok(()), |object| writer.write_str(object))?;
        }
        DefaultFields::new().format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
