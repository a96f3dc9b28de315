//! Picks the one process of an installation that writes status.
//!
//! Expiry is judged by how long a Lease has gone unchanged on our own clock, never by its
//! timestamps, so clocks that disagree do no harm.

use std::{env, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::{
    sync::watch::{Receiver, Sender},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::{
    source::kubernetes::api::{Api, ApiError, Collection, Resource},
    telemetry::readiness::Check,
};

const LEASES: Resource =
    Resource { group: "coordination.k8s.io", versions: &["v1"], plural: "leases", kind: "Lease", namespaced: true };
/// With a look every two seconds, a dead leader is replaced within sixteen.
const DURATION: Duration = Duration::from_secs(12);
const LOOK_EVERY: Duration = Duration::from_secs(2);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
/// A leader that cannot renew stops early enough that its last attempt ends before others may begin.
const LEAD_WITHOUT_RENEWAL: Duration = Duration::from_secs(5);

pub struct Election {
    pub leading: Receiver<bool>,
    resign: CancellationToken,
    task: JoinHandle<()>,
}

impl Election {
    pub fn enter(api: Api, group: &str, check: Check) -> Self {
        let namespace = env::var("POD_NAMESPACE").ok().filter(|namespace| !namespace.is_empty());
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let candidate = Candidate {
            leases: LEASES.at("v1", Some(namespace.as_deref().unwrap_or(api.default_namespace()))),
            api,
            name: format!("snigate-{group}"),
            identity: format!("{}_{}_{:08x}", host.trim(), std::process::id(), fastrand::u32(..)),
            seen: (Value::Null, Instant::now()),
        };
        let (leading, resign) = (Sender::new(false), CancellationToken::new());
        Self {
            leading: leading.subscribe(),
            resign: resign.clone(),
            task: tokio::spawn(candidate.run(leading, resign, check)),
        }
    }

    /// Gives the Lease up, so that the next leader need not wait for it to expire.
    pub async fn resign(self) {
        self.resign.cancel();
        _ = timeout(Duration::from_secs(1), self.task).await;
    }
}

struct Candidate {
    api: Api,
    leases: Collection,
    name: String,
    identity: String,
    /// The Lease's resource version, and since when it has been that.
    seen: (Value, Instant),
}

impl Candidate {
    async fn run(mut self, leading: Sender<bool>, resign: CancellationToken, check: Check) {
        let campaign = async {
            let mut renewed = None;
            loop {
                let began = Instant::now();
                match timeout(ATTEMPT_TIMEOUT, self.try_to_hold())
                    .await
                    .unwrap_or_else(|_| Err(ApiError::Other("the API server is slow".into())))
                {
                    Ok(holds) => {
                        check.pass();
                        renewed = holds.then_some(began);
                    }
                    Err(ApiError::Conflict) => renewed = None,
                    Err(error) => {
                        check.fail(format!("{error}; until then, no status or Event is written by this process"))
                    }
                }
                let leads = renewed.is_some_and(|renewed| renewed.elapsed() < LEAD_WITHOUT_RENEWAL);
                if leading.send_if_modified(|led| std::mem::replace(led, leads) != leads) {
                    info!(
                        lease = self.name,
                        identity = self.identity,
                        "{}",
                        if leads { "leading: writing status and Events" } else { "no longer leading" }
                    );
                }
                sleep(if leads { RENEW_EVERY } else { LOOK_EVERY }).await;
            }
        };
        resign.run_until_cancelled(campaign).await;
        if leading.send_replace(false)
            && let Ok(mut lease) = self.api.get::<Value>(&self.leases, &self.name).await
            && lease["spec"]["holderIdentity"] == self.identity
        {
            lease["spec"]["holderIdentity"] = "".into();
            _ = self.api.update(&self.leases, &self.name, &lease).await;
        }
    }

    async fn try_to_hold(&mut self) -> Result<bool, ApiError> {
        let now = MicroTime(Timestamp::now());
        let ours = |transitions: i64| {
            json!({
                "holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(),
                "acquireTime": now, "renewTime": now, "leaseTransitions": transitions,
            })
        };
        let mut lease: Value = match self.api.get(&self.leases, &self.name).await {
            Err(ApiError::NotFound) => {
                return self
                    .api
                    .create(&self.leases, &json!({"metadata": {"name": self.name}, "spec": ours(0)}))
                    .await
                    .map(|_| true);
            }
            other => other?,
        };
        if lease["metadata"]["resourceVersion"] != self.seen.0 {
            self.seen = (lease["metadata"]["resourceVersion"].clone(), Instant::now());
        }
        let spec = lease["spec"].clone();
        match spec["holderIdentity"].as_str().unwrap_or_default() {
            holder if holder == self.identity => lease["spec"]["renewTime"] = json!(now),
            holder if holder.is_empty() || self.seen.1.elapsed() >= DURATION => {
                lease["spec"] = ours(spec["leaseTransitions"].as_i64().unwrap_or(0) + 1)
            }
            _ => return Ok(false),
        }
        self.api.update(&self.leases, &self.name, &lease).await.map(|_| true)
    }
}
