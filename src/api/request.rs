//! What is asked on the control socket, as one line of JSON.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::take_over::TakeOverRequest;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    Routes,
    Explain(Query),
    Connections(Selection),
    Traffic,
    Close { selection: Selection, over_ms: u64 },
    Ready { instance: Option<String> },
    Upgrade,
    Learned,
    TakeOver(TakeOverRequest),
}

/// Which connections a command is about.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Only connections to this name, or to the names of this pattern or wildcard
    #[arg(long, value_name = "HOST")]
    pub route: Option<String>,
    /// Only connections from this address, ADDRESS:PORT or CIDR
    #[arg(long, value_name = "ADDRESS")]
    pub client: Option<String>,
    /// Only connections to this address, ADDRESS:PORT or CIDR
    #[arg(long, value_name = "ADDRESS")]
    pub endpoint: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    pub host: String,
    /// Without it, the first public port that has a route for the host.
    pub port: Option<u16>,
    pub client: Option<IpAddr>,
}
