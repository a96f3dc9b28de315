//! The control socket: one line of JSON asks, and one line answers.
//!
//! Only the gateway's own user, and root, are answered. No command holds up the data path.

pub mod client;
pub mod explain;
pub mod reports;
mod server;
mod socket;
mod upgrade;

use serde::{Deserialize, Serialize};

pub use server::{Control, Server};
pub use socket::{Socket, answers};

use crate::{
    config::parse_host,
    handover::Candidacy,
    proxy::{AddressFilter, Filter},
    values::Parsed,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Request {
    Routes,
    Explain(explain::Query),
    Connections(Selection),
    Traffic,
    Close { selection: Selection, over_ms: u64 },
    Ready { instance: Option<String> },
    Upgrade,
    TakeOver(Candidacy),
}

/// Which connections a command is about.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Only connections to this name, or to the names of this pattern or wildcard
    #[arg(long, value_name = "HOST")]
    route: Option<String>,
    /// Only connections from this address, ADDRESS:PORT or CIDR
    #[arg(long, value_name = "ADDRESS")]
    client: Option<String>,
    /// Only connections to this address, ADDRESS:PORT or CIDR
    #[arg(long, value_name = "ADDRESS")]
    endpoint: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> Parsed<Filter> {
        Ok(Filter {
            route: self.route.as_deref().map(parse_host).transpose()?,
            client: self.client.as_deref().map(AddressFilter::parse).transpose()?,
            endpoint: self.endpoint.as_deref().map(AddressFilter::parse).transpose()?,
        })
    }
}
