//! The addresses of DNS targets, kept fresh in the background.
//!
//! Names that clients cause through a pattern are limited in rate and number, for each route. A name that is already
//! known is refreshed whatever else clients ask for, and keeps its last addresses while the DNS server is unreachable.

mod entry;
mod lanes;
mod refresher;
mod resolver;

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};

pub use refresher::Refresher;
pub use resolver::Resolver;

use self::entry::Entry;
use super::SharedMap;
use crate::{
    api::learned::LearnedName,
    model::{host::HostName, rate_limit::RateLimit},
    sys::clock::Tick,
};

/// The lookups of new names that the clients of one route may cause.
const CLIENT_LOOKUP_BURST: u32 = 256;
const CLIENT_LOOKUP_INTERVAL: Duration = Duration::from_millis(50);
/// All routes together may cause as many lookups as this many routes.
const ROUTES_AT_FULL_RATE: u32 = 4;

/// Addresses, or why there are none.
pub type Answer = Result<Arc<[IpAddr]>, Arc<str>>;

#[derive(Debug)]
pub struct Cache {
    names: Arc<Names>,
    requests: mpsc::UnboundedSender<Request>,
    lookups_by_route: SharedMap<Arc<str>, RateLimit>,
    lookups_of_all_routes: RateLimit,
}

/// What the cache shares with its refresher.
#[derive(Debug, Default)]
struct Names {
    entries: SharedMap<HostName, Entry>,
    /// Asked for and not yet answered. Only the first worker to ask for a name pays for its lookup.
    asked: SharedMap<HostName, ()>,
}

/// A name that is not in the cache, or is stale.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DnsQuery {
    pub name: HostName,
    /// Where a client chose part of the name: the host of the route that let it.
    pub pattern: Option<Arc<str>>,
}

struct Request {
    query: DnsQuery,
    done: Box<dyn FnOnce() + Send>,
}

impl Cache {
    /// The cache answers nothing until the refresher runs.
    pub fn new() -> (Self, Refresher) {
        let (requests, inbox) = mpsc::unbounded_channel();
        let names = Arc::<Names>::default();
        let lookups_of_all_routes =
            RateLimit::new(CLIENT_LOOKUP_BURST * ROUTES_AT_FULL_RATE, CLIENT_LOOKUP_INTERVAL / ROUTES_AT_FULL_RATE);
        let cache =
            Self { names: names.clone(), requests, lookups_by_route: SharedMap::default(), lookups_of_all_routes };
        (cache, Refresher::new(names, inbox))
    }

    /// The last answer, and whether it is stale.
    pub fn get(&self, name: &str, now: Tick) -> Option<(Answer, bool)> {
        let entries = self.names.entries.pin();
        let entry = entries.get(name)?;
        entry.last_used.set(now);
        Some((entry.answer.clone(), entry.is_stale(now)))
    }

    /// Calls `done` once the cache has an answer. False if clients have caused too many lookups.
    pub fn ask(&self, query: DnsQuery, done: impl FnOnce() + Send + 'static) -> bool {
        if let Some(pattern) = &query.pattern {
            let asked = self.names.asked.pin();
            let is_new = !asked.contains_key(&query.name) && !self.names.entries.pin().contains_key(&query.name);
            if is_new {
                if !self.allows_lookup_for(pattern) {
                    return false;
                }
                asked.insert(query.name.clone(), ());
            }
        }
        self.requests.send(Request { query, done: Box::new(done) }).is_ok()
    }

    fn allows_lookup_for(&self, pattern: &Arc<str>) -> bool {
        let (by_route, now) = (self.lookups_by_route.pin(), Tick::now());
        let new_limit = || RateLimit::new(CLIENT_LOOKUP_BURST, CLIENT_LOOKUP_INTERVAL);
        by_route.get_or_insert_with(pattern.clone(), new_limit).allows(now) && self.lookups_of_all_routes.allows(now)
    }

    /// Waits until the cache has an answer, or refuses to look.
    pub async fn learn(&self, query: DnsQuery) {
        let (done, answered) = oneshot::channel::<()>();
        self.ask(query, || drop(done));
        _ = answered.await;
    }

    /// Every name that has addresses, for the process that takes over.
    pub fn export(&self, now: Tick) -> Vec<LearnedName> {
        self.names.entries.pin().iter().filter_map(|(name, entry)| entry.export(name, now)).collect()
    }

    /// Takes the names of the process that hands over, except where DNS has told us something newer.
    pub fn import(&self, learned: Vec<LearnedName>, now: Tick) {
        let entries = self.names.entries.pin();
        for learned in learned {
            let Ok(name) = HostName::parse(&learned.name) else { continue };
            let theirs = Entry::import(learned, now);
            entries.update_or_insert_with(name, |ours| ours.merged_with(&theirs), || theirs.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(id: u32, pattern: &str) -> DnsQuery {
        DnsQuery { name: HostName::parse(&format!("b{id}.{pattern}")).unwrap(), pattern: Some(pattern.into()) }
    }

    #[test]
    fn a_name_is_paid_for_once_however_many_workers_ask() {
        let (cache, _refresher) = Cache::new();
        assert!((0..32).all(|_worker| (0..30).all(|id| cache.ask(query(id, "kafka"), || {}))));
    }

    #[test]
    fn a_flood_on_one_route_leaves_the_others_their_lookups() {
        let (cache, _refresher) = Cache::new();
        assert!((0..5000).filter(|id| cache.ask(query(*id, "flooded"), || {})).count() < 1000);
        assert!((0..CLIENT_LOOKUP_BURST).all(|id| cache.ask(query(id, "healthy"), || {})));
    }
}
