//! The command line. Exit status: 0 fine, 1 a failure or a finding, 2 bad usage or configuration.

mod await_start;
mod check;
mod commands;
mod demo;
mod table;
mod top;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    app::{self, Failure},
    model::text::printable,
    telemetry::logging,
};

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
    Run(Box<app::Options>),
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
    /// Wait until the process of this instance would hear a SIGTERM, for a preStop hook
    #[command(hide = true)]
    AwaitStart(await_start::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(options) => app::run(*options),
        Command::Demo { once } => demo::demo(once),
        Command::Check { file } => check::check(&file),
        Command::Control(command) => command.run(),
        Command::AwaitStart(args) => await_start::await_start(&args),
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
    logging::flush();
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
