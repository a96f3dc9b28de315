//! Decides which claims are served. The answer depends only on the claims, not on the order in
//! which they came, so every gateway process reaches the same one.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{
    claim::{Backend, Cause, Claim, Rejection, Role, Source},
    config::Config,
    host::{Captures, HostIndex, HostPattern},
    policy::{Policy, Rules},
    route::{
        Route,
        directory::{Directory, service_key},
    },
    target::Target,
};

pub fn settle(mut claims: Vec<&Arc<Claim>>, config: &Config, directory: &Directory) -> (Vec<Route>, Vec<Rejection>) {
    claims.sort_by(|a, b| a.origin.cmp(&b.origin));
    let mut contest = Contest {
        config,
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
        for holder in contest.holders.get(&claim.host).into_iter().flatten() {
            if claim.origin.source != Source::File && holder.rules != claim.rules && holder.shares_a_port_with(&claim) {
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
    directory: &'a Directory,
    holders: HashMap<&'a HostPattern, SmallVec<[&'a Claim; 1]>>,
    file_patterns: HostIndex<&'a Claim>,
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
            if let HostPattern::Exact(name) = &claim.host
                && let Some(&pattern) = self.file_patterns.patterns(name).next()
                && !self.holders.contains_key(&claim.host)
            {
                let captures = pattern.host.captures(name).unwrap_or_default();
                return self.check_agreement(claim, pattern, captures).map(|()| SmallVec::new());
            }
        } else if matches!(claim.host, HostPattern::Pattern(_)) && !self.holders.contains_key(&claim.host) {
            self.file_patterns.insert(&claim.host, claim);
        }

        let holders = self.holders.get(&claim.host).map_or(&[][..], SmallVec::as_slice);
        let rivals: SmallVec<[&Claim; 1]> =
            holders.iter().copied().filter(|holder| holder.shares_a_port_with(claim)).collect();
        for rival in &rivals {
            self.check_agreement(claim, rival, Captures::default())?;
        }
        let won = if rivals.is_empty() {
            [claim.clone()].into()
        } else {
            // Its rivals agree with it, but may hold only some of its ports.
            let mut ports = self.config.public_ports();
            ports.retain(|port| claim.holds_on(*port) && !rivals.iter().any(|rival| rival.holds_on(*port)));
            ports.into_iter().map(|port| Arc::new(Claim { port: Some(port), ..Claim::clone(claim) })).collect()
        };
        if rivals.is_empty() && claim.backends.is_empty() && matches!(claim.host, HostPattern::Pattern(_)) {
            self.reserved.insert(&claim.host, claim);
        }
        self.holders.entry(&claim.host).or_default().push(claim);
        Ok(won)
    }

    /// A broker that is away for now must not leave its name, and its clients, to a younger Kafka's.
    fn check_reservations(&self, claim: &Claim) -> Result<(), Cause> {
        let (Role::Broker { .. }, HostPattern::Exact(name)) = (&claim.role, &claim.host) else {
            return Ok(());
        };
        match self.reserved.patterns(name).find(|template| template.origin != claim.origin) {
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
        if is_covered || agree && (!leads_nowhere || claim.origin == holder.origin) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{claim::Origin, config::Flags, host::HostName, route::Table};

    fn object(namespace: &str, created: i64, host: &str, target: &str) -> Claim {
        let host = HostPattern::parse(host).unwrap();
        let backends = Target::parse(target, &host).ok().map(|target| Backend::of(Some(target))).into_iter().collect();
        let origin = Origin {
            source: Source::Kubernetes,
            created,
            namespace: namespace.into(),
            name: "x".into(),
            kind: "Kafka",
        };
        Claim::new(host, backends, Arc::default(), origin.into())
    }

    fn table(file: &str, claims: Vec<Claim>) -> Table {
        let config =
            Config::parse(file.as_bytes(), "f").unwrap().unwrap_or_default().with_flags(&Flags::default()).unwrap();
        let claims: Vec<_> = claims.into_iter().map(Arc::new).collect();
        let (routes, rejections) =
            settle(claims.iter().chain(&config.routes).collect(), &config, &Directory::default());
        Table::new(routes, &[9443, 8443], &config.owners, rejections)
    }

    /// The namespace that serves the name, and whether it has a backend.
    fn server(table: &Table, port: u16, name: &str) -> Option<(String, bool)> {
        let name = HostName::parse(name).unwrap();
        let claim = &table.lookup(port, Some(&name))?.route.claim;
        Some((claim.origin.namespace.to_string(), !claim.backends.is_empty()))
    }

    fn served_by(table: &Table, name: &str) -> String {
        server(table, 9443, name).map_or("nobody".into(), |(namespace, _)| namespace)
    }

    #[test]
    fn the_oldest_object_wins_and_the_loser_keeps_its_other_hosts() {
        let table = table(
            "",
            vec![object("new", 2, "a.x", "n:1"), object("new", 2, "b.x", "n:1"), object("old", 1, "a.x", "o:1")],
        );
        assert_eq!(["a.x", "b.x"].map(|name| served_by(&table, name)), ["old", "new"]);
        assert!(table.rejections[0].to_string().contains("already served by Kafka old/x"));
    }

    #[test]
    fn nothing_takes_a_name_from_a_pattern_of_the_file() {
        let file = "routes: [{host: '{name}.x', to: 'k8s://kafka/{name}:1'}]";
        let claims = vec![
            object("a", 1, "b1.x", "o:1"),
            object("a", 1, "b{id}.x", "o:1"),
            object("kafka", 1, "b3.x", "k8s://kafka/b3:1"),
        ];
        let table = table(file, claims);
        assert_eq!(["b1.x", "b2.x", "b3.x"].map(|name| served_by(&table, name)), ["", "", ""]);
        assert_eq!(table.rejections.iter().map(|rejection| &rejection.host).collect::<Vec<_>>(), ["b1.x"]);
    }

    #[test]
    fn the_same_backend_twice_is_no_conflict_and_holds_on_all_its_ports() {
        let on_one_port = Claim { port: Some(8443), ..object("old", 1, "a.x", "o:1") };
        let table = table("", vec![on_one_port, object("new", 2, "a.x", "o:1")]);
        assert_eq!([8443, 9443].map(|port| server(&table, port, "a.x").unwrap().0), ["old", "new"]);
        assert_eq!(table.rejections, []);
    }

    #[test]
    fn no_pattern_or_wildcard_gets_around_claims() {
        let others =
            ["b1.kafka.x", "b{id}.kafka.x", "b2.{name}.x", "*.x", "*"].map(|host| object("other", 1, host, "o:1"));
        let claims = others.into_iter().chain([object("kafka", 2, "b{id}.kafka.x", "k:1")]).collect();
        let table = table("claims: {'*.kafka.x': [kafka]}", claims);
        let names = ["b1.kafka.x", "b2.kafka.x", "zz.kafka.x", "b2.redis.x"];
        assert_eq!(names.map(|name| served_by(&table, name)), ["kafka", "kafka", "nobody", "other"]);
    }

    #[test]
    fn a_listener_that_loses_a_broker_serves_no_bootstrap_name() {
        let claims = vec![
            object("old", 1, "b0.x", "o:1"),
            object("old", 1, "*.x", "o:1"),
            Claim { role: Role::Broker { listener: "tls".into() }, ..object("new", 2, "b0.x", "n:1") },
            Claim { role: Role::Bootstrap { listener: "tls".into() }, ..object("new", 2, "boot.x", "n:2") },
            Claim { role: Role::Bootstrap { listener: "other".into() }, ..object("new", 2, "boot2.x", "n:3") },
        ];
        let table = table("", claims);
        assert_eq!(server(&table, 9443, "boot.x"), Some(("new".into(), false)));
        assert_eq!(server(&table, 9443, "boot2.x"), Some(("new".into(), true)));
    }

    #[test]
    fn a_claim_that_agrees_on_the_backend_keeps_its_allow() {
        let mut rules = Rules::default();
        rules.set_named("allow", "10.0.0.0/8", &[]).unwrap();
        let table = table(
            "",
            vec![object("a", 1, "a.x", "o:1"), Claim { rules: rules.into(), ..object("a", 2, "a.x", "o:1") }],
        );
        let [route] = table.routes() else { panic!("{table:?}") };
        assert_eq!(["10.0.0.1", "192.0.2.1"].map(|client| route.policy.allows(client.parse().unwrap())), [true, false]);
    }

    #[test]
    fn a_template_keeps_its_names_from_a_younger_kafka_and_is_no_rival_of_the_file() {
        let broker = |namespace, created, host| Claim {
            role: Role::Broker { listener: "tls".into() },
            ..object(namespace, created, host, "o:1")
        };
        let claims = vec![object("old", 1, "b{id}.x", ""), broker("old", 1, "b1.x"), broker("new", 2, "b0.x")];
        let table_of_two = table("", claims);
        assert_eq!(["b0.x", "b1.x"].map(|name| served_by(&table_of_two, name)), ["old", "old"]);

        assert_eq!(
            table("routes: [{host: 'b{id}.x', to: 'o:1'}]", vec![object("old", 1, "b{id}.x", "")]).rejections,
            []
        );
    }

    #[test]
    fn a_pattern_in_claims_gives_its_owner_the_narrower_patterns_too() {
        let claims = vec![object("other", 1, "b{id}.x", "o:1"), object("kafka", 2, "b{id}.x", "k:1")];
        assert_eq!(served_by(&table("claims: {'*': [], '{name}.x': [kafka]}", claims), "b1.x"), "kafka");
    }
}
