//! The queries that keep running against the agent, and what they report.
//!
//! An agent allows a client 200 connections, so only some services get a blocking query of their
//! own. The rest are read again, a few at a time, whenever they are nudged.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, Semaphore, mpsc::UnboundedSender},
    time::{Instant, sleep_until, timeout},
};

use super::{
    client::Client,
    instance::{HealthCheck, Instance},
};
use crate::{
    model::host::{HostName, Template},
    route::{Routing, dns::DnsQuery},
    source::Backoff,
    sys::clock::Tick,
    telemetry::readiness::Check,
};

/// Keeps a query that returns at once from spinning.
const SHORTEST_CYCLE: Duration = Duration::from_millis(100);
/// Catches what no nudge announced, such as a DNS name that moved.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Each service's name, and the tags of all its instances.
pub type Services = BTreeMap<String, Option<Vec<String>>>;

pub enum Report {
    Services(Result<Services, String>),
    Checks(Result<Vec<HealthCheck>, String>),
    Instances(String, Result<Vec<Instance>, String>),
    /// The config's `consul://` targets, and the check that waits for their endpoints.
    Targets(Vec<Template>, Check),
}

#[derive(Clone)]
pub struct Queries {
    pub client: Client,
    pub reports: UnboundedSender<Report>,
    pub routing: Arc<Routing>,
    pub blocking_turns: Arc<Semaphore>,
    pub reading_turns: Arc<Semaphore>,
}

impl Queries {
    /// Reports each change of one answer.
    pub async fn follow<T: DeserializeOwned>(self, path: &str, report: fn(Result<T, String>) -> Report) {
        let (mut index, mut backoff) = (0, Backoff::up_to(Duration::from_secs(1)));
        loop {
            let (asked, not_before) = (index, Instant::now() + SHORTEST_CYCLE);
            let answer = self.client.query(path, &mut index).await;
            let failed = answer.is_err();
            if failed || index != asked {
                _ = self.reports.send(report(answer));
            }
            if failed {
                backoff.wait().await;
            } else {
                backoff.reset();
            }
            sleep_until(not_before).await;
        }
    }

    pub async fn follow_service(self, name: String, nudge: Arc<Notify>) {
        let path = format!("/v1/health/service/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
        let (mut index, mut blocking_turn) = (0, None);
        loop {
            let not_before = Instant::now() + SHORTEST_CYCLE;
            blocking_turn = blocking_turn.or_else(|| self.blocking_turns.try_acquire().ok());
            let mut answer = if blocking_turn.is_some() {
                self.client.query::<Vec<Instance>>(&path, &mut index).await
            } else {
                let _turn = self.reading_turns.acquire().await;
                self.client.query(&path, &mut 0).await
            };
            for instance in answer.iter_mut().flatten().filter(|instance| instance.ips.is_empty()) {
                instance.ips = self.addresses_of(&instance.host).await;
            }
            let rest = match answer {
                Err(_) => Duration::from_secs(5),
                Ok(_) if blocking_turn.is_none() => READ_AGAIN_AFTER,
                Ok(_) => Duration::ZERO,
            };
            _ = self.reports.send(Report::Instances(name.clone(), answer));
            _ = timeout(rest, nudge.notified()).await;
            sleep_until(not_before).await;
        }
    }

    async fn addresses_of(&self, host: &str) -> Vec<std::net::IpAddr> {
        let (Ok(name), dns) = (HostName::parse(host), &self.routing.dns) else {
            return Vec::new();
        };
        if dns.get(name.as_str(), Tick::now()).is_none() {
            dns.learn(DnsQuery { name: name.clone(), from_client: false }).await;
        }
        dns.get(name.as_str(), Tick::now())
            .and_then(|(answer, _)| answer.ok())
            .map(|ips| ips.to_vec())
            .unwrap_or_default()
    }
}
