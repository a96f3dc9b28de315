//! Merges the requests of every source, and publishes them as one table.
//!
//! A source that fails simply stops calling, so its last requests stay in force. Publishing affects
//! new connections only.

mod settle;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{error, warn};

use crate::{
    config::Config,
    model::{
        policy::ZoneRule,
        request::{Rejection, RouteRequest, Source},
        text::printable,
    },
    route::{Routing, Table},
    telemetry::metrics,
};

/// All that one source asks for.
#[derive(Debug, Default, PartialEq)]
pub struct Requested {
    pub requests: Vec<Arc<RouteRequest>>,
    /// What the source itself could not turn into a request.
    pub invalid: Vec<Rejection>,
}

#[derive(Debug)]
pub struct Catalog {
    pub routing: Arc<Routing>,
    config: watch::Sender<Arc<Config>>,
    sources: Mutex<BTreeMap<Source, Requested>>,
    /// Holding the table before this one keeps a worker from being the one to free it.
    retired: Mutex<Arc<Table>>,
}

impl Catalog {
    pub fn new(routing: Arc<Routing>, config: Arc<Config>) -> Self {
        let catalog =
            Self { routing, config: watch::Sender::new(config), sources: Mutex::default(), retired: Mutex::default() };
        catalog.publish();
        catalog
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Changes whenever a new table is published.
    pub fn changes(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub fn set_config(&self, config: Arc<Config>) {
        self.config.send_replace(config);
        self.publish();
    }

    pub fn set_requests(&self, source: Source, requests: Requested) {
        let mut sources = self.sources.lock();
        if sources.get(&source) != Some(&requests) {
            sources.insert(source, requests);
            drop(sources);
            self.publish();
        }
    }

    /// Frees the last table, which no worker can still be reading after a few seconds.
    pub fn free_retired_table(&self) {
        *self.retired.lock() = Arc::default();
    }

    /// Says so loudly if routes will refuse everyone for want of our own zone, and returns whether it did.
    pub fn warn_of_missing_zone(&self) -> bool {
        let table = self.routing.table.load();
        let strict = table.routes().iter().find(|route| route.policy.zone == ZoneRule::Require);
        let strict = strict.filter(|_| self.routing.zone.load().is_none());
        if let Some(route) = strict {
            error!(route = %route.request.host, "`zone: require` refuses every client: this gateway's zone is unknown; set --zone or NODE_NAME");
        }
        strict.is_some()
    }

    fn publish(&self) {
        let (config, sources) = (self.config(), self.sources.lock());
        let requests = config.routes.iter().chain(sources.values().flat_map(|source| &source.requests));
        let (routes, mut rejections) = settle::settle(requests.collect(), &config, &self.routing.endpoints);
        rejections.extend(sources.values().flat_map(|source| &source.invalid).cloned());
        for &source in [Source::File].iter().chain(sources.keys()) {
            let served = routes.iter().filter(|route| route.request.origin.source == source).count();
            metrics::set_routes(
                source,
                served,
                rejections.iter().filter(|rejection| rejection.origin.source == source).count(),
            );
        }
        let table = Arc::new(Table::new(routes, &config.public_ports(), &config.owners, rejections));
        let previous = self.routing.table.swap(table.clone());
        log_new_rejections(&previous, &table);
        *self.retired.lock() = previous;
        self.config.send_modify(|_| {});
    }
}

fn log_new_rejections(previous: &Table, table: &Table) {
    let known: foldhash::HashSet<&Rejection> = previous.rejections.iter().collect();
    for rejection in table.rejections.iter().filter(|rejection| !known.contains(rejection)) {
        warn!(object = printable(&rejection.origin.to_string()), "not served: {}", printable(&rejection.to_string()));
    }
}
