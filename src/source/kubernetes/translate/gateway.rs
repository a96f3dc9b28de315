//! Which GatewayClasses and Gateways are ours, and which of their listeners we can serve.

use std::sync::Arc;

use super::{FalseCondition, Translator, locate, unmet};
use crate::{
    model::{
        host::HostPattern,
        policy::PolicyOverrides,
        text::{joined, quoted},
    },
    source::kubernetes::objects::gateway::{
        CONTROLLER, Gateway, GatewayClass, Listener, Requirement, RouteKind, Selector,
    },
};

pub struct GatewayView {
    pub gateway: Arc<Gateway>,
    pub accepted: Result<(), FalseCondition>,
    /// In the order of the Gateway's own.
    pub listeners: Vec<ListenerView>,
    pub(super) overrides: Arc<PolicyOverrides>,
}

pub struct ListenerView {
    pub accepted: Result<(), FalseCondition>,
    pub conflicted: bool,
    pub takes_tls_routes: bool,
    pub kinds_resolved: Result<(), FalseCondition>,
    /// As `NAMESPACE/GATEWAY/LISTENER`.
    pub(super) id: Arc<str>,
    pub(super) host: HostPattern,
    /// The hosts of more specific listeners on its port. They own their names even without a route.
    pub(super) narrower: Vec<HostPattern>,
}

pub fn check_class(class: &GatewayClass) -> Result<(), FalseCondition> {
    match class.spec.parameters_ref {
        Some(_) => {
            unmet("InvalidParameters", "snigate takes no parameters; remove parametersRef from the GatewayClass")
        }
        None => Ok(()),
    }
}

impl Translator<'_> {
    pub(super) fn gateways(&mut self) {
        let cluster = self.cluster;
        for class in cluster.gateway_classes.all() {
            if class.spec.controller_name != CONTROLLER || !self.is_our_group(class.metadata.setting("group")) {
                continue;
            }
            self.out.gateway_classes.push(locate(&cluster.gateway_classes, class, class.clone()));
            for gateway in
                cluster.gateways.all().filter(|gateway| gateway.spec.gateway_class_name == class.metadata.name)
            {
                let origin = self.origin(&cluster.gateways, gateway);
                let view = GatewayView {
                    gateway: gateway.clone(),
                    accepted: check_class(class).and_then(|()| check_gateway(gateway)),
                    listeners: gateway.spec.listeners.iter().map(|listener| self.listener(gateway, listener)).collect(),
                    overrides: self.overrides(&origin, gateway.metadata.settings(), &[], None),
                };
                self.out.gateways.push(locate(&cluster.gateways, gateway, view));
            }
        }
    }

    fn listener(&self, gateway: &Gateway, listener: &Listener) -> ListenerView {
        let host = listener_host(listener);
        let shares_port = |other: &&Listener| {
            other.name != listener.name && other.port == listener.port && matches!(&*other.protocol, "TLS" | "HTTPS")
        };
        let others: Vec<HostPattern> =
            gateway.spec.listeners.iter().filter(shares_port).filter_map(listener_host).collect();
        let conflicted = host.as_ref().is_some_and(|host| others.contains(host));
        let is_passthrough = listener.protocol == "TLS" && listener.tls.mode == "Passthrough";
        let accepted = if listener.protocol != "TLS" {
            unmet(
                "UnsupportedProtocol",
                format!("snigate serves only protocol TLS in mode Passthrough, not {}", quoted(&listener.protocol)),
            )
        } else if !is_passthrough {
            unmet("UnsupportedValue", "snigate never terminates TLS; set tls.mode to Passthrough")
        } else if !self.tls_ports.contains(&listener.port) {
            let (port, ours) = (listener.port, joined(&self.tls_ports));
            unmet(
                "PortUnavailable",
                format!(
                    "port {port} is not among the gateway's public ports [{ours}]; use one of them, or add a listener with this publicPort"
                ),
            )
        } else if host.is_none() {
            unmet("UnsupportedValue", "the hostname is neither a name nor a wildcard")
        } else if conflicted {
            unmet("HostnameConflict", "another listener has the same port and hostname; remove one of the two")
        } else {
            Ok(())
        };
        let (host, kinds) = (host.unwrap_or(HostPattern::Any), &listener.allowed_routes.kinds);
        ListenerView {
            accepted,
            conflicted,
            id: format!("{}/{}/{}", gateway.metadata.namespace, gateway.metadata.name, listener.name).into(),
            takes_tls_routes: is_passthrough && (kinds.is_empty() || kinds.iter().any(RouteKind::is_tls_route)),
            kinds_resolved: match kinds.iter().find(|kind| !kind.is_tls_route()) {
                Some(other) => {
                    unmet("InvalidRouteKinds", format!("snigate serves only TLSRoute, not {}", quoted(&other.kind)))
                }
                None => Ok(()),
            },
            narrower: others.into_iter().filter(|other| *other != host && host.covers(other)).collect(),
            host,
        }
    }

    pub(super) fn admits_namespace(&self, gateway: &Gateway, listener: &Listener, namespace: &str) -> bool {
        let allowed = &listener.allowed_routes.namespaces;
        match allowed.from.as_deref().unwrap_or("Same") {
            "All" => true,
            "Same" => namespace == gateway.metadata.namespace,
            "Selector" => allowed.selector.as_ref().is_some_and(|selector| self.selects(selector, namespace)),
            _ => false,
        }
    }

    /// Where the Namespace cannot be read, a test of any label but its name fails.
    fn selects(&self, selector: &Selector, namespace: &str) -> bool {
        let passes = |key: &str, test: &dyn Fn(Option<&str>) -> bool| {
            if key == "kubernetes.io/metadata.name" {
                return test(Some(namespace));
            }
            self.cluster.namespaces.get("", namespace).is_some_and(|known| test(known.metadata.labels.get(key)))
        };
        selector.match_labels.iter().all(|(key, wanted)| passes(key, &|value| value == Some(wanted)))
            && selector.match_expressions.iter().all(|wanted| passes(&wanted.key, &|value| meets(value, wanted)))
    }
}

fn meets(label: Option<&str>, requirement: &Requirement) -> bool {
    let is_listed = requirement.values.iter().any(|listed| label == Some(listed));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        _ => false,
    }
}

fn check_gateway(Gateway { spec, .. }: &Gateway) -> Result<(), FalseCondition> {
    if spec.infrastructure.parameters_ref.is_some() {
        return unmet("InvalidParameters", "snigate takes no parameters; remove infrastructure.parametersRef");
    }
    let mut address_types = spec.addresses.iter().filter_map(|address| address.r#type.as_deref());
    match address_types.find(|kind| !matches!(*kind, "IPAddress" | "Hostname")) {
        Some(kind) => unmet(
            "UnsupportedAddress",
            format!("an address of type {} cannot be given; remove it from spec.addresses", quoted(kind)),
        ),
        None => Ok(()),
    }
}

fn listener_host(listener: &Listener) -> Option<HostPattern> {
    gateway_host(listener.hostname.as_deref().unwrap_or("*"))
}

/// The Gateway API has no patterns.
pub(super) fn gateway_host(text: &str) -> Option<HostPattern> {
    HostPattern::parse(text).ok().filter(|host| !matches!(host, HostPattern::Pattern(_)))
}
