//! Logs go to standard error, as text or as one JSON object a line. Logging never blocks, on any thread.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{self, Write},
    panic::PanicHookInfo,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

pub use super::log_queue::flush;
use super::log_queue::{self, Writer};
use crate::model::text::printable;

/// Like `tracing::warn!`, but only the first time that this line of code is reached: for a fallback, or for an error
/// that is otherwise ignored. After that it costs one atomic load, so workers may use it.
macro_rules! warn_once {
    ($($arguments:tt)+) => {{
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        static LOGGED: AtomicBool = AtomicBool::new(false);
        if !LOGGED.load(Relaxed) && !LOGGED.swap(true, Relaxed) {
            tracing::warn!($($arguments)+);
        }
    }};
}
pub(crate) use warn_once;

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
    let layer = fmt::layer().with_writer(|| Writer).with_target(false).log_internal_errors(false);
    IS_JSON.store(format == Format::Json, Relaxed);
    match format {
        Format::Text => registry.with(layer.with_ansi(takes_colour(&io::stderr()))).init(),
        Format::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
    if let Err(error) = log_queue::start() {
        tracing::warn!(%error, "cannot start the log's thread, so a slow reader of the log will hold the gateway up");
    }
}

/// Reports a panic as one line in the log's format. `RUST_BACKTRACE=1` adds the stack.
pub fn log_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let has_backtrace = backtrace.status() == BacktraceStatus::Captured;
    tracing::error!(
        thread = thread::current().name(),
        location = panic.location().map(ToString::to_string),
        backtrace = has_backtrace.then(|| backtrace.to_string()),
        "panicked: {}",
        printable(panic.payload_as_str().unwrap_or("no message"))
    );
}

/// The last words of a command that failed.
pub fn fatal(message: &str) {
    if IS_JSON.load(Relaxed) {
        tracing::error!("{message}");
    } else {
        _ = Writer.write_all(format!("error: {message}\n").as_bytes());
    }
}

/// Whether a stream is a terminal whose user has not turned colour off.
pub fn takes_colour(stream: &impl io::IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
