//! What the commands report. With `--json` users see these very fields, so they only ever grow.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    proxy::{ConnectionInfo, Proxy},
    route::{Located, Routing, Served},
};

#[derive(Serialize, Deserialize)]
pub struct Routes {
    pub routes: Vec<RouteInfo>,
    pub rejected: Vec<RejectedInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct RouteInfo {
    pub host: String,
    /// The pattern that this name comes from.
    pub pattern: Option<String>,
    /// The one public port where it holds.
    pub port: Option<u16>,
    pub source: String,
    pub object: String,
    pub targets: Vec<String>,
    pub policy: BTreeMap<String, String>,
    pub endpoints: Vec<EndpointInfo>,
    pub connections: u32,
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct EndpointInfo {
    pub address: SocketAddr,
    pub zone: Option<Arc<str>>,
    /// `ready`, `terminating`, `unready`, or `failing` after a failed dial.
    pub state: String,
    pub connections: u32,
}

#[derive(Serialize, Deserialize)]
pub struct RejectedInfo {
    pub host: String,
    pub source: String,
    pub object: String,
    pub reason: String,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
pub struct Connections {
    pub connections: Vec<ConnectionInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct Closing {
    pub closing: usize,
    pub over_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Upgraded {
    pub pid: u32,
}

/// Running totals, from which `top` works out rates.
#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub limit: u32,
    pub routes: BTreeMap<Arc<str>, RouteTraffic>,
    pub connections: Vec<ConnectionInfo>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RouteTraffic {
    pub active: u32,
    pub total: u64,
    pub refused: u64,
    pub bytes: [u64; 2],
}

pub async fn routes(routing: &Arc<Routing>) -> Routes {
    let describe = || {
        let routing = routing.clone();
        async move {
            tokio::task::spawn_blocking(move || describe_routes(&routing)).await.expect("describing does not panic")
        }
    };
    let (routes, questions) = describe().await;
    if questions.is_empty() {
        return routes;
    }
    let lookups = futures::future::join_all(questions.into_iter().map(|question| routing.dns.learn(question)));
    _ = tokio::time::timeout(Duration::from_secs(1), lookups).await;
    describe().await.0
}

fn describe_routes(routing: &Routing) -> (Routes, Vec<crate::route::dns::Question>) {
    let (table, mut questions) = (routing.table.load_full(), Vec::new());
    let describe = |served: Served| {
        let (claim, host) = (&served.route.claim, served.label());
        let captures = served.instance.as_ref().and_then(|name| claim.host.captures(name)).unwrap_or_default();
        let resolved = served.resolved.unwrap_or_default();
        questions.extend(resolved.questions);
        RouteInfo {
            pattern: served.instance.is_some().then(|| claim.host.to_string()),
            port: claim.port,
            source: claim.origin.source.label().into(),
            object: claim.origin.to_string(),
            targets: claim.members().map(|member| member.target.describe(captures)).collect(),
            policy: served.route.policy.describe().into_iter().map(|(key, value)| (key.into(), value)).collect(),
            endpoints: resolved.endpoints.iter().map(|endpoint| EndpointInfo::of(endpoint, routing)).collect(),
            connections: routing.figures.peek(&host).map_or(0, |figures| figures.active.load(Relaxed)),
            problem: resolved.gap.map(|gap| gap.to_string()),
            host,
        }
    };
    let mut routes: Vec<RouteInfo> = routing.survey(&table).map(describe).collect();
    routes.sort_by(|a, b| (&a.host, a.port).cmp(&(&b.host, b.port)));
    let rejected = table.rejections.iter().map(|rejection| RejectedInfo {
        host: rejection.host.clone(),
        source: rejection.origin.source.label().into(),
        object: rejection.origin.to_string(),
        reason: rejection.cause.reason().into(),
        message: rejection.to_string(),
    });
    (Routes { routes, rejected: rejected.collect() }, questions)
}

impl EndpointInfo {
    pub fn of(endpoint: &Located, routing: &Routing) -> Self {
        let health = routing.health.peek(endpoint.address).unwrap_or_default();
        Self {
            address: endpoint.address,
            zone: endpoint.zone.clone(),
            state: if health.is_failing() { "failing" } else { endpoint.condition.label() }.into(),
            connections: health.connections(),
        }
    }
}

impl std::fmt::Display for EndpointInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.zone {
            Some(zone) => write!(f, "{} ({}, zone {zone})", self.address, self.state),
            None => write!(f, "{} ({})", self.address, self.state),
        }
    }
}

pub async fn traffic(proxy: &Proxy) -> Traffic {
    let (connections, figures) = (proxy.list(Arc::default()).await, &proxy.routing.figures);
    let all = figures.all();
    let routes = all.iter().map(Arc::as_ref).chain([&figures.unrouted]).map(|route| {
        let traffic = RouteTraffic {
            active: route.active.load(Relaxed),
            total: route.total.load(Relaxed),
            // The first reason is a health probe's.
            refused: route.refused[1..].iter().map(|count| count.load(Relaxed)).sum(),
            bytes: route.bytes.each_ref().map(|bytes| bytes.load(Relaxed)),
        };
        (route.label.clone(), traffic)
    });
    Traffic { limit: proxy.limits.limit(), routes: routes.collect(), connections }
}
