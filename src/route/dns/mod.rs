//! The addresses of DNS targets, kept fresh in the background.
//!
//! Names that clients cause through a pattern are limited in rate and number. A name that is
//! already known is refreshed whatever else clients ask for, and keeps its last addresses while
//! the DNS server is away.

mod refresher;
mod resolver;

use std::{net::IpAddr, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};

pub use refresher::Refresher;
pub use resolver::Resolver;

use super::SharedMap;
use crate::{
    model::{host::HostName, rate_limit::RateLimit},
    sys::clock::{AtomicTick, Tick},
};

const CLIENT_LOOKUP_BURST: u32 = 256;
const CLIENT_LOOKUP_INTERVAL: Duration = Duration::from_millis(50);

/// Only a name that nobody has used for long goes unrefreshed for this long. It is then asked again,
/// and its old addresses are dialled only if no answer comes soon.
const STALE_AFTER: Duration = Duration::from_secs(60);

/// Addresses, or why there are none.
pub type Answer = Result<Arc<[IpAddr]>, Arc<str>>;

#[derive(Debug)]
pub struct Cache {
    entries: Arc<SharedMap<HostName, Entry>>,
    requests: mpsc::UnboundedSender<Request>,
    client_lookups: RateLimit,
}

#[derive(Debug)]
struct Entry {
    answer: Answer,
    expires: Tick,
    last_used: AtomicTick,
    from_client: bool,
}

/// A name that is not in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DnsQuery {
    pub name: HostName,
    /// Whether a client chose part of the name.
    pub from_client: bool,
}

struct Request {
    query: DnsQuery,
    done: Box<dyn FnOnce() + Send>,
}

impl Cache {
    /// The cache answers nothing until the refresher runs.
    pub fn new() -> (Self, Refresher) {
        let (requests, inbox) = mpsc::unbounded_channel();
        let entries = Arc::<SharedMap<_, _>>::default();
        let client_lookups = RateLimit::new(CLIENT_LOOKUP_BURST, CLIENT_LOOKUP_INTERVAL);
        (Self { entries: entries.clone(), requests, client_lookups }, Refresher::new(entries, inbox))
    }

    /// The last answer, and whether it is stale.
    pub fn get(&self, name: &str, now: Tick) -> Option<(Answer, bool)> {
        let entries = self.entries.pin();
        let entry = entries.get(name)?;
        entry.last_used.set(now);
        Some((entry.answer.clone(), now.since(entry.expires) >= STALE_AFTER))
    }

    /// Calls `done` once the cache has an answer. False if clients have caused too many lookups.
    pub fn ask(&self, query: DnsQuery, done: impl FnOnce() + Send + 'static) -> bool {
        (!query.from_client || self.client_lookups.allows(Tick::now()))
            && self.requests.send(Request { query, done: Box::new(done) }).is_ok()
    }

    /// Waits until the cache has an answer, or refuses to look.
    pub async fn learn(&self, query: DnsQuery) {
        let (done, answered) = oneshot::channel::<()>();
        self.ask(query, || drop(done));
        _ = answered.await;
    }
}
