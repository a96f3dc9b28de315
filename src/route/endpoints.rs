//! The last known endpoints of each Kubernetes Service and Consul service.

use std::{net::SocketAddr, sync::Arc};

use super::SharedMap;
use crate::model::{host::HostName, target::ServicePort};

#[derive(Debug, Default)]
pub struct EndpointStore {
    /// By [`service_key`].
    pub services: SharedMap<Box<str>, Service>,
    /// By service name, in lower case.
    pub consul: SharedMap<Box<str>, Vec<Endpoint>>,
}

pub fn service_key(namespace: &str, name: &str) -> Box<str> {
    [namespace, "/", name].concat().into()
}

#[derive(Debug, Default, PartialEq)]
pub struct Service {
    pub ports: Vec<Port>,
    pub external_name: Option<HostName>,
}

#[derive(Debug, PartialEq)]
pub struct Port {
    pub name: Box<str>,
    pub number: u16,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub zone: Option<Arc<str>>,
    pub condition: Condition,
    /// What a target can pick it by: its hostname, or the hosts that its Consul tags ask for.
    pub names: Vec<Box<str>>,
}

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Ready,
    /// Shutting down, but still serving.
    Terminating,
    Unready,
}

impl Condition {
    pub fn label(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Terminating => "terminating",
            Self::Unready => "unready",
        }
    }
}

impl Service {
    pub fn port(&self, wanted: &ServicePort) -> Option<&Port> {
        self.ports.iter().find(|port| wanted.is(&port.name, port.number))
    }
}
