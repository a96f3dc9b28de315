use anyhow::Result;

use super::Args;
use crate::load::wire::Shape;
use crate::load::{Stream, open_idle};
use crate::report::{Table, number};
use crate::rig::{Gateway, Settings};
use crate::round::{self, CPU};

pub fn busy(args: &Args, settings: &Settings) -> Result<Table> {
    let stand = Gateway::start(settings.clone())?.stand;
    let streams = [Stream::SMALL.clients, 10 * Stream::SMALL.clients]
        .map(|clients| (format!("{clients} busy"), Stream::SMALL.with_clients(clients)));
    let table = Table::new("connections: the small work on more of them", CPU).alternate(
        args.rounds.count,
        streams,
        |stream| round::measure(&stand, &[*stream], args.rounds.length()),
    )?;
    Ok(table.against_first())
}

pub fn idle(args: &Args, settings: &Settings) -> Result<Table> {
    let mut gateways = Vec::new();
    for count in [args.connections / 10, args.connections] {
        let stand = Gateway::start(settings.clone())?.stand;
        let connections = open_idle(&stand.target, count, Shape::SMALL)?;
        gateways.push((format!("{} idle", number(count as f64)), (stand, connections)));
    }
    let table = Table::new("connections: the small work beside idle ones", CPU).alternate(
        args.rounds.count,
        gateways,
        |(stand, _)| {
            let stats = round::measure(stand, &[Stream::SMALL], args.rounds.length())?;
            Ok(stats.with("resident MiB", stand.footprint()?.resident_mib()))
        },
    )?;
    Ok(table.against_first())
}
