//! The answer of `snigate routes`.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::{
    api::report::{EndpointInfo, RejectedInfo, RouteInfo, Routes},
    route::{Located, Routing, Served},
};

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
