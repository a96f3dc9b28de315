//! Moves a running gateway's sockets and connections into a new process, closing none.
//!
//! Everything moves in batches, and each batch in three steps: the old process offers it, the new
//! one accepts it, and the old one commits. The new process does no I/O on a batch before the
//! commit, and the old one resumes it only if the commit was never sent. So no two processes ever
//! move bytes on one connection, and a failure on either side costs nothing that is uncommitted.
//! What is committed lives and dies with the new process.

mod channel;
mod give;
mod retirement;
mod take;
#[cfg(test)]
mod tests;

use std::{
    net::SocketAddr,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;

pub use give::give;
pub use retirement::{has_retired, record_retirement};
pub use take::{Heir, Inheritance};

use crate::{
    config,
    proxy::{Listener, ParkedState},
    sys,
};

/// The versions of the exchange that this release speaks. A release that adds one keeps the one
/// before it, so that adjacent releases can replace each other in both directions.
const VERSIONS: [u32; 1] = [1];

#[derive(Clone, Debug)]
pub struct Identity {
    pub group: String,
    /// Tells apart the pods that share one control socket.
    pub instance: Option<String>,
}

/// The new process's request. It is the same in every version.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidacy {
    versions: Vec<u32>,
    group: String,
    pub instance: Option<String>,
    network_namespace: Option<u64>,
    /// How many connections its descriptors allow.
    capacity: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    version: u32,
    /// About how many will be offered.
    connections: u32,
}

/// A new process that has been welcomed.
pub struct Successor {
    pub stream: UnixStream,
    pub pid: Option<i32>,
    pub instance: Option<String>,
    /// Keeps any other out.
    pub turn: OwnedSemaphorePermit,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
enum Message {
    /// Offers listening sockets, each under its configured address.
    Sockets {
        sockets: Vec<SocketName>,
    },
    /// Offers connections. Their sockets and held bytes come along, in the same order.
    Connections {
        connections: Vec<Offered>,
    },
    /// Offers nothing more: once this is committed, the old process leaves.
    End,
    Accept,
    Decline {
        reason: String,
    },
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SocketName {
    Listener(SocketAddr),
    Admin(SocketAddr),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Offered {
    state: ParkedState,
    held: [usize; 2],
}

impl Candidacy {
    /// The old process's verdict; a refusal says why.
    pub fn judge(&self, ours: &Identity, connections: u32) -> Result<Welcome, String> {
        let Some(version) = VERSIONS.into_iter().filter(|version| self.versions.contains(version)).max() else {
            return Err(format!(
                "the two processes share no version of the exchange ({VERSIONS:?} and {:?}); upgrade one release at a time, or restart",
                self.versions
            ));
        };
        if self.network_namespace != sys::process::network_namespace() {
            Err("the two processes are in different network namespaces, and a socket cannot leave its own; use hostNetwork".into())
        } else if self.group != ours.group {
            Err(format!(
                "the running gateway is of group {}, the new one of group {}; give each its own --control",
                ours.group, self.group
            ))
        } else if self.capacity < connections {
            Err(format!(
                "the new process has descriptors for {} connections, and {connections} are open; raise its limit (ulimit -n)",
                self.capacity
            ))
        } else {
            Ok(Welcome { version, connections })
        }
    }
}

/// The sockets that a gateway listens on.
#[derive(Clone, Debug)]
pub struct Sockets {
    pub listeners: Vec<Arc<Listener>>,
    pub admin_address: SocketAddr,
    pub admin: Arc<OwnedFd>,
}

impl Sockets {
    pub fn bind(listeners: &[config::Listener], admin: SocketAddr) -> anyhow::Result<Self> {
        Self::reuse_or_bind(listeners, admin, Vec::new())
    }

    fn reuse_or_bind(
        listeners: &[config::Listener],
        admin_address: SocketAddr,
        mut offered: Vec<(SocketName, OwnedFd)>,
    ) -> anyhow::Result<Self> {
        let mut socket_for = |name: SocketName| match offered.iter().position(|(offered, _)| *offered == name) {
            Some(place) => Ok(offered.remove(place).1),
            None => {
                let (SocketName::Listener(address) | SocketName::Admin(address)) = name;
                let flag = if matches!(name, SocketName::Admin(_)) { "--admin" } else { "--listen" };
                sys::socket::bind(address)
                    .with_context(|| format!("cannot listen on {address}; free it, or change it with {flag}"))
            }
        };
        let listeners = listeners
            .iter()
            .map(|config| Ok(Listener::new(config, socket_for(SocketName::Listener(config.address))?)?));
        let listeners = listeners.collect::<anyhow::Result<_>>()?;
        Ok(Self { listeners, admin_address, admin: socket_for(SocketName::Admin(admin_address))?.into() })
    }

    fn named(&self) -> impl Iterator<Item = (SocketName, &OwnedFd)> {
        let listeners =
            self.listeners.iter().map(|listener| (SocketName::Listener(listener.config.address), &listener.socket));
        listeners.chain([(SocketName::Admin(self.admin_address), &*self.admin)])
    }

    /// From here on the kernel queues clients.
    pub fn listen(&self) -> anyhow::Result<()> {
        let listen = |listener: &Arc<Listener>| {
            sys::socket::listen(&listener.socket).with_context(|| format!("cannot listen on {}", listener.bound))
        };
        self.listeners.iter().try_for_each(listen)
    }
}
