//! The sockets that a gateway listens on: bound afresh, or taken over.

use std::{io, net::SocketAddr, os::fd::OwnedFd, sync::Arc};

use anyhow::Context;

use crate::{api::take_over::SocketName, model::listener::Listener, sys};

/// A bound socket that clients connect to.
#[derive(Debug)]
pub struct ListeningSocket {
    pub config: Arc<Listener>,
    pub socket: OwnedFd,
    /// Differs from the configured address for port 0, and without IPv6.
    pub bound: SocketAddr,
}

impl ListeningSocket {
    pub fn new(config: &Listener, socket: OwnedFd) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { config: Arc::new(config.clone()), bound: sys::socket::local_address(&socket)?, socket }))
    }
}

/// The sockets that a gateway listens on.
#[derive(Clone, Debug)]
pub struct Sockets {
    pub listeners: Vec<Arc<ListeningSocket>>,
    pub admin_address: SocketAddr,
    pub admin: Arc<OwnedFd>,
}

impl Sockets {
    pub fn bind(listeners: &[Listener], admin: SocketAddr) -> anyhow::Result<Self> {
        Self::reuse_or_bind(listeners, admin, Vec::new())
    }

    pub fn reuse_or_bind(
        listeners: &[Listener],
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
            .map(|config| Ok(ListeningSocket::new(config, socket_for(SocketName::Listener(config.address))?)?));
        let listeners = listeners.collect::<anyhow::Result<_>>()?;
        Ok(Self { listeners, admin_address, admin: socket_for(SocketName::Admin(admin_address))?.into() })
    }

    pub fn named(&self) -> impl Iterator<Item = (SocketName, &OwnedFd)> {
        let listeners =
            self.listeners.iter().map(|listener| (SocketName::Listener(listener.config.address), &listener.socket));
        listeners.chain([(SocketName::Admin(self.admin_address), &*self.admin)])
    }

    /// From here on the kernel queues clients.
    pub fn listen(&self) -> anyhow::Result<()> {
        let listen = |listener: &Arc<ListeningSocket>| {
            sys::socket::listen(&listener.socket).with_context(|| format!("cannot listen on {}", listener.bound))
        };
        self.listeners.iter().try_for_each(listen)
    }
}
