//! Decides which requests are served. The answer depends only on the requests, not on the order in
//! which they came, so every gateway process reaches the same one.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    config::Config,
    model::{
        host::{Captures, HostIndex, HostPattern},
        policy::{Policy, PolicyOverrides},
        request::{Backend, Cause, Rejection, Role, RouteRequest, Source},
        target::Target,
    },
    route::{
        Route,
        endpoints::{EndpointStore, service_key},
    },
};

pub fn settle(
    mut requests: Vec<&Arc<RouteRequest>>,
    config: &Config,
    endpoints: &EndpointStore,
) -> (Vec<Route>, Vec<Rejection>) {
    requests.sort_by(|a, b| a.origin.cmp(&b.origin));
    let mut contest = Contest {
        config,
        ports: config.public_ports(),
        endpoints,
        holders: HashMap::default(),
        file_patterns: HostIndex::default(),
        reserved: HostIndex::default(),
    };
    let (mut winners, mut rejections) = (Vec::new(), Vec::new());
    let mut lost_brokers = HashMap::default();
    for request in requests {
        match contest.enter(request) {
            Ok(won) => winners.extend(won),
            Err(cause) => {
                if let Role::Broker { listener } = &request.role {
                    lost_brokers.entry((&request.origin, listener)).or_insert(&request.host);
                }
                rejections.push(reject(request, cause));
            }
        }
    }

    let mut policies: HashMap<*const PolicyOverrides, Arc<Policy>> = HashMap::default();
    let route = |mut request: Arc<RouteRequest>| {
        if let Role::Bootstrap { listener } = &request.role
            && let Some(&broker) = lost_brokers.get(&(&request.origin, listener))
        {
            rejections.push(reject(&request, Cause::BootstrapWithheld { broker: broker.clone() }));
            // It keeps the name, so that its clients do not fall to a wildcard either.
            Arc::make_mut(&mut request).backends.clear();
        }
        let policy = policies.entry(Arc::as_ptr(&request.overrides)).or_insert_with(|| match request.origin.source {
            Source::File => request.overrides.overriding(&config.defaults).into(),
            Source::Kubernetes | Source::Consul => request.overrides.narrowing(&config.defaults).into(),
        });
        let mut policy = policy.clone();
        // No object that agrees on the backends loses its `allow` or its caps. The file has the last word.
        if request.origin.source != Source::File {
            let holders = contest.holders.get(&request.host).into_iter().flatten();
            for holder in
                holders.filter(|holder| holder.overrides != request.overrides && holder.shares_a_port_with(&request))
            {
                Arc::make_mut(&mut policy).narrow(&holder.overrides);
            }
        }
        Route { policy, request }
    };
    (winners.into_iter().map(route).collect(), rejections)
}

fn reject(request: &RouteRequest, cause: Cause) -> Rejection {
    Rejection { origin: request.origin.clone(), host: request.host.to_string(), port: request.port, cause }
}

/// Requested enter in the order in which they win.
struct Contest<'a> {
    config: &'a Config,
    ports: Vec<u16>,
    endpoints: &'a EndpointStore,
    holders: HashMap<&'a HostPattern, SmallVec<[&'a RouteRequest; 1]>>,
    file_patterns: HostIndex<&'a HostPattern>,
    /// The host templates of Kafkas.
    reserved: HostIndex<&'a RouteRequest>,
}

impl<'a> Contest<'a> {
    /// What is left to serve of the request: nothing, where another serves the same backends.
    fn enter(&mut self, request: &'a Arc<RouteRequest>) -> Result<SmallVec<[Arc<RouteRequest>; 1]>, Cause> {
        if request.origin.source != Source::File {
            if let Some(rule) = self.config.rule_against(&request.origin, &request.host) {
                return Err(Cause::NotOwner { rule: rule.host.clone() });
            }
            self.check_reservations(request)?;
        } else if matches!(request.host, HostPattern::Pattern(_)) {
            self.file_patterns.insert(&request.host, &request.host);
        }

        let (mut rivals, mut free_ports) = (SmallVec::<[&RouteRequest; 1]>::new(), SmallVec::<[u16; 4]>::new());
        for &port in request.port.as_ref().map_or(&self.ports[..], std::slice::from_ref) {
            match self.holder_on(port, request) {
                Some(holder) => rivals.push(holder),
                None => free_ports.push(port),
            }
        }
        // Mostly one rival holds every port, and comparing backends is the costly part.
        rivals.dedup_by(|a, b| std::ptr::eq(*a, *b));
        for rival in &rivals {
            let captures = match &request.host {
                HostPattern::Exact(name) => rival.host.captures(name).unwrap_or_default(),
                _ => Captures::default(),
            };
            self.check_agreement(request, rival, captures)?;
        }
        let won = if rivals.is_empty() {
            [request.clone()].into()
        } else {
            // Its rivals agree with it, but may hold only some of its ports.
            free_ports
                .into_iter()
                .map(|port| Arc::new(RouteRequest { port: Some(port), ..RouteRequest::clone(request) }))
                .collect()
        };
        if rivals.is_empty() && request.backends.is_empty() && matches!(request.host, HostPattern::Pattern(_)) {
            self.reserved.insert(&request.host, request);
        }
        self.holders.entry(&request.host).or_default().push(request);
        Ok(won)
    }

    /// Who has the request's host on this port already. A pattern of the file has all its names.
    fn holder_on(&self, port: u16, request: &RouteRequest) -> Option<&'a RouteRequest> {
        let holder_of = |host| self.holders.get(host)?.iter().copied().find(|holder| holder.holds_on(port));
        let is_from_file = |holder: &&RouteRequest| holder.origin.source == Source::File;
        let of_pattern = || match &request.host {
            HostPattern::Exact(name) if request.origin.source != Source::File => {
                self.file_patterns.patterns(name).find_map(|pattern| holder_of(*pattern).filter(is_from_file))
            }
            _ => None,
        };
        let of_host = holder_of(&request.host);
        of_host.filter(is_from_file).or_else(of_pattern).or(of_host)
    }

    /// A broker that is away for now must not leave its name, and its clients, to a younger Kafka's.
    fn check_reservations(&self, request: &RouteRequest) -> Result<(), Cause> {
        let (Role::Broker { .. }, HostPattern::Exact(name)) = (&request.role, &request.host) else {
            return Ok(());
        };
        let may_keep = |origin| self.config.rule_against(origin, &request.host).is_none();
        match self
            .reserved
            .patterns(name)
            .find(|template| template.origin != request.origin && may_keep(&template.origin))
        {
            Some(template) => Err(Cause::Conflict { winner: template.origin.clone() }),
            None => Ok(()),
        }
    }

    /// Two requests that lead to the same backends are no conflict.
    fn check_agreement(
        &self,
        request: &RouteRequest,
        holder: &RouteRequest,
        captures: Captures<'_>,
    ) -> Result<(), Cause> {
        let leads_nowhere = request.targets().next().is_none();
        let agree = self.destinations(&request.backends, captures) == self.destinations(&holder.backends, captures);
        // A request that only keeps its names from others has nothing to lose to the operator's own route.
        let is_covered = request.backends.is_empty() && holder.origin.source == Source::File;
        // The operator should hear of it when `--route` sets aside the policy of a line in the file.
        let loses_policy = request.origin.source == Source::File && request.overrides != holder.overrides;
        if is_covered || agree && !loses_policy && (!leads_nowhere || request.origin == holder.origin) {
            Ok(())
        } else {
            Err(Cause::Conflict { winner: holder.origin.clone() })
        }
    }

    /// Backends in a form that does not depend on how they were written.
    fn destinations(&self, backends: &[Backend], captures: Captures<'_>) -> Vec<(u32, String)> {
        let services = self.endpoints.services();
        let spelled_out = |target: &Target| {
            let text = target.describe(captures);
            let Target::Service(target) = target else {
                return text;
            };
            let service =
                target.name.expand(captures).and_then(|name| services.get(&service_key(&target.namespace, &name)));
            match (service.and_then(|service| service.port(&target.port)), text.rsplit_once(':')) {
                (Some(port), Some((front, _))) => format!("{front}:{}", port.number),
                _ => text,
            }
        };
        let weight = |backend: &Backend| if backends.len() == 1 { backend.weight.min(1) } else { backend.weight };
        let mut all: Vec<_> = backends
            .iter()
            .flat_map(|backend| backend.targets.iter().map(|member| (weight(backend), spelled_out(&member.target))))
            .collect();
        all.sort();
        all
    }
}
