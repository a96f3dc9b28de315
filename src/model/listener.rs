//! Where clients connect, and how their connections open.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::host::HostName;

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub public_port: u16,
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Makes it a plain TCP listener, whose connections all take this name's route.
    pub host: Option<HostName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProxyProtocol {
    pub from: Vec<IpNet>,
    pub optional: bool,
}

impl Listener {
    pub fn on(address: SocketAddr) -> Self {
        Self { address, public_port: address.port(), proxy_protocol: None, host: None }
    }
}

impl ProxyProtocol {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.from.iter().any(|network| network.contains(&peer))
    }
}
