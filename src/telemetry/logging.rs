//! Logs go to standard error, as text or as one JSON object a line.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

pub fn install(format: Format, level: Level) {
    // Libraries repeat what we report in better words, so they are heard only when debugging.
    let (ours, libraries) = match level {
        Level::Error => (LevelFilter::ERROR, LevelFilter::OFF),
        Level::Warn => (LevelFilter::WARN, LevelFilter::OFF),
        Level::Info => (LevelFilter::INFO, LevelFilter::OFF),
        Level::Debug => (LevelFilter::DEBUG, LevelFilter::DEBUG),
        Level::Trace => (LevelFilter::TRACE, LevelFilter::TRACE),
    };
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("snigate", ours).with_default(libraries));
    let layer = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    IS_JSON.store(format == Format::Json, Relaxed);
    match format {
        Format::Text => registry.with(layer.with_ansi(takes_colour(&io::stderr()))).init(),
        Format::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
}

/// The last words of a command that failed.
pub fn fatal(message: &str) {
    if IS_JSON.load(Relaxed) {
        tracing::error!("{message}");
    } else {
        _ = writeln!(io::stderr(), "error: {message}");
    }
}

/// Whether a stream is a terminal whose user has not turned colour off.
pub fn takes_colour(stream: &impl io::IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
