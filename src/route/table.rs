//! The immutable table of routes, asked by public port and name.

use std::{borrow::Cow, sync::Arc};

use crate::model::{
    host::{Captures, HostIndex, HostName, HostPattern},
    listener::Listener,
    ownership::Ownership,
    policy::Policy,
    request::{Rejection, RouteRequest, Source},
};

#[derive(Debug)]
pub struct Route {
    pub request: Arc<RouteRequest>,
    pub policy: Arc<Policy>,
}

#[derive(Debug, Default)]
pub struct Table {
    routes: Vec<Route>,
    /// For each public port, the place in `routes` of each host.
    ports: Vec<(u16, HostIndex<u32>)>,
    owners: HostIndex<Ownership>,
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
    /// No two `routes` may have the same host on the same port.
    pub fn new(routes: Vec<Route>, ports: &[u16], ownerships: &[Ownership], rejections: Vec<Rejection>) -> Self {
        let index_for = |&port: &u16| {
            let mut index = HostIndex::default();
            for (place, route) in (0..).zip(&routes).filter(|(_, route)| route.request.holds_on(port)) {
                index.insert(&route.request.host, place);
            }
            (port, index)
        };
        let ports = ports.iter().map(index_for).collect();
        let mut owners = HostIndex::default();
        for ownership in ownerships {
            owners.insert(&ownership.host, ownership.clone());
        }
        Self { routes, ports, owners, rejections }
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().map(|(port, _)| *port)
    }

    /// The entry of `claims` that decides who may serve this name.
    pub fn ownership(&self, name: Option<&HostName>) -> Option<&Ownership> {
        name.map_or(self.owners.any(), |name| self.owners.best(name))
    }

    /// `*` stands for TLS clients alone, so a plain listener never falls to it.
    pub fn lookup_on<'a>(&'a self, listener: &Listener, name: Option<&'a HostName>) -> Option<Match<'a>> {
        self.lookup(listener.public_port, name)
            .filter(|found| listener.host.is_none() || found.route.request.host != HostPattern::Any)
    }

    pub fn lookup<'a>(&'a self, port: u16, name: Option<&'a HostName>) -> Option<Match<'a>> {
        let (_, index) = self.ports.iter().find(|(public, _)| *public == port)?;
        let ownership = self.ownership(name);
        let usable = |place: &u32| {
            let route = &self.routes[*place as usize];
            let owned = ownership.is_none_or(|ownership| route.request.origin.is_among(&ownership.owners));
            let excepted = name.is_some_and(|name| route.request.except.iter().any(|host| host.matches(name)));
            (owned && !excepted).then_some(route)
        };
        let route = match name {
            None => index.any().and_then(usable)?,
            Some(name) => (index.exact(name).and_then(usable))
                // No pattern from elsewhere takes a name from a pattern of the file.
                .or_else(|| index.patterns(name).filter_map(usable).min_by_key(|route| !route.is_from_file()))
                .or_else(|| index.wildcards(name).find_map(usable))?,
        };
        let captures = name.and_then(|name| route.request.host.captures(name)).unwrap_or_default();
        Some(Match { route, name, captures })
    }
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
}
