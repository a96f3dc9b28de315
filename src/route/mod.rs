//! What a name maps to: the table, the endpoints behind its targets, and each route's figures.
//!
//! A lookup sees one whole table, old or new, and never waits for the control side. Endpoints
//! change in place, without a new table. Nothing here closes a connection.

mod balance;
pub mod dial_error;
pub mod dns;
pub mod endpoints;
mod health;
pub mod limits;
mod listing;
mod resolve;
mod stats;
mod table;

use std::net::SocketAddr;

use arc_swap::{ArcSwap, ArcSwapOption};

pub use balance::{Candidate, pick_backend};
pub use health::{EndpointHealth, EndpointUse, HealthBook};
pub use listing::Served;
pub use resolve::{Located, Resolved};
pub use stats::{Figures, RouteFigures};
pub use table::{Match, Route, Table};

/// A map that the data path reads without a lock.
type SharedMap<K, V> = papaya::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Debug)]
pub struct Routing {
    pub table: ArcSwap<Table>,
    pub directory: endpoints::Directory,
    pub dns: dns::Cache,
    pub health: HealthBook,
    pub figures: Figures,
    /// Where this process runs, once that is known.
    pub zone: ArcSwapOption<String>,
    /// Our own listeners, which no route may dial.
    pub listeners: ArcSwap<Vec<SocketAddr>>,
}

impl Routing {
    pub fn new(dns: dns::Cache) -> Self {
        Self {
            table: ArcSwap::default(),
            directory: endpoints::Directory::default(),
            dns,
            health: HealthBook::default(),
            figures: Figures::default(),
            zone: ArcSwapOption::empty(),
            listeners: ArcSwap::default(),
        }
    }
}
