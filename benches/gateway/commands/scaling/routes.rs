use anyhow::Result;

use super::Args;
use crate::commands::millis;
use crate::load::{Stream, Target};
use crate::report::{Stats, Table, number};
use crate::rig::{Gateway, Settings, host};
use crate::round::{self, CPU};

/// Clients ask for this many different names, so that a large table does not stay in the cache.
const NAMES_IN_USE: usize = 10_000;

pub fn churn(args: &Args, settings: &Settings) -> Result<Table> {
    let mut gateways = Vec::new();
    for (name, settings) in few_and_many(args, settings) {
        let hosts = (0..settings.routes).step_by(settings.routes.div_ceil(NAMES_IN_USE)).map(host);
        let mut stand = Gateway::start(settings)?.stand;
        stand.target = Target::new(stand.target.address, hosts)?;
        gateways.push((name, stand));
    }
    let table = Table::new("routes: churn", CPU).alternate(args.rounds.count, gateways, |stand| {
        round::measure(stand, &[Stream::CHURN], args.rounds.length())
    })?;
    Ok(table.against_first())
}

pub fn start(args: &Args, settings: &Settings) -> Result<Table> {
    const READY: &str = "ms until ready";
    let variants = few_and_many(args, settings);
    Table::new("routes: start", READY).alternate(args.rounds.fresh, variants, |settings| {
        let gateway = Gateway::start(settings.clone())?;
        Ok(Stats::default()
            .with(READY, millis(gateway.start_time))
            .with("resident MiB", gateway.stand.footprint()?.resident_mib()))
    })
}

fn few_and_many(args: &Args, settings: &Settings) -> [(String, Settings); 2] {
    [10, args.routes as usize]
        .map(|routes| (format!("{} routes", number(routes as f64)), Settings { routes, ..settings.clone() }))
}
