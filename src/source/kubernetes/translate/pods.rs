//! `snigate.io/pod-host`: one name for each pod behind a Service.
//!
//! Each pod gets an exact route, which picks its endpoint by name. The pattern itself is only reserved, so that the
//! name of a missing pod leads nowhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Translator;
use crate::{
    model::{
        host::{Captures, HostName, HostPattern, Template},
        policy::PolicyOverrides,
        problem::Problem,
        request::{Backend, Cause, Origin, Rejection, Role, RouteRequest},
        target::{ServicePort, Target},
        text::{joined, list_items, quoted},
    },
    source::kubernetes::{cluster::Cluster, objects::core::Service},
};

/// An annotated Service.
pub(super) struct Exposed<'a> {
    pub service: &'a Service,
    pub origin: &'a Arc<Origin>,
    pub overrides: &'a Arc<PolicyOverrides>,
    pub port: &'a Result<ServicePort, Problem>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pod<'a> {
    /// What `{name}` stands for.
    name: &'a str,
    /// The Pod's own name, or the address of an endpoint that has no name of either kind.
    label: &'a str,
}

/// Each pod, and whether it is live: not terminating.
type Pods<'a> = BTreeMap<Pod<'a>, bool>;

impl Translator<'_> {
    pub(super) fn pod_hosts(&mut self, exposed: &Exposed, annotation: &str) {
        let pods = exposed.port.as_ref().map(|port| pods_of(self.cluster, exposed.service, port)).unwrap_or_default();
        let (mut wanted, mut nameless) = (BTreeMap::<HostName, Pods>::new(), BTreeSet::new());
        for text in list_items(annotation) {
            let Some(template) = self.pod_template(exposed, text) else { continue };
            self.reserve(exposed, &template, &pods);
            for (pod, is_live) in &pods {
                match host_of(pod, &template) {
                    Some(host) => drop(wanted.entry(host).or_default().insert(*pod, *is_live)),
                    None => drop(nameless.insert(pod.label)),
                }
            }
        }
        for (host, pods) in wanted {
            self.pod_host(exposed, host, &pods);
        }
        if !nameless.is_empty() {
            let fix = "{name} needs a hostname or a pod's name that fits in a host, and {id} one that ends in a number";
            let message = format!("snigate.io/pod-host: {fix}, so there is no route to {}", joined(nameless));
            self.notice(exposed.origin, "PodWithoutHost", message);
        }
    }

    fn pod_template(&mut self, Exposed { origin, port, .. }: &Exposed, text: &str) -> Option<Template> {
        let HostPattern::Pattern(template) = self.host(origin, text)? else {
            let cause = format!("snigate.io/pod-host {} is the same for every pod", quoted(text));
            self.reject(origin, text, Problem::new(cause, "put {name} or {id} in it, as in b{id}.kafka.example.com"));
            return None;
        };
        if let Err(problem) = port {
            self.reject(origin, template.as_str(), problem.clone().about(format!("{template} is not served")));
        }
        Some(template)
    }

    /// `{name}` can match another Service's pods too, so each known StatefulSet gets a pattern of its own.
    fn reserve(&mut self, exposed: &Exposed, template: &Template, pods: &Pods) {
        let of_set = |pod: &Pod| {
            let (set, _) = split_id(pod.name).filter(|(set, _)| set.ends_with('-'))?;
            Template::parse(&template.as_str().replace("{name}", &format!("{set}{{id}}"))).ok()
        };
        for template in BTreeSet::from_iter(pods.keys().filter_map(of_set).chain([template.clone()])) {
            self.request(exposed.request(HostPattern::Pattern(template), None));
        }
    }

    /// A pod may replace a terminating one that has its hostname. Any other two pods get nothing, for a client of
    /// one must never reach the other.
    fn pod_host(&mut self, exposed: &Exposed, host: HostName, pods: &Pods) {
        let names = BTreeSet::from_iter(pods.keys().map(|pod| pod.name));
        let live = pods.values().filter(|is_live| **is_live).count();
        let (meta, host) = (&exposed.service.metadata, HostPattern::Exact(host));
        if let ([name], 0 | 1, Ok(port)) = (&Vec::from_iter(names)[..], live, exposed.port) {
            let target = Target::pod(&meta.namespace, &meta.name, name, port.clone());
            let role = Role::Broker { listener: Arc::default() };
            return self.request(RouteRequest { role, ..exposed.request(host, Some(Backend::of(target))) });
        }
        self.requested.invalid.push(Rejection {
            origin: exposed.origin.clone(),
            host: host.to_string(),
            port: None,
            cause: Cause::SharedByPods { pods: joined(pods.keys().map(|pod| pod.label)) },
        });
        self.request(exposed.request(host, None));
    }
}

impl Exposed<'_> {
    pub fn request(&self, host: HostPattern, backend: Option<Backend>) -> RouteRequest {
        RouteRequest::new(host, Vec::from_iter(backend), self.overrides.clone(), self.origin.clone())
    }
}

/// Those that have the port. A pod is in two slices while it moves, and if it has two address families.
fn pods_of<'a>(cluster: &'a Cluster, service: &Service, port: &ServicePort) -> Pods<'a> {
    let mut pods = Pods::new();
    let Some(port) = service.tcp_port(port) else { return pods };
    for slice in cluster.slices_for(service).filter(|slice| slice.port_number(port).is_some()) {
        for endpoint in &slice.endpoints {
            let Some(address) = endpoint.addresses.first() else { continue };
            let label = endpoint.pod(slice).map(|(_, pod)| pod).or(endpoint.name()).unwrap_or(address);
            let pod = Pod { name: endpoint.name().unwrap_or_default(), label };
            *pods.entry(pod).or_default() |= !endpoint.is_terminating();
        }
    }
    pods
}

/// What comes before the number that ends a name, and that number without leading zeros.
fn split_id(name: &str) -> Option<(&str, String)> {
    let front = name.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((front, name[front.len()..].parse::<u64>().ok()?.to_string()))
}

fn host_of(pod: &Pod, template: &Template) -> Option<HostName> {
    let id = split_id(pod.name).map(|(_, id)| id);
    let name = Some(pod.name).filter(|name| !name.is_empty());
    HostName::parse(&template.expand(Captures { id: id.as_deref(), name })?).ok()
}
