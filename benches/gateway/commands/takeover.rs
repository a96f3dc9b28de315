//! Connections with checked traffic on them, moved from process to process.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::Value;

use super::{Common, millis};
use crate::load::{Crowd, Habits};
use crate::report::{Row, Stats, Table, number};
use crate::rig::{Gateway, Settings};

const TRANSFER: &str = "transfer ms";
const LOGGED_PAUSE: &str = "longest pause ms, logged";
const SEEN_PAUSE: &str = "slowest reply ms";
const WATCH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    #[arg(long, default_value_t = 9000)]
    connections: usize,
    /// The mean rest between the messages of one connection, in milliseconds.
    #[arg(long, value_name = "MS", default_value_t = 1000)]
    rest_ms: u64,
    /// How many take-overs follow one another.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    #[arg(long, default_value_t = 1)]
    workers: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let (mut report, settings) = args.common.begin_alone()?;
    let mut gateway = Gateway::start(Settings { workers: args.workers, ..settings })?;
    let rest = Duration::from_millis(args.rest_ms);
    let habits = Habits { rest, large_share: 0.0, reconnects: false };
    let crowd = Crowd::gather(&gateway.stand.target, args.connections, habits)?;
    sleep(WATCH);

    let rounds = (0..args.rounds).map(|_| take_over(&mut gateway, &crowd));
    let row = Row { name: "snigate".to_owned(), rounds: rounds.collect::<Result<_>>()? };
    let title = format!("take-over: {} connections", number(args.connections as f64));
    let mut table = Table::new(title, TRANSFER);
    for (stat, limit) in [(TRANSFER, 2000.0), (LOGGED_PAUSE, 50.0), (SEEN_PAUSE, 50.0)] {
        let worst = row.values(stat).fold(0.0, f64::max);
        let finding = format!("Worst round, {stat}: {}", number(worst));
        table.goal(&finding, &format!("under {}", number(limit)), worst < limit);
    }
    table.rows.push(row);

    let account = crowd.finish();
    let finding = format!(
        "Over {} take-overs, {} connections lost, {} of them to changed bytes",
        args.rounds, account.lost, account.corrupted,
    );
    table.goal(&finding, "0", account.lost == 0);
    report.add(table)?;
    ensure!(account.lost == 0, "connections were lost");
    Ok(())
}

fn take_over(gateway: &mut Gateway, crowd: &Crowd) -> Result<Stats> {
    crowd.take_slowest();
    sleep(WATCH);
    let slowest_at_rest = crowd.take_slowest();
    let handover = gateway.take_over()?;
    // A message that was held up counts only once its echo is back.
    sleep(WATCH);
    Ok(Stats::default()
        .with(TRANSFER, field(&handover.took_over, "elapsed_ms")?)
        .with("start to exit ms", millis(handover.elapsed))
        .with(LOGGED_PAUSE, field(&handover.handed_over, "longest_pause_ms")?)
        .with(SEEN_PAUSE, millis(crowd.take_slowest()))
        .with("at rest ms", millis(slowest_at_rest))
        .with("handed over", field(&handover.handed_over, "connections")?)
        .with("taken", field(&handover.took_over, "connections")?))
}

fn field(line: &Value, name: &str) -> Result<f64> {
    // `tracing` writes a `u128`, which is what `as_millis` returns, as a string.
    let value = line[name].as_f64().or_else(|| line[name].as_str()?.parse().ok());
    value.with_context(|| format!("no number {name} in {line}"))
}
