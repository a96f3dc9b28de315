//! The steps inside the gateway: route, conflicts, policy, limits and endpoints.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Gateway, Steps, dns, probe};
use crate::{
    api::{explanation::Status, report::EndpointInfo, request::Query},
    model::{
        host::{Captures, HostName, HostPattern},
        outcome::Reason,
        policy::Policy,
        text::{counted, joined},
    },
    proxy::{AddressFilter, Filter},
    route::{Match, Resolved, Routing, Table},
    sys::clock::Tick,
};

const NEAREST_SHOWN: usize = 3;
const ENDPOINTS_SHOWN: usize = 8;

pub(super) async fn walk(gateway: &Gateway, name: &HostName, query: &Query, steps: &mut Steps) {
    let routing = &gateway.proxy.routing;
    let table = routing.table.load_full();
    let config = gateway.catalog.config();
    let mut listeners: Vec<_> =
        config.listeners.iter().filter(|listener| listener.host.as_ref().is_none_or(|host| host == name)).collect();
    // A plain listener was made for this very name, so it is the likelier one to be asked about.
    listeners.sort_by_key(|listener| (listener.host.is_none(), listener.public_port));
    let mut routed =
        listeners.into_iter().filter_map(|listener| Some((listener, table.lookup_on(listener, Some(name))?)));
    let other_port = routed.clone().next().map(|(listener, _)| listener.public_port);
    let Some((listener, found)) =
        routed.find(|(listener, _)| query.port.is_none_or(|port| port == listener.public_port))
    else {
        return no_route(routing, &table, name, query.port.zip(other_port), steps);
    };
    let (request, policy) = (&found.route.request, &found.route.policy);
    // A listener on port 0, as in the demo, has no public port to speak of.
    let on_port = if listener.public_port == 0 { String::new() } else { format!(" on port {}", listener.public_port) };
    steps.ok("route", format!("{}{on_port}, from {}", request.host, request.origin));
    // A route that was stripped of its backends has its real cause among these.
    let was_withheld =
        rejections(&table, name, if request.backends.is_empty() { Status::Failed } else { Status::Warning }, steps)
            && request.backends.is_empty();

    let resolved = resolve(routing, &found).await;
    dns::check(gateway, name, &resolved, steps).await;
    check_policy(policy, query.client, steps);
    check_limits(gateway, &resolved.label(&found), name, policy, query.client, steps).await;
    if was_withheld {
        return;
    }

    let client = query.client.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let candidates = match routing.candidates(&resolved, policy, client, Tick::now()) {
        Ok(candidates) => candidates,
        Err(refusal) => return steps.report("endpoints", Status::Failed, &refusal.hint),
    };
    let targets = joined(request.targets().map(|member| member.target.describe(found.captures)));
    let shown =
        joined(resolved.endpoints.iter().take(ENDPOINTS_SHOWN).map(|endpoint| EndpointInfo::of(endpoint, routing)));
    steps.ok("endpoints", format!("{targets} has {}: {shown}", counted(resolved.endpoints.len(), "endpoint")));
    if let Some(problem) = &resolved.problem {
        steps.report("endpoints", Status::Warning, &problem.to_string());
    } else if request.backends.iter().any(|backend| backend.weight > 0 && backend.targets.is_empty()) {
        steps.warn(
            "endpoints",
            "one backend is invalid, and its share of clients is refused",
            format!("see the status of {}", request.origin),
        );
    }

    probe::connect(&candidates, policy, listener.host.is_none().then_some(name), steps).await;
}

async fn resolve(routing: &Routing, found: &Match<'_>) -> Resolved {
    let resolve = || routing.resolve(found, &found.route.request.backends, Tick::now());
    let lookups = futures::future::join_all(resolve().dns_queries.into_iter().map(|query| routing.dns.learn(query)));
    _ = tokio::time::timeout(found.route.policy.connect_timeout, lookups).await;
    resolve()
}

/// Returns whether any request to the name was turned away.
fn rejections(table: &Table, name: &HostName, status: Status, steps: &mut Steps) -> bool {
    let before = steps.0.len();
    for rejection in table
        .rejections
        .iter()
        .filter(|rejection| HostPattern::parse(&rejection.host).is_ok_and(|host| host.matches(name)))
    {
        steps.report("conflict", status, &format!("{} is turned away: {rejection}", rejection.origin));
    }
    steps.0.len() > before
}

/// `wrong_port` is the port that was asked about, and one where the name has a route.
fn no_route(routing: &Routing, table: &Table, name: &HostName, wrong_port: Option<(u16, u16)>, steps: &mut Steps) {
    if rejections(table, name, Status::Failed, steps) {
        return;
    }
    if let Some((port, other)) = wrong_port {
        return steps.fail(
            "route",
            format!("{name} has no route on port {port}"),
            format!("connect to port {other}, where it has one"),
        );
    }
    if let Some(problem) = table.withheld(name) {
        return steps.fail("route", problem.cause.into_owned(), problem.fix.into_owned());
    }

    // A pattern is compared as it would look with the number in the name.
    let id = name.as_str().split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    let mut known: Vec<(usize, String)> = routing
        .list_routes(table)
        .map(|served| {
            let example = match (&served.instance, &served.route.request.host) {
                (None, HostPattern::Pattern(pattern)) => pattern.expand(Captures { id, ..Captures::SAMPLE }),
                _ => None,
            };
            (strsim::damerau_levenshtein(name.as_str(), &example.unwrap_or_else(|| served.label())), served.label())
        })
        .collect();
    known.sort();
    known.dedup();
    let add_one = format!("add a route for {name}");
    match known.first() {
        None => steps.fail(
            "route",
            "the gateway has no routes at all",
            format!("{add_one}: in the config file, with --route, or by an annotation"),
        ),
        Some((distance, best)) => {
            let nearest = joined(known.iter().take(NEAREST_SHOWN).map(|(_, host)| host));
            steps.fail(
                "route",
                format!("no route matches {name}; the nearest are {nearest}"),
                if 3 * distance <= name.as_str().len() {
                    format!("did you mean {best}? If not, {add_one}")
                } else {
                    add_one
                },
            );
        }
    }
}

fn check_policy(policy: &Policy, client: Option<IpAddr>, steps: &mut Steps) {
    let described = joined(policy.describe().iter().map(|(key, value)| format!("{key} {value}")));
    match client.map(|client| client.to_canonical()) {
        _ if policy.allow.iter().any(|networks| networks.is_empty()) => {
            steps.fail(
                "policy",
                format!("nobody is let in: {described}"),
                "`allow` is empty or does not parse; give it the clients' CIDRs",
            );
        }
        Some(client) if !policy.allows(client) => {
            let fix = format!(
                "add {client} to the route's `allow`; behind a load balancer, check that the client's address is preserved"
            );
            steps.fail("policy", format!("{client} is denied: {described}"), fix);
        }
        None if !policy.allow.is_empty() => steps.ok("policy", format!("{described} (--client checks an address)")),
        _ => steps.ok("policy", described),
    }
}

async fn check_limits(
    gateway: &Gateway,
    label: &str,
    name: &HostName,
    policy: &Policy,
    client: Option<IpAddr>,
    steps: &mut Steps,
) {
    let proxy = &gateway.proxy;
    let of_route = proxy.routing.stats.peek(label).map_or(0, |stats| stats.active.load(Relaxed));
    let of_client = match client.and_then(|client| AddressFilter::parse(&client.to_string()).ok()) {
        Some(client) => {
            let theirs = proxy.list(Arc::new(Filter { client: Some(client), ..Filter::default() })).await;
            theirs.iter().filter(|connection| &*connection.route == label).count() as u32
        }
        None => 0,
    };
    let (active, limit) = (proxy.limits.active(), proxy.limits.limit());
    if let Some(cap) = policy.max_connections_per_client.filter(|cap| of_client >= *cap) {
        steps.fail(
            "limits",
            format!("this client has {of_client} of {cap} connections"),
            "raise maxConnectionsPerClient, or look for a leak in the client",
        );
    } else if let Some(cap) = policy.max_connections.filter(|cap| of_route >= *cap) {
        steps.fail(
            "limits",
            format!("{name} has {of_route} of {cap} connections"),
            "raise the route's maxConnections; `snigate top` shows who holds them",
        );
    } else if active >= limit {
        steps.report("limits", Status::Failed, Reason::LimitGlobal.hint());
    } else {
        steps.ok(
            "limits",
            format!("{} on this route, {active} of {limit} in the gateway", counted(of_route as usize, "connection")),
        );
    }
}
