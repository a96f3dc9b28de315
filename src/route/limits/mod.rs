//! Who may connect. Under any pressure it is the newcomer who is refused.
//!
//! Counts are exact across workers, and lowering a limit closes nothing.

mod budget;

use std::{
    collections::hash_map::Entry,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tracing::{info, warn};

pub use budget::Budget;

use super::RouteStats;
use crate::{
    config::Config,
    model::{outcome::Reason, policy::Policy},
    telemetry::metrics,
};

const MAX_PENDING_HELLOS: usize = 16_384;
const MAX_PENDING_HELLO_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct Limits {
    pub budget: Budget,
    limit: AtomicU32,
    active: AtomicU32,
    hello_timeout_millis: AtomicU64,
}

impl Limits {
    pub fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { budget, limit: 0.into(), active: 0.into(), hello_timeout_millis: 0.into() })
    }

    pub fn configure(&self, config: &Config) {
        self.hello_timeout_millis.store(config.hello_timeout.as_millis() as u64, Relaxed);
        let (limit, from) = self.budget.limit_for(config.max_connections);
        if let Some(wanted) = config.max_connections.filter(|wanted| *wanted > limit) {
            warn!(wanted, limit, "limits.maxConnections needs more descriptors; raise the hard limit (ulimit -Hn)");
        }
        if self.limit.swap(limit, Relaxed) != limit {
            let Budget { descriptors, memory, .. } = self.budget;
            info!(max_connections = limit, from, descriptors, memory_bytes = memory, "connection limit");
            metrics::set_connection_limit(limit);
        }
    }

    pub fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    pub fn active(&self) -> u32 {
        self.active.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.active() >= self.limit()
    }

    pub fn hello_timeout(&self) -> Duration {
        Duration::from_millis(self.hello_timeout_millis.load(Relaxed))
    }

    /// How many unfinished hellos one worker may hold, and how many bytes of them. They borrow
    /// the descriptors of connections that are not open, so a storm of good clients fits.
    pub fn hello_room(&self) -> (usize, usize) {
        let free = self.budget.connections.saturating_sub(self.active()) as usize;
        let count = (self.budget.spare_hellos + free).min(MAX_PENDING_HELLOS);
        ((count / self.budget.workers).max(1), (MAX_PENDING_HELLO_BYTES / self.budget.workers).max(1 << 20))
    }

    pub fn admit(self: &Arc<Self>, route: &Arc<RouteStats>, client: IpAddr, policy: &Policy) -> Result<Slot, Reason> {
        let reached = |count, cap: Option<u32>| cap.is_some_and(|cap| count >= cap);
        // The route's lock makes its two checks and counts one step.
        let mut clients = route.clients.lock();
        if reached(clients.get(&client).copied().unwrap_or(0), policy.max_connections_per_client) {
            return Err(Reason::LimitClient);
        }
        if reached(route.active.load(Relaxed), policy.max_connections) {
            return Err(Reason::LimitRoute);
        }
        let one_more = |active| (active < self.limit()).then(|| active + 1);
        self.active.fetch_update(Relaxed, Relaxed, one_more).map_err(|_| Reason::LimitGlobal)?;
        *clients.entry(client).or_default() += 1;
        route.active.fetch_add(1, Relaxed);
        Ok(Slot { limits: self.clone(), route: route.clone(), client })
    }

    /// Counts a connection that another process admitted, whatever the limits say now.
    pub fn adopt(self: &Arc<Self>, route: Arc<RouteStats>, client: IpAddr) -> Slot {
        self.active.fetch_add(1, Relaxed);
        *route.clients.lock().entry(client).or_default() += 1;
        route.active.fetch_add(1, Relaxed);
        Slot { limits: self.clone(), route, client }
    }
}

/// One connection's place under every limit, given back when it is dropped.
#[derive(Debug)]
pub struct Slot {
    limits: Arc<Limits>,
    pub route: Arc<RouteStats>,
    client: IpAddr,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut clients = self.route.clients.lock();
        if let Entry::Occupied(mut count) = clients.entry(self.client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if clients.is_empty() {
            clients.shrink_to(8);
        }
        self.route.active.fetch_sub(1, Relaxed);
        self.limits.active.fetch_sub(1, Relaxed);
    }
}
