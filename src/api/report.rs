//! What the commands report. With `--json` users see these very fields.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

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
    /// Why a target gives no endpoint, and the fix.
    pub problem: Option<String>,
    /// The problem without its fix.
    pub cause: Option<String>,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub client: SocketAddr,
    pub name: Option<String>,
    pub route: Arc<str>,
    pub endpoint: SocketAddr,
    pub worker: usize,
    pub age_seconds: f64,
    pub idle_seconds: f64,
    pub to_backend_bytes: u64,
    pub to_client_bytes: u64,
}

/// What `/readyz` and `snigate ready` say.
#[derive(Debug, Serialize, Deserialize)]
pub struct Readiness {
    pub ready: bool,
    pub notes: Vec<String>,
    /// A bug has stopped one of its tasks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub broken: bool,
}

impl std::fmt::Display for EndpointInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.zone {
            Some(zone) => write!(f, "{} ({}, zone {zone})", self.address, self.state),
            None => write!(f, "{} ({})", self.address, self.state),
        }
    }
}

impl std::fmt::Display for Readiness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{}", if self.ready { "ready" } else { "not ready" })?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
