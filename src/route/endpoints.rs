//! The last known endpoints of each Kubernetes Service and Consul service.

use std::{collections::HashSet, net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::SharedMap;
use crate::model::{host::HostName, problem::Problem, target::ServicePort};

#[derive(Debug, Default)]
pub struct EndpointStore {
    services: SharedMap<Box<str>, Service>,
    consul: SharedMap<Box<str>, Vec<Endpoint>>,
    departed: Mutex<HashSet<SocketAddr>>,
    has_departures: Notify,
}

/// Reads one of the store's maps without a lock. Keep it briefly: it holds up the freeing of old values.
pub struct View<'a, V>(papaya::HashMapRef<'a, Box<str>, V, foldhash::fast::RandomState, papaya::LocalGuard<'a>>);

impl<V> View<'_, V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }
}

impl EndpointStore {
    /// By [`service_key`].
    pub fn services(&self) -> View<'_, Service> {
        View(self.services.pin())
    }

    /// By service name, in lower case.
    pub fn consul_services(&self) -> View<'_, Vec<Endpoint>> {
        View(self.consul.pin())
    }

    /// `None` removes the Service.
    pub fn set_service(&self, key: &str, service: Option<Service>) {
        self.set(&self.services, key, service, |service| {
            service.ports.iter().flat_map(|port| &port.endpoints).collect()
        });
    }

    /// `None` removes the service.
    pub fn set_consul_service(&self, name: &str, instances: Option<Vec<Endpoint>>) {
        self.set(&self.consul, name, instances, |instances| instances.iter().collect());
    }

    pub fn forget_consul(&self) {
        for (name, _) in self.consul_services().iter() {
            self.set_consul_service(name, None);
        }
    }

    /// Waits for endpoints that have left a service or stopped being ready, and returns all since the last call.
    /// It is for one caller, and loses nothing when cancelled.
    pub async fn departures(&self) -> HashSet<SocketAddr> {
        loop {
            let departed = std::mem::take(&mut *self.departed.lock());
            if !departed.is_empty() {
                return departed;
            }
            self.has_departures.notified().await;
        }
    }

    fn set<V: PartialEq>(
        &self,
        map: &SharedMap<Box<str>, V>,
        key: &str,
        new: Option<V>,
        endpoints_of: fn(&V) -> Vec<&Endpoint>,
    ) {
        let map = map.pin();
        let old = map.get(key);
        if old == new.as_ref() {
            return;
        }
        let departed = departed(&old.map_or(Vec::new(), endpoints_of), &new.as_ref().map_or(Vec::new(), endpoints_of));
        match new {
            Some(new) => map.insert(key.into(), new),
            None => map.remove(key),
        };
        if !departed.is_empty() {
            self.departed.lock().extend(departed);
            self.has_departures.notify_one();
        }
    }
}

fn departed(before: &[&Endpoint], after: &[&Endpoint]) -> Vec<SocketAddr> {
    let state = |endpoint: &&Endpoint| (endpoint.address, endpoint.condition);
    let after: HashSet<_> = after.iter().map(state).collect();
    let stays = |&(address, condition): &_| {
        after.contains(&(address, condition)) || after.contains(&(address, Condition::Ready))
    };
    before.iter().map(state).filter(|state| !stays(state)).map(|(address, _)| address).collect()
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
    pub stale: Vec<StaleEndpoint>,
}

/// An endpoint that a Service still lists, though another pod has its address now. It is never dialled.
#[derive(Debug, PartialEq)]
pub struct StaleEndpoint {
    pub endpoint: Endpoint,
    /// Who has the address, as in `pod kafka/broker-1`.
    pub taken_by: String,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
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

impl Port {
    /// With a `hostname`, only an endpoint that has it.
    pub fn stale_endpoint(&self, hostname: Option<&str>) -> Option<&StaleEndpoint> {
        let is_wanted = |names: &[Box<str>]| hostname.is_none_or(|wanted| names.iter().any(|name| **name == *wanted));
        self.stale.iter().find(|stale| is_wanted(&stale.endpoint.names))
    }
}

impl StaleEndpoint {
    pub fn problem(&self) -> Problem {
        let Self { endpoint, taken_by } = self;
        Problem::new(
            format!("the endpoint {} is out of date: its address now belongs to {taken_by}", endpoint.address),
            "wait for the pod to be replaced, or delete it if it is stuck",
        )
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::{Condition::*, *};

    #[test]
    fn an_endpoint_departs_when_it_is_removed_or_stops_being_ready() {
        let store = EndpointStore::default();
        let set = |endpoints: &[(u16, Condition)]| {
            let endpoint = |&(port, condition)| Endpoint {
                address: ([10, 0, 0, 1], port).into(),
                zone: None,
                condition,
                names: vec![],
            };
            store.set_consul_service("db", Some(endpoints.iter().map(endpoint).collect()));
        };
        let departed_ports = || {
            let departed = store.departures().now_or_never().unwrap_or_default();
            Vec::from_iter(std::collections::BTreeSet::from_iter(departed.iter().map(SocketAddr::port)))
        };
        set(&[(1, Ready), (2, Ready), (3, Unready)]);
        set(&[(1, Ready), (2, Ready), (3, Ready)]);
        assert_eq!(departed_ports(), [0u16; 0]);
        set(&[(2, Ready), (3, Ready)]);
        set(&[(2, Terminating), (3, Ready)]);
        assert_eq!(departed_ports(), [1, 2]);
        store.forget_consul();
        assert_eq!(departed_ports(), [2, 3]);
    }
}
