//! snigate beside other proxies, on the same work in the same run.

mod work;

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::{Common, Rounds};
use crate::load::wire::Shape;
use crate::load::{Stream, open_idle};
use crate::report::{Row, Stats, Table, number};
use crate::rig::backend::Admission;
use crate::rig::{Contender, Proxy, Stand};
use crate::round;
use work::{MEMORY, Work};

const DESCRIPTORS: &str = "descriptors/connection";
const MOVED_BEFORE_IDLE: Shape = Shape::each_way(64 << 10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    rounds: Rounds,
    #[arg(long, value_delimiter = ',', default_value = "fetch,produce,small,churn,idle,mixed")]
    works: Vec<Work>,
    /// Those that are not on PATH are left out.
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "direct,snigate,haproxy-splice,haproxy,nginx,traefik,envoy")]
    proxies: Vec<Proxy>,
    /// The numbers of connections for the idle work.
    #[arg(long, value_delimiter = ',', default_value = "3000,9000")]
    idle: Vec<usize>,
    /// Run each work through each proxy once, for this long, and print the proxy's pid first: for
    /// perf and strace.
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    hold: Option<u64>,
}

pub fn run(args: &Args) -> Result<()> {
    let (mut report, contenders) = args.common.begin_with(&args.proxies)?;
    for &work in &args.works {
        if let Some(streams) = work.streams() {
            report.add(judge(timed(args, work, streams, &contenders)?, work, &contenders))?;
        } else {
            for &count in &args.idle {
                report.add(judge(idle(args, count, &contenders)?, work, &contenders))?;
            }
        }
    }
    Ok(())
}

impl Args {
    /// The number of rounds and their length, which `--hold` overrides.
    fn schedule(&self, count: u32, length: Duration) -> (u32, Duration) {
        self.hold.map_or((count, length), |seconds| (1, Duration::from_secs(seconds)))
    }

    fn announce(&self, contender: &Contender, stand: &Stand) {
        if let (Some(seconds), Some(pid)) = (self.hold, stand.proxy_pid()) {
            println!("Holding {} for {seconds} s: pid {pid}\n", contender.name);
        }
    }
}

fn timed(args: &Args, work: Work, streams: &[Stream], contenders: &[Contender]) -> Result<Table> {
    let length = args.rounds.length() * work.round_stretch();
    let (rounds, length) = args.schedule(args.rounds.count, length);
    let stands = contenders
        .iter()
        .map(|it| Ok((it.name.clone(), (it, it.start(Admission::OPEN)?))))
        .collect::<Result<Vec<_>>>()?;
    Table::new(work.title(), work.headline()).alternate(rounds, stands, |(contender, stand)| {
        args.announce(contender, stand);
        round::measure(stand, streams, length)
    })
}

/// Each round has a fresh process, since one that has been full reuses its memory.
fn idle(args: &Args, count: usize, contenders: &[Contender]) -> Result<Table> {
    let (rounds, rest) = args.schedule(args.rounds.fresh, Duration::from_secs(1));
    let title = format!("{}, {} of them", Work::Idle.title(), number(count as f64));
    let proxies = contenders.iter().filter(|it| it.is_snigate() || it.is_peer());
    let proxies = proxies.map(|it| (it.name.clone(), it));
    Table::new(title, MEMORY).alternate(rounds, proxies, |contender| {
        let stand = contender.start(Admission::OPEN)?;
        let empty = stand.footprint()?;
        let _connections = open_idle(&stand.target, count, MOVED_BEFORE_IDLE)?;
        args.announce(contender, &stand);
        sleep(rest);
        let full = stand.footprint()?;
        // Before the clients, or each would leave an ephemeral port in TIME_WAIT.
        drop(stand);
        Ok(Stats::default()
            .with(MEMORY, (full.anonymous_kib - empty.anonymous_kib) / count as f64)
            .with(DESCRIPTORS, (full.descriptors - empty.descriptors) / count as f64)
            .with("resident MiB, empty", empty.resident_mib())
            .with("resident MiB, full", full.resident_mib()))
    })
}

/// Notes how each build of snigate stands against the best peer, and against the first build.
fn judge(mut table: Table, work: Work, contenders: &[Contender]) -> Table {
    let rows = std::mem::take(&mut table.rows);
    let rows_of = |wanted: fn(&Contender) -> bool| -> Vec<&Row> {
        let is_wanted = |row: &&Row| contenders.iter().any(|it| it.name == row.name && wanted(it));
        rows.iter().filter(is_wanted).collect()
    };
    let stat = table.headline;
    let cost = |row: &Row| row.median(stat).unwrap_or(f64::INFINITY);
    let best = rows_of(Contender::is_peer).into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
    let builds = rows_of(Contender::is_snigate);

    for (index, build) in builds.iter().enumerate() {
        if let Some((ratio, finding)) = best.and_then(|best| build.compare(best, stat)) {
            table.goal(&finding, &format!("at most {}", work.goal()), ratio <= work.goal());
        }
        if let Some(descriptors) = build.median(DESCRIPTORS) {
            let finding = format!("{}: {descriptors:.2} descriptors a connection", build.name);
            // A pool of pipes is a fixed cost, which shows here as a small fraction.
            table.goal(&finding, "2", descriptors < 2.1);
        }
        if index > 0 {
            table.notes.extend(build.compare(builds[0], stat).map(|(_, it)| it + "."));
        }
    }
    Table { rows, ..table }
}
