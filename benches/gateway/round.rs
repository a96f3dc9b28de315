//! One measured round of load through one proxy.

use std::time::Duration;

use anyhow::Result;

use crate::load::{Load, Stream};
use crate::report::Stats;
use crate::rig::Stand;

/// Runs `streams` for `length`. The first stream is the one counted and timed; the rest are its
/// background.
///
/// CPU time is read while nothing is in flight, so it covers exactly the operations counted.
pub fn measure(stand: &Stand, streams: &[Stream], length: Duration) -> Result<Stats> {
    let mut load = Load::open(&stand.target, streams)?;
    // Lets socket buffers grow, and the proxy of the previous round finish closing.
    load.run((length / 4).min(Duration::from_millis(500)))?;

    let stopwatch = stand.cpu_stopwatch()?;
    let tally = load.run(length)?;
    let cpu = stopwatch.map(|stopwatch| stopwatch.elapsed()).transpose()?;

    let seconds = tally.elapsed.as_secs_f64();
    let operations = tally.latencies.count() as f64;
    let cpu_seconds = cpu.map(|cpu| cpu.as_secs_f64());
    let mut stats = Stats::default();
    if streams.len() == 1 {
        stats = stats.maybe(CPU, cpu_seconds.map(|cpu| cpu * 1e6 / operations));
    } else {
        stats = stats.with("background ops/s", tally.background as f64 / seconds);
    }
    Ok(stats
        .with("ops/s", operations / seconds)
        .with("p50 µs", tally.latencies.micros(0.5))
        .with(P99, tally.latencies.micros(0.99))
        .maybe("proxy busy %", cpu_seconds.map(|cpu| cpu * 100.0 / seconds)))
}

pub const CPU: &str = "CPU µs/op";
pub const P99: &str = "p99 µs";
