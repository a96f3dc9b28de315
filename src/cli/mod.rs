//! The command line. Exit status: 0 fine, 1 a failure or a finding, 2 bad usage or configuration.

mod check;
mod commands;
mod demo;
mod logging;
mod run;
mod table;
mod top;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use crate::text::printable;

/// Puts a whole Kafka cluster behind one port: routes TLS by its server name, without terminating it.
#[derive(Parser)]
#[command(name = "snigate", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Run(Box<run::Options>),
    /// Run the gateway in front of three built-in TLS servers, and show each name reaching its own
    Demo {
        /// Exit after showing it
        #[arg(long)]
        once: bool,
    },
    /// Validate a config file offline, and print its routes
    Check {
        #[arg(value_name = "FILE")]
        file: PathBuf,
    },
    #[command(flatten)]
    Control(commands::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Why a command did not succeed.
#[derive(Debug)]
enum Failure {
    /// It has printed what it found.
    Finding,
    Error(anyhow::Error),
    Usage(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Failure {
    fn usage(error: impl Into<anyhow::Error>) -> Self {
        Self::Usage(error.into())
    }
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(options) => run::run(*options),
        Command::Demo { once } => demo::demo(once),
        Command::Check { file } => check::check(&file),
        Command::Control(command) => command.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "snigate", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    };
    let (status, error) = match result {
        Ok(()) => (0, None),
        Err(Failure::Finding) => (1, None),
        Err(Failure::Error(error)) => (1, Some(error)),
        Err(Failure::Usage(error)) => (2, Some(error)),
    };
    if let Some(error) = error {
        logging::fatal(&printable(&format!("{error:#}")));
    }
    ExitCode::from(status)
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Whether a stream is a terminal whose user has not turned colour off.
fn takes_colour(stream: &impl io::IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The control side: one thread, so a relist competes with no worker for a lock.
fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
