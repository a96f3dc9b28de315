//! What each key of the config file means.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use super::{
    Config, Fault,
    field::{Field, Section},
    parse_target,
    yaml::Node,
};
use crate::model::{
    host::{HostName, HostPattern},
    listener::{Listener, ProxyProtocol},
    ownership::Ownership,
    parse::{self, Parsed},
    policy::{KEYS, PolicyOverrides},
    request::{Backend, Origin, RouteRequest, ZonedTarget},
    text::{list_items, quoted},
};

pub fn config(root: &Node, file_name: &str) -> Result<Config, Fault> {
    let top = Field::root(root).section(&["listeners", "limits", "drain", "claims", "defaults", "routes"])?;
    let mut config = Config::default();
    if let Some(field) = top.get("listeners") {
        config.listeners = Some(listeners(field)?).filter(|list| !list.is_empty()).unwrap_or(config.listeners);
    }
    if let Some(field) = top.get("limits") {
        let limits = field.section(&["maxConnections", "helloTimeout", "socketMemory"])?;
        let size_or_auto = |text| parse::unless_word("auto", text, socket_memory);
        config.socket_memory = limits.optional("socketMemory", size_or_auto)?.flatten();
        let count_or_auto = |text| parse::unless_word("auto", text, parse::count);
        config.max_connections = limits.optional("maxConnections", count_or_auto)?.flatten();
        config.hello_timeout = limits.optional("helloTimeout", parse::timeout)?.unwrap_or(config.hello_timeout);
    }
    if let Some(field) = top.get("drain") {
        let drain = field.section(&["delay", "over"])?;
        config.drain.delay = drain.optional("delay", parse::duration)?.unwrap_or(config.drain.delay);
        config.drain.over = drain.optional("over", parse::duration)?.unwrap_or(config.drain.over);
    }
    if let Some(field) = top.get("claims") {
        config.owners = owners(field)?;
    }
    if let Some(field) = top.get("defaults") {
        config.defaults = overrides(&field.section(&with_policy_keys(&[]))?)?;
    }
    if let Some(field) = top.get("routes") {
        config.routes = routes(field, file_name)?;
    }
    Ok(config)
}

fn socket_memory(text: &str) -> Parsed<u64> {
    let bytes = parse::size(text)?;
    if bytes < 4 << 20 {
        return Err(format!("{} leaves no room for traffic; use 4MiB or more", quoted(text)));
    }
    Ok(bytes)
}

fn listeners(field: &Field) -> Result<Vec<Listener>, Fault> {
    // A take-over passes them all in one message.
    const MAX_LISTENERS: usize = 250;
    let mut listeners: Vec<Listener> = Vec::new();
    for item in field.items() {
        let section = item.section(&["address", "publicPort", "proxyProtocol", "host"])?;
        let address = section.require("address")?.parse(parse::listen_address)?;
        if address.port() != 0 && listeners.iter().any(|earlier| earlier.address == address) {
            return Err(item.fault(format!("{address} is listed twice; keep one of the two")));
        }
        let takes_in = |wide: SocketAddr, other: SocketAddr| {
            wide.port() == other.port() && wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4())
        };
        let overlaps = |earlier: &&Listener| takes_in(earlier.address, address) || takes_in(address, earlier.address);
        if let Some(earlier) = listeners.iter().find(overlaps).filter(|_| address.port() != 0) {
            return Err(
                item.fault(format!("{address} overlaps {}; keep one of the two, or change a port", earlier.address))
            );
        }
        if listeners.len() == MAX_LISTENERS {
            return Err(item.fault(format!("there may be at most {MAX_LISTENERS} listeners")));
        }
        let one_name =
            |text| HostName::parse(text).map_err(|error| format!("{} is not one exact name: {error}", quoted(text)));
        listeners.push(Listener {
            address,
            public_port: section.optional("publicPort", parse::port)?.unwrap_or(address.port()),
            proxy_protocol: section.get("proxyProtocol").map(proxy_protocol).transpose()?,
            host: section.optional("host", one_name)?,
        });
    }
    Ok(listeners)
}

fn proxy_protocol(field: &Field) -> Result<ProxyProtocol, Fault> {
    let section = field.section(&["from", "optional"])?;
    let from = networks(section.require("from")?)?;
    if from.is_empty() {
        return Err(field.fault("`from` is empty; list the load balancer's CIDRs"));
    }
    Ok(ProxyProtocol { from, optional: section.optional("optional", parse::flag)?.unwrap_or(false) })
}

/// A list, whose items may be separated by commas as in an annotation.
fn networks(field: &Field) -> Result<Vec<ipnet::IpNet>, Fault> {
    Ok(field.parse_items(|text| list_items(text).map(parse::network).collect::<Parsed<Vec<_>>>())?.concat())
}

fn owners(field: &Field) -> Result<Vec<Ownership>, Fault> {
    let owner = |text: &str| match HostName::parse(text.strip_prefix("consul://").unwrap_or(text)) {
        Ok(_) => Ok(text.to_ascii_lowercase().into()),
        Err(_) => Err(format!("{} is neither a namespace nor consul://SERVICE", quoted(text))),
    };
    let mut seen = FirstLines::default();
    let entries = field.entries()?.into_iter();
    entries
        .map(|(host, owners)| Ok(Ownership { host: seen.new_host(&host, None)?, owners: owners.parse_items(owner)? }))
        .collect()
}

fn with_policy_keys(own: &[&'static str]) -> Vec<&'static str> {
    own.iter().copied().chain(KEYS.iter().map(|(_, name, _)| *name)).collect()
}

fn overrides(section: &Section) -> Result<PolicyOverrides, Fault> {
    let mut overrides = PolicyOverrides::default();
    for (key, name, _) in KEYS {
        match section.get(name) {
            Some(field) if key.takes_networks() => overrides.set_networks(key, networks(field)?),
            Some(field) => field.parse(|text| overrides.set(key, text))?,
            None => {}
        }
    }
    Ok(overrides)
}

fn routes(field: &Field, file_name: &str) -> Result<Vec<Arc<RouteRequest>>, Fault> {
    let known = with_policy_keys(&["host", "to", "port"]);
    let mut seen = FirstLines::default();
    // Most routes have the rules of the one before, so they share them.
    let mut shared = Arc::<PolicyOverrides>::default();
    let route = |item: Field| {
        let section = item.section(&known)?;
        let port = section.optional("port", parse::port)?;
        let host = seen.new_host(section.require("host")?, port)?;
        let to = section.require("to")?;
        let targets = to.items().iter().map(|item| member(item, &host)).collect::<Result<Box<[_]>, _>>()?;
        if targets.is_empty() {
            return Err(to.fault("no target is given; add an address, a DNS name, or a k8s:// or consul:// target"));
        }
        let overrides = overrides(&section)?;
        if overrides != *shared {
            shared = Arc::new(overrides);
        }
        let origin = Origin::file("file", &format!("{file_name}:{}", item.line()));
        let backend = Backend { weight: 1, targets: targets.into() };
        Ok(Arc::new(RouteRequest { port, ..RouteRequest::new(host, vec![backend], shared.clone(), origin.into()) }))
    };
    field.items().into_iter().map(route).collect()
}

fn member(field: &Field, host: &HostPattern) -> Result<ZonedTarget, Fault> {
    let target = |field: &Field| field.parse(|text| parse_target(text, host));
    if !field.is_map() {
        return Ok(ZonedTarget { target: target(field)?, zone: None });
    }
    let section = field.section(&["address", "zone"])?;
    Ok(ZonedTarget {
        target: target(section.require("address")?)?,
        zone: section.optional("zone", |zone| Ok(zone.into()))?,
    })
}

/// Where each host was named, and for which public port.
#[derive(Default)]
struct FirstLines(HashMap<HostPattern, Vec<(Option<u16>, usize)>>);

impl FirstLines {
    fn new_host(&mut self, field: &Field, port: Option<u16>) -> Result<HostPattern, Fault> {
        let host = field.parse(parse::host)?;
        let earlier = self.0.entry(host.clone()).or_default();
        if let Some((_, line)) =
            earlier.iter().find(|(other, _)| port.zip(*other).is_none_or(|(port, other)| port == other))
        {
            return Err(field.fault(format!("{host} is already on line {line}; merge the two into one entry")));
        }
        earlier.push((port, field.line()));
        Ok(host)
    }
}
