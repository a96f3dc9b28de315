//! How the machine's cores, descriptors and ports are shared out.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that we were given, read before we pin ourselves to the first.
static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).expect("our own CPU affinity");
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
});

/// Call before any thread starts: threads and children inherit the core and the limit.
pub fn prepare() -> Result<()> {
    ensure!(CORES.len() >= 2, "two cores are needed: one for the proxy and one for the load");
    pin(&load_cores())?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    Ok(sched_setaffinity(None, &set)?)
}

pub fn core_count() -> usize {
    CORES.len()
}

pub fn load_cores() -> Vec<usize> {
    vec![CORES[0]]
}

/// Taken from the far end, so the load's core is shared only when there is no other.
pub fn proxy_cores(count: usize) -> Vec<usize> {
    CORES.iter().rev().take(count).copied().collect()
}

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// A loopback address that nobody listens on. Its port is below the ephemeral range, so none of
/// our thousands of clients can take it before the server binds it.
pub fn free_address() -> Result<SocketAddr> {
    const FIRST: u16 = 10_000;
    const COUNT: u16 = 20_000;
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..COUNT).into());
    (0..COUNT)
        .map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, FIRST + NEXT.fetch_add(1, Relaxed) % COUNT)))
        .find(|address| TcpListener::bind(address).is_ok())
        .context("no free port on loopback")
}
