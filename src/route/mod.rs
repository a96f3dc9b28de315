//! What a name maps to: the table, the endpoints behind its targets, and each route's figures.
//!
//! A lookup sees one whole table, old or new, and never waits for the control side. Endpoints
//! change in place, without a new table. Nothing here closes a connection.

mod balance;
pub mod directory;
pub mod dns;
mod figures;
mod health;
mod resolve;
mod survey;
mod table;

use std::net::SocketAddr;

use arc_swap::{ArcSwap, ArcSwapOption};

pub use balance::{Candidate, pick_backend};
pub use figures::{Figures, RouteFigures, Side};
pub use health::{EndpointHealth, EndpointUse, HealthBook};
pub use resolve::{Located, Resolved};
pub use survey::Served;
pub use table::{Match, Route, Table};

/// A map that the data path reads without a lock.
type SharedMap<K, V> = papaya::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Debug)]
pub struct Routing {
    pub table: ArcSwap<Table>,
    pub directory: directory::Directory,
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
            directory: directory::Directory::default(),
            dns,
            health: HealthBook::default(),
            figures: Figures::default(),
            zone: ArcSwapOption::empty(),
            listeners: ArcSwap::default(),
        }
    }
}
