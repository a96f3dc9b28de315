//! Attaches TLSRoutes to the listeners of our Gateways, as the Gateway API lays down.

use std::sync::Arc;

use super::{
    FalseCondition, Translator,
    gateway::{GatewayView, gateway_host},
    locate, unmet,
};
use crate::{
    model::{
        host::{HostPattern, Specificity},
        request::{Backend, Origin, Role, RouteRequest},
        target::{ServicePort, Target},
        text::quoted,
    },
    source::kubernetes::objects::gateway::{BackendRef, CONTROLLER, GROUP, GrantEnd, ParentRef, TlsRoute},
};

pub struct RouteView {
    pub route: Arc<TlsRoute>,
    pub origin: Arc<Origin>,
    /// For each of the route's parent references, in order.
    pub parents: Vec<Parent>,
    pub refs_resolved: Result<(), FalseCondition>,
}

pub enum Parent {
    /// `gateway` is its place in the translation.
    Ours {
        gateway: usize,
        attached: Result<Vec<Attachment>, FalseCondition>,
    },
    /// It may belong to another snigate installation, which writes under the same controller name.
    MaybeAnotherGroups,
    Foreign,
}

/// One host of a route on one listener.
pub struct Attachment {
    pub listener: usize,
    pub port: u16,
    pub host: HostPattern,
    /// Of the route's own hostname, before the listener narrowed it.
    specificity: Specificity,
}

impl Translator<'_> {
    pub(super) fn tls_routes(&mut self) {
        let store = &self.cluster.tls_routes;
        for route in store.all() {
            let parents: Vec<Parent> = route.spec.parent_refs.iter().map(|parent| self.parent(route, parent)).collect();
            let is_ours = parents.iter().any(|parent| matches!(parent, Parent::Ours { .. }));
            // A route that has left us still needs our old entries taken out of its status.
            if !is_ours && !route.status.text().contains(CONTROLLER) {
                continue;
            }
            let (backends, refs_resolved) = self.backends(route);
            let view = RouteView { route: route.clone(), origin: self.origin(store, route), parents, refs_resolved };
            for parent in &view.parents {
                if let Parent::Ours { gateway, attached: Ok(attachments) } = parent {
                    self.request_hosts(&view, *gateway, attachments, &backends);
                }
            }
            self.out.routes.push(locate(store, route, view));
        }
    }

    fn request_hosts(&mut self, view: &RouteView, gateway: usize, attachments: &[Attachment], backends: &[Backend]) {
        let of_gateway = self.out.gateways[gateway].item.overrides.clone();
        let overrides = self.overrides(&view.origin, view.route.metadata.settings(), &[], Some(&of_gateway));
        for Attachment { listener, port, host, specificity } in attachments {
            let listener = &self.out.gateways[gateway].item.listeners[*listener];
            self.request(RouteRequest {
                except: listener.narrower.iter().filter(|narrower| host.covers(narrower)).cloned().collect(),
                port: Some(*port),
                role: Role::Attached { listener: listener.id.clone(), specificity: *specificity },
                ..RouteRequest::new(host.clone(), backends.to_vec(), overrides.clone(), view.origin.clone())
            });
        }
    }

    fn parent(&self, route: &TlsRoute, parent: &ParentRef) -> Parent {
        if !parent.is_gateway() {
            return Parent::Foreign;
        }
        let namespace = parent.namespace.as_deref().unwrap_or(&route.metadata.namespace);
        let Some(gateway) = self.cluster.gateways.get(namespace, &parent.name) else {
            return if self.settings.watches(namespace) { Parent::Foreign } else { Parent::MaybeAnotherGroups };
        };
        if let Some(place) = self.out.gateways.iter().position(|ours| Arc::ptr_eq(&ours.item.gateway, gateway)) {
            return Parent::Ours {
                gateway: place,
                attached: self.attach(route, parent, &self.out.gateways[place].item),
            };
        }
        match self.cluster.gateway_classes.get("", &gateway.spec.gateway_class_name) {
            Some(class) if class.spec.controller_name == CONTROLLER => Parent::MaybeAnotherGroups,
            // Under `--watch-namespace` the GatewayClass may exist, and be one that we are not allowed to read.
            None if !self.settings.namespaces.is_empty() => Parent::MaybeAnotherGroups,
            _ => Parent::Foreign,
        }
    }

    fn attach(
        &self,
        route: &TlsRoute,
        parent: &ParentRef,
        view: &GatewayView,
    ) -> Result<Vec<Attachment>, FalseCondition> {
        let mut hostnames: Vec<HostPattern> =
            route.spec.hostnames.iter().filter_map(|text| gateway_host(text)).collect();
        if route.spec.hostnames.is_empty() {
            hostnames.push(HostPattern::Any);
        }
        let mut attachments = Vec::new();
        for place in self.admitting_listeners(route, parent, view)? {
            let (listener, port) = (&view.listeners[place], view.gateway.spec.listeners[place].port);
            for hostname in &hostnames {
                let Some(host) = intersection(&listener.host, hostname) else { continue };
                if !listener.narrower.iter().any(|narrower| narrower.covers(host)) {
                    let specificity = hostname.specificity();
                    attachments.push(Attachment { listener: place, port, host: host.clone(), specificity });
                }
            }
        }
        if attachments.is_empty() {
            return unmet(
                "NoMatchingListenerHostname",
                "no hostname of the route is within the listener's, or a more specific listener owns it",
            );
        }
        Ok(attachments)
    }

    /// The places of the listeners that `parent` names and that take the route.
    fn admitting_listeners(
        &self,
        route: &TlsRoute,
        parent: &ParentRef,
        view: &GatewayView,
    ) -> Result<Vec<usize>, FalseCondition> {
        let specs = &view.gateway.spec.listeners;
        let mut places: Vec<usize> = (0..specs.len()).filter(|&place| parent.names(&specs[place])).collect();
        if places.is_empty() {
            return unmet("NoMatchingParent", "the Gateway has no listener with this sectionName and port");
        }
        places.retain(|&place| view.listeners[place].accepted.is_ok() && view.listeners[place].takes_tls_routes);
        if places.is_empty() || view.accepted.is_err() {
            return unmet(
                "NotAllowedByListeners",
                "no such listener is accepted and takes TLSRoutes; see the Gateway's status",
            );
        }
        places.retain(|&place| self.admits_namespace(&view.gateway, &specs[place], &route.metadata.namespace));
        if places.is_empty() {
            return unmet(
                "NotAllowedByListeners",
                "the Gateway takes no routes from this namespace; see its allowedRoutes.namespaces",
            );
        }
        Ok(places)
    }

    /// An invalid backend keeps its share of the weight, and that share is refused. The first fault is reported.
    fn backends(&self, route: &TlsRoute) -> (Vec<Backend>, Result<(), FalseCondition>) {
        let (mut backends, mut resolved) = (Vec::new(), Ok(()));
        for reference in route.spec.rules.iter().flat_map(|rule| &rule.backend_refs) {
            let (namespace, name) =
                (reference.namespace.as_deref().unwrap_or(&route.metadata.namespace), &reference.name);
            let (target, checked) = match self.check_reference(&route.metadata.namespace, namespace, reference) {
                // A Service that is missing stays the target, so that it works the moment it exists.
                Ok(port) => {
                    let checked = self.check_backend(namespace, name, &port).map_err(FalseCondition::from);
                    (Target::service(namespace, name, port), checked)
                }
                Err(fault) => (None, Err(fault)),
            };
            if resolved.is_ok() {
                resolved = checked;
            }
            backends.push(Backend { weight: reference.weight.unwrap_or(1), ..Backend::of(target) });
        }
        if backends.is_empty() {
            return (vec![Backend::of(None)], unmet("BackendNotFound", "the route has no backendRefs; add one"));
        }
        (backends, resolved)
    }

    fn check_reference(
        &self,
        from: &str,
        namespace: &str,
        reference: &BackendRef,
    ) -> Result<ServicePort, FalseCondition> {
        let (kind, name) = (reference.kind.as_deref().unwrap_or("Service"), &reference.name);
        if !reference.group.is_empty() || kind != "Service" {
            return unmet("InvalidKind", format!("only a core Service can be a backend, not {}", quoted(kind)));
        }
        if namespace != from && !self.is_granted(from, namespace, name) {
            let message = format!(
                "Service {namespace}/{name} is in another namespace; add a ReferenceGrant there for TLSRoutes from {from}"
            );
            return unmet("RefNotPermitted", message);
        }
        match reference.port {
            Some(port) => Ok(ServicePort::Number(port)),
            None => unmet("BackendNotFound", format!("the reference to {name} needs a port")),
        }
    }

    /// Whether TLSRoutes in the namespace `from` may use the Service.
    fn is_granted(&self, from: &str, namespace: &str, service: &str) -> bool {
        let is_route = |end: &GrantEnd| end.group == GROUP && end.kind == "TLSRoute" && end.namespace == from;
        let is_service = |end: &GrantEnd| {
            end.group.is_empty() && end.kind == "Service" && end.name.as_ref().is_none_or(|only| only == service)
        };
        let mut grants = self.cluster.grants.within(namespace);
        grants.any(|grant| grant.spec.from.iter().any(is_route) && grant.spec.to.iter().any(is_service))
    }
}

/// Without patterns, two hosts share names only if one covers the other.
fn intersection<'a>(a: &'a HostPattern, b: &'a HostPattern) -> Option<&'a HostPattern> {
    if a.covers(b) {
        Some(b)
    } else if b.covers(a) {
        Some(a)
    } else {
        None
    }
}
