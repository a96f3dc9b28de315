//! What `--batch-window` saves, and what it costs a client that waits for each reply.

use anyhow::Result;

use super::Args;
use crate::load::Stream;
use crate::report::Table;
use crate::rig::{Gateway, Settings};
use crate::round;

pub fn latency(args: &Args, settings: &Settings) -> Result<Table> {
    let works: [(&str, &[Stream]); 4] = [
        ("1 small client", &[Stream::PING]),
        ("24 small clients", &[Stream::SMALL.with_clients(24)]),
        ("1 small client beside 1 that fetches", &[Stream::PING, Stream::FETCH.with_clients(1)]),
        ("8 clients that fetch", &[Stream::FETCH]),
    ];
    let mut subjects = Vec::new();
    for (work, streams) in works {
        for (name, flags) in [("off", &["--batch-window=0"][..]), ("on", &[])] {
            let stand = Gateway::start(Settings { flags, ..settings.clone() })?.stand;
            subjects.push((format!("{work}, {name}"), (stand, streams)));
        }
    }
    Table::new("batching: off, and at its default", "p50 µs").alternate(
        args.rounds.count,
        subjects,
        |(stand, streams)| round::measure(stand, streams, args.rounds.length()),
    )
}
