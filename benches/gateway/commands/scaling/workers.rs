use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Args;
use crate::load::wire::Shape;
use crate::load::{Stream, open_idle};
use crate::report::{Stats, Table};
use crate::rig::{Gateway, Settings, machine};
use crate::round::{self, CPU};

const BUSIEST: &str = "busiest worker %";

pub fn cost(args: &Args, settings: &Settings) -> Result<Table> {
    let start = |name: &str, workers| -> Result<_> {
        Ok((name.to_owned(), Gateway::start(Settings { workers, ..settings.clone() })?))
    };
    let gateways = [start("1 worker", 1)?, start("2 workers", 2)?];
    let mut table = Table::new("workers: the small work", CPU)
        .alternate(args.rounds.count, gateways, |gateway| {
            round::measure(&gateway.stand, &[Stream::SMALL], args.rounds.length())
        })?
        .against_first();
    if machine::core_count() < 3 {
        table.notes.push("The second worker shares its core with the load.".to_owned());
    }
    Ok(table)
}

pub fn spread(args: &Args, settings: &Settings) -> Result<Table> {
    let mut gateway = Gateway::start(Settings { workers: 2, ..settings.clone() })?;
    let mut table = Table::new("spread: connections on each of two workers", BUSIEST);
    let half = args.connections / 2;
    let _old = open_idle(&gateway.stand.target, half, Shape::SMALL)?;
    table.push("before a take-over", by_worker(&gateway)?);
    gateway.take_over()?;
    table.push("after it", by_worker(&gateway)?);
    let _new = open_idle(&gateway.stand.target, half, Shape::SMALL)?;
    table.push("with as many again", by_worker(&gateway)?);
    Ok(table)
}

fn by_worker(gateway: &Gateway) -> Result<Stats> {
    #[derive(Deserialize)]
    struct Listing {
        connections: Vec<Connection>,
    }
    #[derive(Deserialize)]
    struct Connection {
        worker: usize,
    }

    let Listing { connections } = serde_json::from_slice(&gateway.ask("connections")?)?;
    let on = |worker| connections.iter().filter(|it| it.worker == worker).count();
    let (first, second) = (on(0), on(1));
    ensure!(first + second == connections.len(), "the workers are not numbered 0 and 1");
    Ok(Stats::default()
        .with(BUSIEST, 100.0 * first.max(second) as f64 / connections.len() as f64)
        .with("worker 0", first as f64)
        .with("worker 1", second as f64))
}
