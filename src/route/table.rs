//! The immutable table of routes, asked by public port and name.
//!
//! It decides nothing. The catalog puts the routes in order and says where each applies; the first that applies wins.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

use crate::model::{
    host::{Captures, HostIndex, HostName, HostPattern},
    listener::Listener,
    ownership::Ownership,
    policy::Policy,
    problem::Problem,
    request::{Rejection, RouteRequest, Source},
    text::joined,
};

#[derive(Debug)]
pub struct Route {
    pub request: Arc<RouteRequest>,
    pub policy: Arc<Policy>,
    /// The public ports on which another route serves the same host, from the same backends.
    pub ceded_ports: Box<[u16]>,
    /// The entries of `claims` whose names it may serve, by their places in the list, ascending.
    pub claims: Arc<[usize]>,
}

/// Its size grows with the routes, and not with the listeners.
#[derive(Debug, Default)]
pub struct Table {
    routes: Vec<Route>,
    /// The place in `routes` of each host that applies to every port.
    on_every_port: HostIndex<u32>,
    /// The same, for the hosts that apply to one port.
    on_one_port: HashMap<u16, HostIndex<u32>>,
    /// A public port that no route names, if there is one. All such ports have the same routes.
    ordinary_port: Option<u16>,
    claims: HostIndex<(usize, Ownership)>,
    pub rejections: Vec<Rejection>,
}

/// A route, and what its pattern matched in the name.
#[derive(Clone, Copy, Debug)]
pub struct Match<'a> {
    pub route: &'a Route,
    pub name: Option<&'a HostName>,
    pub captures: Captures<'a>,
}

impl Table {
    /// `routes` come in order of precedence, and no two have the same host and `port`.
    pub fn new(routes: Vec<Route>, ports: &[u16], claims: &[Ownership], rejections: Vec<Rejection>) -> Self {
        let mut table = Self { rejections, ..Self::default() };
        for (place, Route { request, .. }) in (0..).zip(&routes) {
            let index = match request.port {
                Some(port) => table.on_one_port.entry(port).or_default(),
                None => &mut table.on_every_port,
            };
            index.insert(&request.host, place);
        }
        for (place, claim) in claims.iter().enumerate() {
            table.claims.insert(&claim.host, (place, claim.clone()));
        }
        table.ordinary_port = ports.iter().copied().find(|port| !table.on_one_port.contains_key(port));
        Self { routes, ..table }
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// `*` stands for TLS clients alone, so a plain listener never falls to it.
    pub fn lookup_on<'a>(&'a self, listener: &Listener, name: Option<&'a HostName>) -> Option<Match<'a>> {
        let found = self.lookup(listener.public_port, name)?;
        let is_plain = listener.host.is_some();
        if is_plain && found.route.request.host == HostPattern::Any { None } else { Some(found) }
    }

    pub fn lookup<'a>(&'a self, port: u16, name: Option<&'a HostName>) -> Option<Match<'a>> {
        let claim = self.claim_on(name);
        let applies = |place: &u32| {
            let route = &self.routes[*place as usize];
            !route.ceded_ports.contains(&port)
                && claim.is_none_or(|(claim, _)| route.holds_claim(*claim))
                && name.is_none_or(|name| !route.leaves_out(name))
        };
        let indexes = [Some(&self.on_every_port), self.on_one_port.get(&port)];
        let first = indexes.into_iter().flatten().flat_map(|index| matching(index, name)).filter(applies).min()?;
        let route = &self.routes[first as usize];
        let captures = name.and_then(|name| route.request.host.captures(name)).unwrap_or_default();
        Some(Match { route, name, captures })
    }

    /// The match, if `route` is the one that serves `name` on some port.
    pub fn lookup_in<'a>(&'a self, route: &Route, name: &'a HostName) -> Option<Match<'a>> {
        let on_port = |port| self.lookup(port, Some(name)).filter(|found| std::ptr::eq(found.route, route));
        match route.request.port {
            Some(port) => on_port(port),
            None => self.distinct_ports().find_map(on_port),
        }
    }

    /// One public port for each set of routes that there is.
    pub fn distinct_ports(&self) -> impl Iterator<Item = u16> {
        self.ordinary_port.into_iter().chain(self.on_one_port.keys().copied())
    }

    /// Why a route that matches `name` does not serve it, if `claims` is the reason.
    pub fn withheld(&self, name: &HostName) -> Option<Problem> {
        let (place, claim) = self.claim_on(Some(name))?;
        let Route { request, .. } =
            self.routes.iter().find(|route| route.request.host.matches(name) && !route.holds_claim(*place))?;
        let (host, origin, owners) = (&request.host, &request.origin, joined(&claim.owners));
        Some(Problem::new(
            format!("{host} of {origin} matches, but `claims` keeps {} for [{owners}]", claim.host),
            format!("serve {name} from one of [{owners}], or extend `claims`"),
        ))
    }

    /// The entry of `claims` that the name falls under, and its place in the list.
    fn claim_on(&self, name: Option<&HostName>) -> Option<&(usize, Ownership)> {
        match name {
            Some(name) => self.claims.best(name),
            None => self.claims.any(),
        }
    }
}

/// A client that sends no name matches `*` alone.
fn matching<'a>(index: &'a HostIndex<u32>, name: Option<&'a HostName>) -> impl Iterator<Item = u32> {
    let by_name = |name| index.exact(name).into_iter().chain(index.patterns(name)).chain(index.wildcards(name));
    name.into_iter().flat_map(by_name).chain(index.any()).copied()
}

impl Route {
    pub fn is_from_file(&self) -> bool {
        self.request.origin.source == Source::File
    }

    /// The route as written, with no name matched.
    pub fn unmatched(&self) -> Match<'_> {
        Match { route: self, name: None, captures: Captures::default() }
    }

    /// The host as written.
    pub fn label(&self) -> Cow<'_, str> {
        match &self.request.host {
            HostPattern::Exact(name) => name.as_str().into(),
            HostPattern::Pattern(template) => template.as_str().into(),
            other => other.to_string().into(),
        }
    }

    fn holds_claim(&self, place: usize) -> bool {
        self.claims.binary_search(&place).is_ok()
    }

    fn leaves_out(&self, name: &HostName) -> bool {
        self.request.except.iter().any(|host| host.matches(name))
    }
}
