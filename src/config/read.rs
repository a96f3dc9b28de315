//! What each key of the config file means.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use super::{
    Config, Fault,
    expansion::Expansion,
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
    target::{ServiceTarget, Target},
    text::quoted,
};

pub const FILE_KEYS: &[&str] = &["listeners", "limits", "drain", "claims", "defaults", "routes"];
pub const LISTENER_KEYS: &[&str] = &["address", "publicPort", "proxyProtocol", "host"];
pub const PROXY_PROTOCOL_KEYS: &[&str] = &["from", "optional"];
pub const LIMITS_KEYS: &[&str] = &["maxConnections", "helloTimeout", "socketMemory"];
pub const DRAIN_KEYS: &[&str] = &["delay", "over"];
/// Beside the policy keys.
pub const ROUTE_KEYS: &[&str] = &["host", "to", "port"];
pub const TARGET_KEYS: &[&str] = &["address", "zone"];

/// A take-over passes them all in one message.
const MAX_LISTENERS: usize = 250;

pub fn config(root: &Node, file_name: &str, expansion: &mut Expansion) -> Result<Config, Fault> {
    let top = Field::root(root).section(FILE_KEYS)?;
    let mut config = Config::default();
    if let Some(field) = top.get("listeners") {
        let listed = listeners(field, expansion)?;
        if !listed.is_empty() {
            config.listeners = listed;
        }
    }
    if let Some(field) = top.get("limits") {
        let limits = field.section(LIMITS_KEYS)?;
        let size_or_auto = |text| parse::unless_word("auto", text, socket_memory);
        config.socket_memory = limits.optional("socketMemory", size_or_auto)?.flatten();
        let count_or_auto = |text| parse::unless_word("auto", text, parse::count);
        config.max_connections = limits.optional("maxConnections", count_or_auto)?.flatten();
        config.hello_timeout = limits.optional("helloTimeout", parse::timeout)?.unwrap_or(config.hello_timeout);
    }
    if let Some(field) = top.get("drain") {
        let drain = field.section(DRAIN_KEYS)?;
        config.drain.delay = drain.optional("delay", parse::duration)?.unwrap_or(config.drain.delay);
        config.drain.over = drain.optional("over", parse::duration)?.unwrap_or(config.drain.over);
    }
    if let Some(field) = top.get("claims") {
        config.owners = owners(field, expansion)?;
    }
    if let Some(field) = top.get("defaults") {
        config.defaults = overrides(&field.section(&with_policy_keys(&[]))?, expansion)?;
    }
    if let Some(field) = top.get("routes") {
        config.routes = routes(field, file_name, expansion)?;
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

fn listeners(field: &Field, expansion: &mut Expansion) -> Result<Vec<Listener>, Fault> {
    let mut listeners: Vec<Listener> = Vec::new();
    for item in field.items() {
        let section = item.section(LISTENER_KEYS)?;
        let address = section.require("address")?.parse(parse::listen_address)?;
        if let Some(earlier) = listeners.iter().map(|listener| listener.address).find(|other| overlap(address, *other))
        {
            return Err(item.fault(if earlier == address {
                format!("{address} is listed twice; keep one of the two")
            } else {
                format!("{address} overlaps {earlier}; keep one of the two, or change a port")
            }));
        }
        if listeners.len() == MAX_LISTENERS {
            return Err(item.fault(format!("there may be at most {MAX_LISTENERS} listeners")));
        }
        let one_name =
            |text| HostName::parse(text).map_err(|error| format!("{} is not one exact name: {error}", quoted(text)));
        listeners.push(Listener {
            address,
            public_port: section.optional("publicPort", parse::port)?.unwrap_or(address.port()),
            proxy_protocol: section.get("proxyProtocol").map(|field| proxy_protocol(field, expansion)).transpose()?,
            host: section.optional("host", one_name)?,
        });
    }
    Ok(listeners)
}

/// Whether two listeners could not both be bound. Port 0 is a free port for each.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers =
        |wide: SocketAddr, other: SocketAddr| wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4());
    a.port() == b.port() && a.port() != 0 && (a == b || covers(a, b) || covers(b, a))
}

fn proxy_protocol(field: &Field, expansion: &mut Expansion) -> Result<ProxyProtocol, Fault> {
    let section = field.section(PROXY_PROTOCOL_KEYS)?;
    let from = expansion.networks(section.require("from")?)?.to_vec();
    if from.is_empty() {
        return Err(field.fault("`from` is empty; list the load balancer's CIDRs"));
    }
    expansion.charge(field, size_of_val(&from[..]))?;
    Ok(ProxyProtocol { from, optional: section.optional("optional", parse::flag)?.unwrap_or(false) })
}

fn owners(field: &Field, expansion: &mut Expansion) -> Result<Vec<Ownership>, Fault> {
    let (mut rules, mut seen) = (Vec::new(), FirstLines::default());
    for entry in field.entries()? {
        let (host, list) = entry?;
        let mut rule = Ownership { host: seen.new_host(&host, None)?, owners: Vec::new() };
        for item in list.items() {
            let owner = item.parse(owner)?;
            expansion.charge(&item, size_of_val(&owner) + owner.len())?;
            rule.owners.push(owner);
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn owner(text: &str) -> Parsed<Box<str>> {
    let owner = text.to_ascii_lowercase();
    match HostName::parse(owner.strip_prefix("consul://").unwrap_or(&owner)) {
        Ok(_) => Ok(owner.into()),
        Err(_) => Err(format!("{} is neither a namespace nor consul://SERVICE", quoted(text))),
    }
}

pub fn with_policy_keys(own: &[&'static str]) -> Vec<&'static str> {
    own.iter().copied().chain(KEYS.iter().map(|(_, name, _)| *name)).collect()
}

fn overrides(section: &Section, expansion: &mut Expansion) -> Result<PolicyOverrides, Fault> {
    let mut overrides = PolicyOverrides::default();
    for (key, name, _) in KEYS {
        match section.get(name) {
            Some(field) if key.takes_networks() => overrides.set_networks(key, expansion.networks(field)?),
            Some(field) => field.parse(|text| overrides.set(key, text))?,
            None => {}
        }
    }
    Ok(overrides)
}

fn routes(field: &Field, file_name: &str, expansion: &mut Expansion) -> Result<Vec<Arc<RouteRequest>>, Fault> {
    let known = with_policy_keys(ROUTE_KEYS);
    let (mut routes, mut seen) = (Vec::new(), FirstLines::default());
    // Most routes have the policy of the one before, so they share it.
    let mut shared = Arc::<PolicyOverrides>::default();
    for item in field.items() {
        let section = item.section(&known)?;
        let port = section.optional("port", parse::port)?;
        let host = seen.new_host(section.require("host")?, port)?;
        let backend = Backend { weight: 1, targets: targets(section.require("to")?, &host, expansion)? };
        let overrides = overrides(&section, expansion)?;
        if overrides != *shared {
            shared = Arc::new(overrides);
        }
        let origin = Origin::file("file", &format!("{file_name}:{}", item.line()));
        let route = RouteRequest::new(host, vec![backend], shared.clone(), origin.into());
        routes.push(Arc::new(RouteRequest { port, ..route }));
    }
    Ok(routes)
}

fn targets(field: &Field, host: &HostPattern, expansion: &mut Expansion) -> Result<Vec<ZonedTarget>, Fault> {
    let mut targets = Vec::new();
    for item in field.items() {
        let target = zoned_target(&item, host)?;
        expansion.charge(&item, memory_of(&target))?;
        targets.push(target);
    }
    if targets.is_empty() {
        return Err(field.fault("no target is given; add an address, a DNS name, or a k8s:// or consul:// target"));
    }
    targets.shrink_to_fit();
    Ok(targets)
}

fn zoned_target(field: &Field, host: &HostPattern) -> Result<ZonedTarget, Fault> {
    let target = |field: &Field| field.parse(|text| parse_target(text, host));
    if !field.is_map() {
        return Ok(ZonedTarget { target: target(field)?, zone: None });
    }
    let section = field.section(TARGET_KEYS)?;
    Ok(ZonedTarget {
        target: target(section.require("address")?)?,
        zone: section.optional("zone", |zone| Ok(zone.into()))?,
    })
}

fn memory_of(zoned: &ZonedTarget) -> usize {
    let names: usize = zoned.target.templates().map(|name| name.as_str().len()).sum();
    let service = match &zoned.target {
        Target::Service(service) => size_of::<ServiceTarget>() + service.namespace.len(),
        _ => 0,
    };
    size_of::<ZonedTarget>() + names + service + zoned.zone.as_deref().map_or(0, str::len)
}

/// Where each host was named, and for which public port.
#[derive(Default)]
struct FirstLines(HashMap<HostPattern, Vec<(Option<u16>, usize)>>);

impl FirstLines {
    fn new_host(&mut self, field: &Field, port: Option<u16>) -> Result<HostPattern, Fault> {
        let host = field.parse(parse::host)?;
        let earlier = self.0.entry(host.clone()).or_default();
        let shares_a_port = |other: Option<u16>| port.is_none() || other.is_none() || port == other;
        if let Some((_, line)) = earlier.iter().find(|(other, _)| shares_a_port(*other)) {
            return Err(field.fault(format!("{host} is already on line {line}; merge the two into one entry")));
        }
        earlier.push((port, field.line()));
        Ok(host)
    }
}
