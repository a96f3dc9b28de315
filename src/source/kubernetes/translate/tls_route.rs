//! Attaches TLSRoutes to the listeners of our Gateways, as the Gateway API lays down.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use super::{
    FalseCondition, Translator,
    gateway::{GatewayView, gateway_host},
    locate, unmet,
};
use crate::{
    model::{
        host::HostPattern,
        request::{Backend, Cause, Origin, Rejection, RouteRequest},
        target::{ServicePort, Target},
        text::quoted,
    },
    source::kubernetes::objects::gateway::{BackendRef, CONTROLLER, GROUP, ParentRef, TlsRoute},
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
    specificity: (u8, usize),
}

impl RouteView {
    fn attachments(&self) -> impl Iterator<Item = (usize, &Attachment)> {
        let of_ours = self.parents.iter().filter_map(|parent| match parent {
            Parent::Ours { gateway, attached: Ok(attachments) } => Some((*gateway, attachments)),
            _ => None,
        });
        of_ours.flat_map(|(gateway, attachments)| attachments.iter().map(move |attachment| (gateway, attachment)))
    }
}

impl Translator<'_> {
    pub(super) fn tls_routes(&mut self) {
        let store = &self.cluster.tls_routes;
        let mut views = Vec::new();
        for route in store.all() {
            let parents: Vec<Parent> = route.spec.parent_refs.iter().map(|parent| self.parent(route, parent)).collect();
            // A route that has left us still needs our old entries taken out of its status.
            if parents.iter().any(|parent| matches!(parent, Parent::Ours { .. }))
                || route.status.text().contains(CONTROLLER)
            {
                let (backends, refs_resolved) = self.backends(route);
                views.push((
                    RouteView { route: route.clone(), origin: self.origin(store, route), parents, refs_resolved },
                    backends,
                ));
            }
        }

        self.claim_attached_hosts(&views);
        self.out.routes = views.into_iter().map(|(view, _)| locate(store, &view.route.clone(), view)).collect();
    }

    /// Where a listener narrows two hostnames to the same host, the more specific one has it.
    fn claim_attached_hosts(&mut self, routes: &[(RouteView, Vec<Backend>)]) {
        let config = self.config;
        let attachments = || {
            routes
                .iter()
                .flat_map(|(view, backends)| view.attachments().map(move |attached| (view, backends, attached)))
        };
        // One that `claims` forbids must not push the owner out. The catalog turns it away.
        let is_allowed = |view: &RouteView, host| config.rule_against(&view.origin, host).is_none();
        let mut best = HashMap::new();
        for (view, backends, (gateway, Attachment { listener, host, specificity, .. })) in attachments() {
            if is_allowed(view, host) {
                let rank = (Reverse(*specificity), &view.origin);
                let so_far = best.entry((gateway, *listener, host)).or_insert((rank, backends));
                if rank < so_far.0 {
                    *so_far = (rank, backends);
                }
            }
        }
        for (view, backends, (gateway, Attachment { listener, port, host, specificity })) in attachments() {
            if let Some(&((Reverse(greatest), winner), theirs)) = best.get(&(gateway, *listener, host))
                && greatest > *specificity
                && theirs != backends
                && is_allowed(view, host)
            {
                let cause = Cause::Conflict { winner: winner.clone() };
                self.requests.invalid.push(Rejection {
                    origin: view.origin.clone(),
                    host: host.to_string(),
                    port: Some(*port),
                    cause,
                });
                continue;
            }
            let GatewayView { overrides, listeners, .. } = &self.out.gateways[gateway].1;
            let except =
                listeners[*listener].narrower.iter().filter(|narrower| host.covers(narrower)).cloned().collect();
            let overrides = self.overrides(&view.origin, view.route.metadata.settings(), &[], Some(&overrides.clone()));
            self.request(RouteRequest {
                except,
                port: Some(*port),
                ..RouteRequest::new(host.clone(), backends.clone(), overrides, view.origin.clone())
            });
        }
    }

    fn parent(&self, route: &TlsRoute, parent: &ParentRef) -> Parent {
        if !parent.is_gateway() {
            return Parent::Foreign;
        }
        let namespace = parent.namespace.as_deref().unwrap_or(&route.metadata.namespace);
        let is_named = |view: &GatewayView| {
            view.gateway.metadata.name == parent.name && view.gateway.metadata.namespace == namespace
        };
        if let Some(gateway) = self.out.gateways.iter().position(|(_, view)| is_named(view)) {
            return Parent::Ours { gateway, attached: self.attach(route, parent, &self.out.gateways[gateway].1) };
        }
        let class = self
            .cluster
            .gateways
            .get(namespace, &parent.name)
            .map(|gateway| self.cluster.gateway_classes.get("", &gateway.spec.gateway_class_name));
        match class {
            Some(Some(class)) if class.spec.controller_name != CONTROLLER => Parent::Foreign,
            None if self.settings.watches(namespace) => Parent::Foreign,
            // Only who may read every class can tell that this one is gone.
            Some(None) if self.settings.namespaces.is_empty() => Parent::Foreign,
            _ => Parent::MaybeAnotherGroups,
        }
    }

    fn attach(
        &self,
        route: &TlsRoute,
        parent: &ParentRef,
        view: &GatewayView,
    ) -> Result<Vec<Attachment>, FalseCondition> {
        let mut listeners: Vec<_> = view.gateway.spec.listeners.iter().zip(&view.listeners).enumerate().collect();
        listeners.retain(|(_, (listener, _))| {
            parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
                && parent.port.is_none_or(|port| port == listener.port)
        });
        if listeners.is_empty() {
            return unmet("NoMatchingParent", "the Gateway has no listener with this sectionName and port");
        }
        listeners.retain(|(_, (_, listener))| {
            view.accepted.is_ok() && listener.accepted.is_ok() && listener.takes_tls_routes
        });
        if listeners.is_empty() {
            return unmet(
                "NotAllowedByListeners",
                "no such listener is accepted and takes TLSRoutes; see the Gateway's status",
            );
        }
        listeners
            .retain(|(_, (listener, _))| self.admits_namespace(&view.gateway, listener, &route.metadata.namespace));
        if listeners.is_empty() {
            return unmet(
                "NotAllowedByListeners",
                "the Gateway takes no routes from this namespace; see its allowedRoutes.namespaces",
            );
        }

        let mut hostnames: Vec<HostPattern> =
            route.spec.hostnames.iter().filter_map(|text| gateway_host(text)).collect();
        if route.spec.hostnames.is_empty() {
            hostnames.push(HostPattern::Any);
        }
        let mut attachments = Vec::new();
        for (index, (spec, listener)) in listeners {
            for own in &hostnames {
                let shared = [(&listener.host, own), (own, &listener.host)]
                    .into_iter()
                    .find(|(outer, inner)| outer.covers(inner));
                if let Some((_, host)) =
                    shared.filter(|(_, host)| !listener.narrower.iter().any(|narrower| narrower.covers(host)))
                {
                    attachments.push(Attachment {
                        listener: index,
                        port: spec.port,
                        host: host.clone(),
                        specificity: own.specificity(),
                    });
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

    /// An invalid backend keeps its share of the weight, and that share is refused.
    fn backends(&self, route: &TlsRoute) -> (Vec<Backend>, Result<(), FalseCondition>) {
        let (mut backends, mut resolved) = (Vec::new(), Ok(()));
        for reference in route.spec.rules.iter().flat_map(|rule| &rule.backend_refs) {
            let namespace = reference.namespace.as_deref().unwrap_or(&route.metadata.namespace);
            let port = self.check_reference(&route.metadata.namespace, namespace, reference);
            // A Service that is missing stays the target, so that it works the moment it exists.
            let target = port.clone().ok().and_then(|port| Target::service(namespace, &reference.name, port));
            resolved = resolved.and(port.and_then(|port| Ok(self.check_backend(namespace, &reference.name, &port)?)));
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
        let is_granted = namespace == from
            || self.cluster.grants.within(namespace).any(|grant| {
                grant.spec.from.iter().any(|end| end.group == GROUP && end.kind == "TLSRoute" && end.namespace == from)
                    && grant.spec.to.iter().any(|end| {
                        end.group.is_empty()
                            && end.kind == "Service"
                            && end.name.as_ref().is_none_or(|only| only == name)
                    })
            });
        if !is_granted {
            let message = format!(
                "Service {namespace}/{name} is in another namespace; add a ReferenceGrant there for TLSRoutes from {from}"
            );
            return unmet("RefNotPermitted", message);
        }
        reference
            .port
            .map(ServicePort::Number)
            .map_or_else(|| unmet("BackendNotFound", format!("the reference to {name} needs a port")), Ok)
    }
}
