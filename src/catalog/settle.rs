//! Decides which claims are served. The answer depends only on the claims, not on the order in
//! which they came, so every gateway process reaches the same one.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    config::Config,
    model::{
        host::{Captures, HostIndex, HostPattern},
        policy::{Policy, Rules},
        request::{Backend, Cause, Claim, Rejection, Role, Source},
        target::Target,
    },
    route::{
        Route,
        endpoints::{Directory, service_key},
    },
};

pub fn settle(mut claims: Vec<&Arc<Claim>>, config: &Config, directory: &Directory) -> (Vec<Route>, Vec<Rejection>) {
    claims.sort_by(|a, b| a.origin.cmp(&b.origin));
    let mut contest = Contest {
        config,
        ports: config.public_ports(),
        directory,
        holders: HashMap::default(),
        file_patterns: HostIndex::default(),
        reserved: HostIndex::default(),
    };
    let (mut winners, mut rejections) = (Vec::new(), Vec::new());
    let mut lost_brokers = HashMap::default();
    for claim in claims {
        match contest.enter(claim) {
            Ok(won) => winners.extend(won),
            Err(cause) => {
                if let Role::Broker { listener } = &claim.role {
                    lost_brokers.entry((&claim.origin, listener)).or_insert(&claim.host);
                }
                rejections.push(reject(claim, cause));
            }
        }
    }

    let mut policies: HashMap<*const Rules, Arc<Policy>> = HashMap::default();
    let route = |mut claim: Arc<Claim>| {
        if let Role::Bootstrap { listener } = &claim.role
            && let Some(&broker) = lost_brokers.get(&(&claim.origin, listener))
        {
            rejections.push(reject(&claim, Cause::BootstrapWithheld { broker: broker.clone() }));
            // It keeps the name, so that its clients do not fall to a wildcard either.
            Arc::make_mut(&mut claim).backends.clear();
        }
        let policy = policies.entry(Arc::as_ptr(&claim.rules)).or_insert_with(|| match claim.origin.source {
            Source::File => claim.rules.overriding(&config.defaults).into(),
            Source::Kubernetes | Source::Consul => claim.rules.narrowing(&config.defaults).into(),
        });
        let mut policy = policy.clone();
        // No object that agrees on the backends loses its `allow` or its caps. The file has the last word.
        if claim.origin.source != Source::File {
            let holders = contest.holders.get(&claim.host).into_iter().flatten();
            for holder in holders.filter(|holder| holder.rules != claim.rules && holder.shares_a_port_with(&claim)) {
                Arc::make_mut(&mut policy).narrow(&holder.rules);
            }
        }
        Route { policy, claim }
    };
    (winners.into_iter().map(route).collect(), rejections)
}

fn reject(claim: &Claim, cause: Cause) -> Rejection {
    Rejection { origin: claim.origin.clone(), host: claim.host.to_string(), port: claim.port, cause }
}

/// Claims enter in the order in which they win.
struct Contest<'a> {
    config: &'a Config,
    ports: Vec<u16>,
    directory: &'a Directory,
    holders: HashMap<&'a HostPattern, SmallVec<[&'a Claim; 1]>>,
    file_patterns: HostIndex<&'a HostPattern>,
    /// The host templates of Kafkas.
    reserved: HostIndex<&'a Claim>,
}

impl<'a> Contest<'a> {
    /// What is left to serve of the claim: nothing, where another serves the same backends.
    fn enter(&mut self, claim: &'a Arc<Claim>) -> Result<SmallVec<[Arc<Claim>; 1]>, Cause> {
        if claim.origin.source != Source::File {
            if let Some(rule) = self.config.rule_against(&claim.origin, &claim.host) {
                return Err(Cause::NotOwner { rule: rule.host.clone() });
            }
            self.check_reservations(claim)?;
        } else if matches!(claim.host, HostPattern::Pattern(_)) {
            self.file_patterns.insert(&claim.host, &claim.host);
        }

        let (mut rivals, mut free_ports) = (SmallVec::<[&Claim; 1]>::new(), SmallVec::<[u16; 4]>::new());
        for &port in claim.port.as_ref().map_or(&self.ports[..], std::slice::from_ref) {
            match self.holder_on(port, claim) {
                Some(holder) => rivals.push(holder),
                None => free_ports.push(port),
            }
        }
        // Mostly one rival holds every port, and comparing backends is the costly part.
        rivals.dedup_by(|a, b| std::ptr::eq(*a, *b));
        for rival in &rivals {
            let captures = match &claim.host {
                HostPattern::Exact(name) => rival.host.captures(name).unwrap_or_default(),
                _ => Captures::default(),
            };
            self.check_agreement(claim, rival, captures)?;
        }
        let won = if rivals.is_empty() {
            [claim.clone()].into()
        } else {
            // Its rivals agree with it, but may hold only some of its ports.
            free_ports.into_iter().map(|port| Arc::new(Claim { port: Some(port), ..Claim::clone(claim) })).collect()
        };
        if rivals.is_empty() && claim.backends.is_empty() && matches!(claim.host, HostPattern::Pattern(_)) {
            self.reserved.insert(&claim.host, claim);
        }
        self.holders.entry(&claim.host).or_default().push(claim);
        Ok(won)
    }

    /// Who has the claim's host on this port already. A pattern of the file has all its names.
    fn holder_on(&self, port: u16, claim: &Claim) -> Option<&'a Claim> {
        let holder_of = |host| self.holders.get(host)?.iter().copied().find(|holder| holder.holds_on(port));
        let is_from_file = |holder: &&Claim| holder.origin.source == Source::File;
        let of_pattern = || match &claim.host {
            HostPattern::Exact(name) if claim.origin.source != Source::File => {
                self.file_patterns.patterns(name).find_map(|pattern| holder_of(*pattern).filter(is_from_file))
            }
            _ => None,
        };
        let of_host = holder_of(&claim.host);
        of_host.filter(is_from_file).or_else(of_pattern).or(of_host)
    }

    /// A broker that is away for now must not leave its name, and its clients, to a younger Kafka's.
    fn check_reservations(&self, claim: &Claim) -> Result<(), Cause> {
        let (Role::Broker { .. }, HostPattern::Exact(name)) = (&claim.role, &claim.host) else {
            return Ok(());
        };
        let may_keep = |origin| self.config.rule_against(origin, &claim.host).is_none();
        match self
            .reserved
            .patterns(name)
            .find(|template| template.origin != claim.origin && may_keep(&template.origin))
        {
            Some(template) => Err(Cause::Conflict { winner: template.origin.clone() }),
            None => Ok(()),
        }
    }

    /// Two claims that lead to the same backends are no conflict.
    fn check_agreement(&self, claim: &Claim, holder: &Claim, captures: Captures<'_>) -> Result<(), Cause> {
        let leads_nowhere = claim.members().next().is_none();
        let agree = self.destinations(&claim.backends, captures) == self.destinations(&holder.backends, captures);
        // A claim that only keeps its names from others has nothing to lose to the operator's own route.
        let is_covered = claim.backends.is_empty() && holder.origin.source == Source::File;
        // The operator should hear of it when `--route` sets aside the policy of a line in the file.
        let loses_policy = claim.origin.source == Source::File && claim.rules != holder.rules;
        if is_covered || agree && !loses_policy && (!leads_nowhere || claim.origin == holder.origin) {
            Ok(())
        } else {
            Err(Cause::Conflict { winner: holder.origin.clone() })
        }
    }

    /// Backends in a form that does not depend on how they were written.
    fn destinations(&self, backends: &[Backend], captures: Captures<'_>) -> Vec<(u32, String)> {
        let services = self.directory.services.pin();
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
            .flat_map(|backend| backend.members.iter().map(|member| (weight(backend), spelled_out(&member.target))))
            .collect();
        all.sort();
        all
    }
}
