//! Which route a name takes, or why it has none.

use super::{Gateway, Steps, verdicts};
use crate::{
    api::{explanation::Status, request::Query},
    model::{
        host::{Captures, HostName, HostPattern},
        text::joined,
    },
    route::{Routing, Table},
};

const NEAREST_SHOWN: usize = 3;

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
    let request = &found.route.request;
    // A listener on port 0, as in the demo, has no public port to speak of.
    let on_port = if listener.public_port == 0 { String::new() } else { format!(" on port {}", listener.public_port) };
    steps.ok("route", format!("{}{on_port}, from {}", request.host, request.origin));
    // A route that was stripped of its backends has its real cause among these.
    let was_withheld =
        rejections(&table, name, if request.backends.is_empty() { Status::Failed } else { Status::Warning }, steps)
            && request.backends.is_empty();

    let tls_name = listener.host.is_none().then_some(name);
    verdicts::walk(gateway, verdicts::Subject { found, name, tls_name, client: query.client, was_withheld }, steps)
        .await;
}

/// Returns whether any request for the name was turned away.
fn rejections(table: &Table, name: &HostName, status: Status, steps: &mut Steps) -> bool {
    let before = steps.0.len();
    for rejection in table
        .rejections
        .iter()
        .filter(|rejection| HostPattern::parse(&rejection.host).is_ok_and(|host| host.matches(name)))
    {
        steps.report(
            "conflict",
            status,
            rejection.problem().about(format_args!("{} is turned away", rejection.origin)),
        );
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
        return steps.report("route", Status::Failed, problem);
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
