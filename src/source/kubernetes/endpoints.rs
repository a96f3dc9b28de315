//! Joins a Service with its EndpointSlices, into what the endpoint store holds.

use std::net::{IpAddr, SocketAddr};

use super::{
    cluster::Cluster,
    objects::core::{EndpointSlice, Service, ServicePort, SliceEndpoint},
};
use crate::{
    model::host::HostName,
    route::endpoints::{self, Condition, Endpoint, EndpointStore, service_key},
};

pub fn slice_changed(
    cluster: &mut Cluster,
    endpoints: &EndpointStore,
    old: Option<&EndpointSlice>,
    new: Option<&EndpointSlice>,
) {
    fn with_service(slice: &EndpointSlice) -> Option<(&EndpointSlice, &str)> {
        Some((slice, slice.service_name()?))
    }
    let (old, new) = (old.and_then(with_service), new.and_then(with_service));
    if let Some((slice, service)) = old {
        let key = service_key(&slice.metadata.namespace, service);
        let slices = cluster.slices_of.entry(key.clone()).or_default();
        slices.remove(&slice.metadata.name);
        if slices.is_empty() {
            cluster.slices_of.remove(&key);
        }
    }
    if let Some((slice, service)) = new {
        cluster
            .slices_of
            .entry(service_key(&slice.metadata.namespace, service))
            .or_default()
            .insert(slice.metadata.name.clone());
    }
    for (slice, service) in old.into_iter().chain(new) {
        publish(cluster, endpoints, &slice.metadata.namespace, service);
    }
}

pub fn publish(cluster: &Cluster, endpoints: &EndpointStore, namespace: &str, name: &str) {
    let key = service_key(namespace, name);
    let Some(service) = cluster.services.get(namespace, name) else {
        endpoints.set_service(&key, None);
        return;
    };
    let names = cluster.slices_of.get(&key).into_iter().flatten();
    let slices: Vec<&EndpointSlice> =
        names.filter_map(|name| cluster.slices.get(namespace, name)).map(AsRef::as_ref).collect();
    endpoints.set_service(&key, Some(join(service, &slices)));
}

fn join(service: &Service, slices: &[&EndpointSlice]) -> endpoints::Service {
    let port = |port: &ServicePort| endpoints::Port {
        name: port.name.as_str().into(),
        number: port.port,
        stale: Vec::new(),
        endpoints: slices.iter().flat_map(|slice| endpoints_of(slice, &port.name)).collect(),
    };
    endpoints::Service {
        ports: service.tcp_ports().map(port).collect(),
        external_name: service.external_name().and_then(|name| HostName::parse(name).ok()),
    }
}

/// The number behind a port's name can differ from slice to slice. An FQDN slice gives nothing.
fn endpoints_of(slice: &EndpointSlice, port_name: &str) -> impl Iterator<Item = Endpoint> {
    let port = slice.ports.iter().find(|port| port.name == port_name).and_then(|port| port.port);
    let port = port.filter(|_| slice.address_type != "FQDN");
    slice.endpoints.iter().filter_map(move |endpoint| {
        let ip: IpAddr = endpoint.addresses.first()?.parse().ok()?;
        Some(Endpoint {
            address: SocketAddr::new(ip.to_canonical(), port?),
            zone: endpoint.zone.as_deref().map(Into::into),
            condition: condition(endpoint),
            names: endpoint.hostname.iter().map(|hostname| hostname.as_str().into()).collect(),
        })
    })
}

/// With `publishNotReadyAddresses`, `ready` is always true and only the other two tell.
fn condition(SliceEndpoint { conditions, .. }: &SliceEndpoint) -> Condition {
    let ready = conditions.ready.unwrap_or(true);
    match (conditions.serving.unwrap_or(ready), conditions.terminating.unwrap_or(false)) {
        (true, false) if ready => Condition::Ready,
        (true, true) => Condition::Terminating,
        _ => Condition::Unready,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn slices_join_by_port_name_whatever_their_numbers_and_families() {
        let service = from_value(
            json!({"spec": {"ports": [{"name": "tls", "port": 9095}, {"name": "dns", "port": 53, "protocol": "UDP"}]}}),
        );
        let slices: Vec<EndpointSlice> = from_value(json!([
            {"addressType": "IPv4", "ports": [{"name": "x", "port": 1}, {"name": "tls", "port": 1001}], "endpoints": [
                {"addresses": ["10.0.0.1"]},
                {"addresses": ["10.0.0.2"], "conditions": {"ready": true, "serving": false}},
            ]},
            {"addressType": "IPv6", "ports": [{"name": "tls", "port": 1002}], "endpoints": [
                {"addresses": ["fd00::1"], "conditions": {"ready": false, "serving": true, "terminating": true}},
            ]},
            {"addressType": "IPv4", "ports": null, "endpoints": [{"addresses": ["10.0.0.3"]}]},
            {"addressType": "IPv4", "ports": [{"name": "tls", "port": 1}], "endpoints": null},
            {"addressType": "FQDN", "ports": [{"name": "tls", "port": 1}], "endpoints": [{"addresses": ["10.0.0.4"]}]},
        ]))
        .unwrap();
        let joined = join(&service.unwrap(), &slices.iter().collect::<Vec<_>>());
        let [port] = &joined.ports[..] else { panic!("{joined:?}") };
        let found: Vec<_> = port
            .endpoints
            .iter()
            .map(|endpoint| format!("{} {}", endpoint.address, endpoint.condition.label()))
            .collect();
        assert_eq!(found, ["10.0.0.1:1001 ready", "10.0.0.2:1001 unready", "[fd00::1]:1002 terminating"]);
    }
}
