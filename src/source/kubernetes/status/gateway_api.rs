//! The status that the Gateway API asks for on GatewayClasses, Gateways and TLSRoutes.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::{
    Update,
    conditions::{Condition, items, merge},
};
use crate::{
    model::{
        address::Address,
        request::{Origin, Rejection},
        text::{joined, quoted},
    },
    source::kubernetes::{
        objects::gateway::{CONTROLLER, GROUP, Gateway, ParentRef},
        translate::{
            FalseCondition, Located, Translation,
            gateway::{GatewayView, ListenerView, check_class},
            tls_route::{Attachment, Parent, RouteView},
            unmet,
        },
    },
};

/// The Gateway API allows no more.
const MAX_ADDRESSES: usize = 16;
const MAX_LOSSES_TOLD: usize = 16;

/// How many accepted routes each listener has, by the places of Gateway and listener.
type Attached = HashMap<(usize, usize), usize>;

/// Without `addresses`, which are then not known yet, Gateways are left as they are.
pub fn updates<'a>(
    translation: &'a Translation,
    rejections: &[Rejection],
    addresses: Option<&[Address]>,
    expects_address: bool,
) -> Vec<Update<'a>> {
    let mut updates = Vec::new();
    let mut propose = |collection, meta, existing: &Value, status: Value| {
        let differs = |(key, wanted): (&String, &Value)| items(&existing[key]) != items(wanted);
        if status.as_object().is_some_and(|status| status.iter().any(differs)) {
            updates.push(Update { collection, meta, status });
        }
    };

    for Located { collection, item: class } in &translation.gateway_classes {
        let (existing, accepted) =
            (class.status.parse(), Condition::of("Accepted", &check_class(class), "snigate serves this class"));
        propose(
            collection,
            &class.metadata,
            &existing,
            json!({"conditions": merge(&existing["conditions"], class.metadata.generation, [accepted])}),
        );
    }

    let mut lost: HashMap<&Origin, Vec<&Rejection>> = HashMap::new();
    for rejection in rejections {
        lost.entry(&rejection.origin).or_default().push(rejection);
    }
    let mut attached = Attached::new();
    for Located { collection, item: view } in &translation.routes {
        let existing = view.route.status.parse();
        let lost = lost.get(&*view.origin).map_or(&[][..], Vec::as_slice);
        propose(
            collection,
            &view.route.metadata,
            &existing,
            json!({"parents": route_parents(view, &existing, lost, &mut attached)}),
        );
    }

    for (place, Located { collection, item: view }) in translation.gateways.iter().enumerate() {
        let Some(addresses) = addresses else { break };
        let existing = view.gateway.status.parse();
        let attached = |listener| attached.get(&(place, listener)).copied().unwrap_or(0);
        propose(
            collection,
            &view.gateway.metadata,
            &existing,
            gateway_status(view, &existing, addresses, expects_address, attached),
        );
    }
    updates
}

/// Other controllers' entries, and other installations', stay as and where they are.
fn route_parents(view: &RouteView, existing: &Value, lost: &[&Rejection], attached: &mut Attached) -> Vec<Value> {
    let references = &view.route.spec.parent_refs;
    let place_of = |entry: &Value| {
        let reference: ParentRef = serde_json::from_value(entry["parentRef"].clone()).ok()?;
        references.iter().position(|listed| *listed == reference)
    };
    let is_stale = |entry: &Value| {
        entry["controllerName"] == CONTROLLER
            && place_of(entry).is_none_or(|place| matches!(view.parents[place], Parent::Foreign))
    };
    let mut entries: Vec<Value> =
        items(&existing["parents"]).iter().filter(|entry| !is_stale(entry)).cloned().collect();

    let mut listeners = BTreeSet::new();
    for (place, parent) in view.parents.iter().enumerate() {
        let Parent::Ours { gateway, attached: attachments } = parent else { continue };
        let (accepted, conflict) = acceptance(attachments, lost);
        if let (Ok(()), Ok(attachments)) = (&accepted, attachments) {
            listeners.extend(attachments.iter().map(|attachment| (*gateway, attachment.listener)));
        }
        let conditions = [
            Condition::of("Accepted", &accepted, "the route is served"),
            Condition::of("ResolvedRefs", &view.refs_resolved, "every backend exists"),
        ];
        let slot = entries
            .iter()
            .position(|entry| entry["controllerName"] == CONTROLLER && entry["parentRef"] == json!(references[place]));
        let before = slot.map_or(&Value::Null, |slot| &entries[slot]["conditions"]);
        let conditions = merge(before, view.route.metadata.generation, conditions.into_iter().chain(conflict));
        let entry = json!({"parentRef": references[place], "controllerName": CONTROLLER, "conditions": conditions});
        match slot {
            Some(slot) => entries[slot] = entry,
            None => entries.push(entry),
        }
    }
    for listener in listeners {
        *attached.entry(listener).or_default() += 1;
    }
    entries
}

/// A route that has lost some of its hosts is still accepted, and has a `Conflicted` condition.
fn acceptance(
    attachments: &Result<Vec<Attachment>, FalseCondition>,
    lost: &[&Rejection],
) -> (Result<(), FalseCondition>, Option<Condition>) {
    let attachments = match attachments {
        Ok(attachments) => attachments,
        Err(refusal) => return (Err(refusal.clone()), None),
    };
    let loss = |attachment: &Attachment| {
        lost.iter()
            .find(|rejection| rejection.port == Some(attachment.port) && rejection.host == attachment.host.to_string())
    };
    let losses: Vec<_> = attachments.iter().filter_map(loss).collect();
    let Some(first) = losses.first() else {
        return (Ok(()), None);
    };
    let messages: BTreeSet<String> = losses.iter().take(MAX_LOSSES_TOLD).map(ToString::to_string).collect();
    let (reason, message) = (first.cause.reason(), Vec::from_iter(messages).join(". "));
    let accepted = if losses.len() == attachments.len() { unmet(reason, &message) } else { Ok(()) };
    (accepted, Some(Condition::new("Conflicted", true, reason, message)))
}

fn gateway_status(
    view: &GatewayView,
    existing: &Value,
    addresses: &[Address],
    expects_address: bool,
    attached: impl Fn(usize) -> usize,
) -> Value {
    let (spec, generation) = (&view.gateway.spec, view.gateway.metadata.generation);
    let listeners = spec.listeners.iter().zip(&view.listeners);
    let unserved: Vec<&str> = listeners
        .clone()
        .filter(|(_, listener)| listener.accepted.is_err())
        .map(|(spec, _)| spec.name.as_str())
        .collect();
    let serves_some = view.accepted.is_ok() && unserved.len() < view.listeners.len();
    let accepted = if view.accepted.is_err() || unserved.is_empty() {
        Condition::of("Accepted", &view.accepted, "every listener is served")
    } else {
        Condition::new(
            "Accepted",
            serves_some,
            "ListenersNotValid",
            format!("not served: {}; see the status of each", joined(unserved)),
        )
    };
    let programmed = if serves_some {
        check_addresses(&view.gateway, addresses, expects_address)
    } else {
        unmet("Invalid", "no listener is served")
    };

    let listeners = listeners.enumerate().map(|(place, (spec, listener))| {
        let old = items(&existing["listeners"]).iter().find(|old| old["name"] == spec.name);
        let before = old.map_or(&Value::Null, |old| &old["conditions"]);
        let kinds = if listener.takes_tls_routes { json!([{"group": GROUP, "kind": "TLSRoute"}]) } else { json!([]) };
        json!({
            "name": spec.name,
            "supportedKinds": kinds,
            "attachedRoutes": attached(place),
            "conditions": merge(before, generation, listener_conditions(listener, view.accepted.is_ok())),
        })
    });
    let addresses = addresses.iter().take(MAX_ADDRESSES).map(|address| {
        let kind = if matches!(address, Address::Ip(_)) { "IPAddress" } else { "Hostname" };
        json!({"type": kind, "value": address.to_string()})
    });
    let programmed = Condition::of("Programmed", &programmed, "the gateway is routing");
    json!({
        "addresses": Vec::from_iter(addresses),
        "conditions": merge(&existing["conditions"], generation, [accepted, programmed]),
        "listeners": Vec::from_iter(listeners),
    })
}

fn check_addresses(gateway: &Gateway, published: &[Address], expects_address: bool) -> Result<(), FalseCondition> {
    let is_given =
        |wanted: &str| wanted.is_empty() || Address::parse(wanted).is_ok_and(|wanted| published.contains(&wanted));
    if let Some(other) = gateway.spec.addresses.iter().find(|wanted| !is_given(&wanted.value)) {
        let (wanted, ours) = (quoted(&other.value), joined(published));
        return unmet(
            "AddressNotUsable",
            format!(
                "{wanted} is not among the gateway's addresses [{ours}]; remove it from spec.addresses, or give it to the load balancer"
            ),
        );
    }
    if published.is_empty() && (expects_address || !gateway.spec.addresses.is_empty()) {
        return unmet(
            "AddressNotAssigned",
            "the gateway has no address yet; see its load balancer, and --publish-service or --publish-address",
        );
    }
    Ok(())
}

fn listener_conditions(listener: &ListenerView, gateway_accepted: bool) -> [Condition; 4] {
    let programmed = if gateway_accepted && listener.accepted.is_ok() {
        Ok(())
    } else {
        unmet("Invalid", "the listener or its Gateway is not accepted")
    };
    let (reason, message) = if listener.conflicted {
        ("HostnameConflict", "another listener has the same port and hostname")
    } else {
        ("NoConflicts", "no conflicts")
    };
    [
        Condition::of("Accepted", &listener.accepted, "the listener is valid"),
        Condition::of("Programmed", &programmed, "the listener is served"),
        Condition::of("ResolvedRefs", &listener.kinds_resolved, "every route kind is supported"),
        Condition::new("Conflicted", listener.conflicted, reason, message),
    ]
}
