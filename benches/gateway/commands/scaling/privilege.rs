use anyhow::Result;
use rustix::process::geteuid;

use super::Args;
use crate::load::Stream;
use crate::report::Table;
use crate::rig::{Gateway, Settings};
use crate::round::{self, CPU};

/// Enough to want more 1 MiB pipes than the kernel grants an ordinary user by default.
const MANY_FETCHERS: usize = 256;

pub fn fetch(args: &Args, settings: &Settings) -> Result<Table> {
    // Each user's name, and whether it takes dropping privileges to become it.
    let users: &[_] = if geteuid().is_root() { &[("root", false), ("nobody", true)] } else { &[("not root", false)] };
    let mut variants = Vec::new();
    for clients in [Stream::FETCH.clients, MANY_FETCHERS] {
        for &(user, unprivileged) in users {
            let settings = Settings { unprivileged, ..settings.clone() };
            variants.push((format!("{user}, {clients} clients"), (settings, clients)));
        }
    }
    let table = Table::new("privilege: the fetch work", CPU);
    table.alternate(args.rounds.count, variants, |(settings, clients)| {
        // One at a time: the allowance is the user's, and a resting gateway's pool would use it up.
        let gateway = Gateway::start(settings.clone())?;
        let stream = Stream::FETCH.with_clients(*clients);
        let stats = round::measure(&gateway.stand, &[stream], args.rounds.length())?;
        let metrics = gateway.scrape()?;
        let spliced = metrics.sum("snigate_spliced_bytes_total") / metrics.sum("snigate_bytes_total");
        Ok(stats.with("spliced %", 100.0 * spliced))
    })
}
