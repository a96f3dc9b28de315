//! The answer of `snigate explain`.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub host: String,
    pub reachable: bool,
    pub steps: Vec<Step>,
    /// Newest first.
    pub recent_refusals: Vec<RecentRefusal>,
    /// For the first step that failed, or else for the first warning.
    pub fix: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub step: String,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecentRefusal {
    pub seconds_ago: u64,
    pub client: SocketAddr,
    pub reason: String,
    pub hint: String,
}
