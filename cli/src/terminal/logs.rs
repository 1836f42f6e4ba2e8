//! The log on standard error, as text or as JSON.

use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use pagescan_coordinator::REQUEST_LOG;
use pagescan_server::display::escaped;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

use super::say;
use crate::args::{LogFormat, ServerArgs};

/// Lines with this target are written whatever the filter.
const ALWAYS: &str = "pagescan::process";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// A command that is not a server has only the variable.
pub fn start(server: Option<&ServerArgs>) -> Result<()> {
    let wanted = server.map(|server| server.log.clone()).or_else(|| std::env::var("PAGESCAN_LOG").ok());
    let mut filter = format!("{},{ALWAYS}=info", wanted.as_deref().unwrap_or("warn"));
    if server.is_some_and(|server| server.access.is_some()) {
        filter += &format!(",{REQUEST_LOG}=info");
    }
    let filter = EnvFilter::try_new(filter).context("the log's filter is not one like info or warn,pagescan=debug")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).log_internal_errors(false);
    match FORMAT.get_or_init(|| server.map_or(LogFormat::Text, |server| server.log_format)) {
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => {
            // Whatever a statement or a file's name holds, an event is one line.
            let fields = debug_fn(|out, field, value| match (field.name(), escaped(&format!("{value:?}"))) {
                ("message", text) => out.write_str(&text),
                (name, text) => write!(out, "{name}={text}"),
            });
            log.fmt_fields(fields.delimited(" ")).with_ansi(stderr().is_terminal()).init();
        }
    }
    Ok(())
}

/// Says where a server listens, or that it is ready or draining.
pub fn announce(message: &str) {
    match FORMAT.get() {
        Some(LogFormat::Json) => tracing::info!(target: ALWAYS, "{message}"),
        _ => say(message),
    }
}

pub fn report_error(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(LogFormat::Json) => tracing::error!(target: ALWAYS, "{error:#}"),
        _ => say(format_args!("error: {error:#}")),
    }
}
