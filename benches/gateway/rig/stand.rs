//! A backend of its own and, unless clients go direct, one proxy in front of it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::time::timeout;

use super::backend::{Admission, Backend};
use super::process::Process;
use super::procfs::{CpuStopwatch, Footprint};
use crate::load::wire::Shape;
use crate::load::{self, Client, PATIENCE, Target};

pub struct Stand {
    pub target: Target,
    // Dropped before the proxy, so that TIME_WAIT falls on its port and not on ephemeral ones.
    pub backend: Backend,
    proxy: Option<Process>,
    directory: TempDir,
}

impl Stand {
    pub fn direct(admission: Admission) -> Result<Self> {
        let backend = Backend::start(admission)?;
        Ok(Self {
            target: Target::new(backend.address, [super::host(0)])?,
            backend,
            proxy: None,
            directory: tempfile::tempdir()?,
        })
    }

    /// A place for the proxy's files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts a proxy that will listen on `address`, and returns the one that was there before.
    pub(super) fn spawn_proxy(&mut self, command: Command, address: SocketAddr) -> Result<Option<Process>> {
        self.target.address = address;
        Ok(self.proxy.replace(Process::spawn(command)?))
    }

    /// Waits until a client gets through to the backend.
    pub(super) fn wait_until_serving(&mut self) -> Result<()> {
        let target = self.target.clone();
        self.proxy()?.wait_until("a client gets a reply", || {
            let target = target.clone();
            let visit = async move { timeout(PATIENCE, Client::visit(&target, Shape::SMALL)).await };
            Ok(matches!(load::run(visit), Ok(Ok(()))))
        })
    }

    pub(super) fn proxy(&mut self) -> Result<&mut Process> {
        self.proxy.as_mut().context("a direct connection has no proxy")
    }

    pub fn proxy_pid(&self) -> Option<u32> {
        self.proxy.as_ref().map(Process::pid)
    }

    pub fn cpu_stopwatch(&self) -> Result<Option<CpuStopwatch>> {
        self.proxy_pid().map(CpuStopwatch::start).transpose()
    }

    pub fn footprint(&self) -> Result<Footprint> {
        Footprint::of(self.proxy_pid().context("a direct connection has no proxy")?)
    }
}
