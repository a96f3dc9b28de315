//! Routes for the listeners that a Strimzi `Kafka` names in its annotation.
//!
//! Brokers are found by their Services, which Strimzi makes before their pods. Service names are
//! never computed, since they depend on the node pool and on the listener's name and port.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::Translator;
use crate::{
    model::{
        host::HostPattern,
        policy::PolicyOverrides,
        problem::Problem,
        request::{Backend, Origin, Role, RouteRequest},
        target::{ServicePort, Target},
        text::{joined, list_items, quoted},
    },
    source::kubernetes::objects::strimzi::{Broker, CLUSTER, Kafka, Listener},
};

const OWN_NAMES: [&str; 2] = ["listeners", "group"];

/// One annotated listener, and the Services that it has so far.
struct KafkaListener<'a> {
    kafka: &'a Kafka,
    listener: &'a Listener,
    origin: &'a Arc<Origin>,
    overrides: Arc<PolicyOverrides>,
    bootstrap: Option<Target>,
    /// By node id: its pod's name, and its Service.
    brokers: BTreeMap<u32, (&'a str, Option<Target>)>,
}

impl<'a> Translator<'a> {
    pub(super) fn kafkas(&mut self) {
        for kafka in self.cluster.kafkas.all() {
            let meta = &kafka.metadata;
            let Some(annotation) = meta.setting("listeners") else { continue };
            let is_ours =
                |name: &&str| self.is_our_group(meta.setting(&format!("group.{name}")).or(meta.setting("group")));
            let mut names: Vec<&str> = list_items(annotation).filter(is_ours).collect();
            if annotation.is_empty() && self.is_our_group(meta.setting("group")) {
                names.push("");
            }
            if !names.is_empty() {
                self.kafka(kafka, &names);
            }
        }
    }

    fn kafka(&mut self, kafka: &'a Kafka, names: &[&str]) {
        let (meta, listeners) = (&kafka.metadata, &kafka.spec.kafka.listeners);
        let origin = self.origin(&self.cluster.kafkas, kafka);
        let find = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
        let known = joined(listeners.iter().map(|listener| &listener.name));
        let for_all =
            self.overrides(&origin, meta.settings().filter(|(name, _)| !name.contains('.')), &OWN_NAMES, None);
        for (name, _) in meta
            .settings()
            .filter(|(name, _)| name.split_once('.').is_some_and(|(_, listener)| find(listener).is_none()))
        {
            self.notice(
                &origin,
                "InvalidAnnotation",
                format!("annotation snigate.io/{name} ends in no listener's name; use one of [{known}]"),
            );
        }
        for name in names {
            let (reason, problem) = match find(name) {
                None => ("ListenerNotFound", format!("does not exist; set snigate.io/listeners to some of [{known}]")),
                Some(listener) if !listener.tls => (
                    "ListenerWithoutTLS",
                    "has no TLS, so its clients send no name to route by; set `tls: true`".into(),
                ),
                Some(listener) if listener.r#type == "internal" => (
                    "ListenerIsInternal",
                    "is of type internal, which gives brokers no Service of their own; use `type: cluster-ip`".into(),
                ),
                Some(listener) => {
                    let own = meta.settings().filter_map(|(key, value)| match key.split_once('.') {
                        Some((key, suffix)) if suffix.eq_ignore_ascii_case(name) => Some((key, value)),
                        _ => None,
                    });
                    let overrides = self.overrides(&origin, own, &["group"], Some(&for_all));
                    let routed = self.with_services(KafkaListener {
                        kafka,
                        listener,
                        origin: &origin,
                        overrides,
                        bootstrap: None,
                        brokers: BTreeMap::new(),
                    });
                    self.bootstrap_names(&routed);
                    self.broker_names(&routed);
                    self.future_broker_names(&routed);
                    continue;
                }
            };
            self.notice(&origin, reason, format!("listener {} {problem}", quoted(name)));
        }
    }

    fn with_services<'e>(&self, mut routed: KafkaListener<'e>) -> KafkaListener<'e>
    where
        'a: 'e,
    {
        let (meta, port_name) = (&routed.kafka.metadata, format!("tcp-{}", routed.listener.name));
        for service in self
            .cluster
            .services
            .within(&meta.namespace)
            .filter(|service| service.metadata.labels.get(CLUSTER) == Some(&meta.name))
        {
            let Some(port) = service.tcp_ports().find(|port| port.name == port_name) else { continue };
            let target = Target::service(&meta.namespace, &service.metadata.name, ServicePort::Number(port.port));
            match service.spec.selector.strimzi_pod.as_deref() {
                None => routed.bootstrap = routed.bootstrap.or(target),
                Some(pod) if let Some(id) = pod.rsplit('-').next().and_then(|id| id.parse().ok()) => {
                    routed.brokers.entry(id).or_insert((pod, target));
                }
                Some(_) => {}
            }
        }
        routed
    }

    fn bootstrap_names(&mut self, routed: &KafkaListener) {
        let bootstrap = &routed.listener.configuration.bootstrap;
        // Addresses and wildcards are listed for the certificate's sake; no client names them.
        let is_name = |name: &&String| name.parse::<IpAddr>().is_err() && !name.starts_with('*');
        let names: Vec<_> = bootstrap.host.iter().chain(&bootstrap.alternative_names).filter(is_name).collect();
        if names.is_empty() {
            self.advise(
                routed,
                "NoBootstrapName",
                "has no bootstrap name; add one to configuration.bootstrap.alternativeNames".into(),
            );
        }
        for name in names {
            self.request_name(
                routed,
                name,
                routed.bootstrap.clone(),
                Role::Bootstrap { listener: routed.listener.name.as_str().into() },
            );
        }
    }

    fn broker_names(&mut self, routed: &KafkaListener) {
        let (mut nameless, mut elsewhere) = (Vec::new(), Vec::new());
        for (&id, (pod, target)) in &routed.brokers {
            match advertised_host(routed.listener, id, pod) {
                Some(name) => self.request_name(
                    routed,
                    &name,
                    target.clone(),
                    Role::Broker { listener: routed.listener.name.as_str().into() },
                ),
                None => nameless.push(id),
            }
            let is_ours = |port: &i64| self.tls_ports.iter().any(|ours| i64::from(*ours) == *port);
            elsewhere.extend(advertised_port(routed.listener, id).filter(|port| !is_ours(port)));
        }
        if !nameless.is_empty() {
            let fix = "set configuration.advertisedHostTemplate, or advertisedHost in configuration.brokers";
            self.advise(
                routed,
                "NoAdvertisedHost",
                format!("gives broker {} no advertised host; {fix}", joined(nameless)),
            );
        }
        if let Some(port) = elsewhere.first() {
            let ours = joined(&self.tls_ports);
            let fix = "set configuration.advertisedPortTemplate (or each broker's advertisedPort), or the gateway's publicPort";
            self.advise(
                routed,
                "WrongAdvertisedPort",
                format!("advertises port {port}, but the gateway's public ports are [{ours}]; {fix}"),
            );
        }
    }

    /// Keeps the names of brokers that have no Service from falling to a wildcard.
    fn future_broker_names(&mut self, routed: &KafkaListener) {
        let listener = routed.listener;
        for entry in listener.configuration.brokers.iter().filter(|entry| !routed.brokers.contains_key(&entry.broker)) {
            let own_host = if has_own_hosts(listener) { &entry.host } else { &None };
            if let Some(name) = entry.advertised_host.as_ref().or(own_host.as_ref()) {
                self.request_name(routed, name, None, Role::Plain);
            }
        }
        let Some(template) = host_template(listener) else {
            let fix = "set configuration.advertisedHostTemplate, as in b{nodeId}.kafka.example.com";
            return self.advise(
                routed,
                "NoHostTemplate",
                format!("has no host template, so the next broker would have no name; {fix}"),
            );
        };
        let pattern = fill(template, "{id}", &format!("{}-{{name}}-{{id}}", routed.kafka.metadata.name));
        if let Some(host @ HostPattern::Pattern(_)) = self.host(routed.origin, &pattern) {
            self.request(RouteRequest::new(host, Vec::new(), routed.overrides.clone(), routed.origin.clone()));
        }
    }

    fn request_name(&mut self, routed: &KafkaListener, name: &str, target: Option<Target>, role: Role) {
        match self.host(routed.origin, name) {
            Some(host @ HostPattern::Exact(_)) => {
                let backends = target.into_iter().map(|target| Backend::of(Some(target))).collect();
                self.request(RouteRequest {
                    role,
                    ..RouteRequest::new(host, backends, routed.overrides.clone(), routed.origin.clone())
                });
            }
            Some(host) => self.reject(
                routed.origin,
                name,
                Problem::new(format!("{host} is not one name"), "give each broker an exact one"),
            ),
            None => {}
        }
    }

    fn advise(&mut self, routed: &KafkaListener, reason: &'static str, problem: String) {
        self.notice(routed.origin, reason, format!("listener {} {problem}", quoted(&routed.listener.name)));
    }
}

/// Whether Strimzi makes an object with a host for each broker, and advertises that host.
fn has_own_hosts(listener: &Listener) -> bool {
    matches!(listener.r#type.as_str(), "ingress" | "tlsroute" | "route")
}

fn host_template(listener: &Listener) -> Option<&String> {
    let configuration = &listener.configuration;
    match &configuration.advertised_host_template {
        None if has_own_hosts(listener) => configuration.host_template.as_ref(),
        advertised => advertised.as_ref(),
    }
}

fn fill(template: &str, id: &str, pod: &str) -> String {
    template.replace("{nodeId}", id).replace("{nodePodName}", pod)
}

fn entry(listener: &Listener, id: u32) -> Option<&Broker> {
    listener.configuration.brokers.iter().find(|entry| entry.broker == id)
}

fn advertised_host(listener: &Listener, id: u32, pod: &str) -> Option<String> {
    let (entry, configuration) = (entry(listener, id), &listener.configuration);
    let filled = |template: &String| fill(template, &id.to_string(), pod);
    if let Some(host) = entry.and_then(|entry| entry.advertised_host.as_ref()) {
        return Some(host.clone());
    }
    if let Some(template) = &configuration.advertised_host_template {
        return Some(filled(template));
    }
    if !has_own_hosts(listener) {
        return None;
    }
    match entry.and_then(|entry| entry.host.as_ref()) {
        Some(host) => Some(host.clone()),
        None => configuration.host_template.as_ref().map(filled),
    }
}

/// `None` where it cannot be told from the `Kafka` alone.
fn advertised_port(listener: &Listener, id: u32) -> Option<i64> {
    match (
        entry(listener, id).and_then(|entry| entry.advertised_port),
        &listener.configuration.advertised_port_template,
    ) {
        (Some(port), _) => Some(port),
        (None, Some(IntOrString::Int(port))) => Some((*port).into()),
        (None, Some(IntOrString::String(formula))) => evaluate(&fill(formula, &id.to_string(), "")),
        (None, None) if has_own_hosts(listener) => Some(443),
        (None, None) => (listener.r#type != "nodeport").then_some(listener.port.into()),
    }
}

/// Sums and differences of products, as in `9000 + 3 * 10`.
fn evaluate(formula: &str) -> Option<i64> {
    let product =
        |term: &str| term.split('*').try_fold(1i64, |product, factor| product.checked_mul(factor.parse().ok()?));
    formula.replace(' ', "").replace('-', "+-").split('+').try_fold(0i64, |sum, term| sum.checked_add(product(term)?))
}
