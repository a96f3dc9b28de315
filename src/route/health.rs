//! What the workers have learned about each address by dialling it.
//!
//! This is kept by address, so it outlives tables and is shared by routes that share a backend.

use std::{
    net::SocketAddr,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use tracing::{info, warn};

use super::{RouteStats, SharedMap, dial_error::DialError};
use crate::{
    api::learned::LearnedEndpoint,
    model::{host::HostName, rate_limit::RateLimit},
    sys::clock::{AtomicTick, Tick},
};

/// How long an endpoint is tried last after a failed dial.
const AVOID_FOR: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// An endpoint that flaps is logged this often, so that it leaves the log to the others.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// For all endpoints together: through a pattern, clients choose among many addresses.
static LOG_LINES: LazyLock<RateLimit> = LazyLock::new(|| RateLimit::new(50, Duration::from_secs(1)));

#[derive(Debug, Default)]
pub struct HealthMap(SharedMap<SocketAddr, Arc<EndpointHealth>>);

#[derive(Debug, Default)]
pub struct EndpointHealth {
    connections: AtomicU32,
    failing: AtomicBool,
    avoided_until: AtomicTick,
    last_answer: AtomicTick,
    /// When one of its established connections was last known to have heard from it.
    last_heard: AtomicTick,
    /// When a dial that was made to test it last failed.
    unreachable_at: AtomicTick,
    probed_until: AtomicTick,
    /// Its established connections should be checked, since a dial or one of them goes unanswered.
    is_in_doubt: AtomicBool,
    failure_is_logged: AtomicBool,
    unlogged_until: AtomicTick,
    /// A server name that led here, by which to tell when the endpoint leaves its route.
    pub reached_by: ArcSwapOption<Option<HostName>>,
    /// Zero until a dial has succeeded.
    handshake_micros: AtomicU32,
    pub(super) is_our_listener: OnceLock<bool>,
}

impl HealthMap {
    pub fn of(&self, address: SocketAddr) -> Arc<EndpointHealth> {
        self.0.pin().get_or_insert_with(address, Arc::default).clone()
    }

    pub fn peek(&self, address: SocketAddr) -> Option<Arc<EndpointHealth>> {
        self.0.pin().get(&address).cloned()
    }

    /// For the process that takes over. It counts the connections itself, as they arrive.
    pub fn export(&self, now: Tick) -> Vec<LearnedEndpoint> {
        let export = |(address, health): (&SocketAddr, &Arc<EndpointHealth>)| LearnedEndpoint {
            address: *address,
            failing: health.is_failing(),
            avoided_for_ms: health.avoided_until.get().since(now).as_millis() as u64,
            answered_ms_ago: now.since(health.last_answer()).as_millis() as u64,
            handshake_us: health.handshake_micros.load(Relaxed),
        };
        self.0.pin().iter().map(export).collect()
    }

    pub fn import(&self, endpoints: Vec<LearnedEndpoint>, now: Tick) {
        for learned in endpoints {
            let health = self.of(learned.address);
            health.avoided_until.set(now + Duration::from_millis(learned.avoided_for_ms));
            health.failing.store(learned.failing, Relaxed);
            health.last_answer.set(now - Duration::from_millis(learned.answered_ms_ago));
            health.handshake_micros.store(learned.handshake_us, Relaxed);
        }
    }

    /// The endpoints that have connections.
    pub fn in_use(&self) -> Vec<(SocketAddr, Arc<EndpointHealth>)> {
        let all = self.0.pin();
        all.iter()
            .filter(|(_, health)| health.connections() > 0)
            .map(|(address, health)| (*address, health.clone()))
            .collect()
    }

    pub fn forget_unused(&self, now: Tick) {
        let is_recent = |health: &EndpointHealth| {
            now.since(health.avoided_until.get().max(health.last_answer.get())) < FORGET_AFTER
        };
        self.0.pin().retain(|_, health| Arc::strong_count(health) > 1 || is_recent(health));
    }
}

impl EndpointHealth {
    pub fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }

    /// Whether it failed the last client that was sent to it.
    pub fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }

    pub fn is_avoided(&self, now: Tick) -> bool {
        self.is_failing() && now < self.avoided_until.get()
    }

    pub fn last_answer(&self) -> Tick {
        self.last_answer.get()
    }

    pub fn handshake_time(&self) -> Option<Duration> {
        Some(self.handshake_micros.load(Relaxed))
            .filter(|micros| *micros > 0)
            .map(|micros| Duration::from_micros(micros.into()))
    }

    /// One client finds out whether a failing endpoint is back; the others keep avoiding it.
    pub fn note_attempt(&self, now: Tick, timeout: Duration) {
        if self.is_failing() {
            self.avoided_until.set(self.avoided_until.get().max(now + timeout));
        }
    }

    /// A completed TCP handshake does not yet show that the endpoint serves.
    pub fn note_answer(&self, now: Tick, handshake: Duration) {
        self.last_answer.set(now);
        self.handshake_micros.store(handshake.as_micros().clamp(1, u32::MAX.into()) as u32, Relaxed);
    }

    /// Its last failure may have been the client's fault, so it keeps its place among its route's endpoints.
    pub fn stop_avoiding(&self) {
        self.avoided_until.set(Tick::default());
    }

    pub fn note_heard(&self, when: Tick) {
        self.last_heard.update(|last| (last < when).then_some(when));
    }

    /// How long nothing has come from it, on any connection.
    pub fn silence(&self, now: Tick) -> Duration {
        now.since(self.last_heard.get().max(self.last_answer.get()))
    }

    /// Whether the caller is to start a test dial that lasts this long. One runs at a time.
    pub fn begin_probe(&self, now: Tick, lasts: Duration) -> bool {
        let begins = self.probed_until.update(|until| (until <= now).then_some(now + lasts));
        // Its idle connections may yet speak for it.
        self.is_in_doubt.fetch_or(begins, Relaxed);
        begins
    }

    pub fn note_unreachable(&self, now: Tick) {
        self.unreachable_at.set(now);
    }

    /// True for one caller, if a test dial has failed since then and no dial has succeeded after it.
    pub fn take_unreachable(&self, since: Tick) -> bool {
        let since = since.max(self.last_answer.get());
        self.unreachable_at.update(|failed| (failed > since).then_some(Tick::default()))
    }

    pub fn take_doubt(&self) -> bool {
        self.is_in_doubt.swap(false, Relaxed)
    }
}

/// Counts one connection against an endpoint, from its dial until it is dropped.
#[derive(Debug)]
pub struct EndpointUse {
    pub address: SocketAddr,
    pub health: Arc<EndpointHealth>,
}

impl EndpointUse {
    pub fn new(address: SocketAddr, health: Arc<EndpointHealth>) -> Self {
        health.connections.fetch_add(1, Relaxed);
        Self { address, health }
    }

    pub fn note_name(&self, name: Option<&HostName>) {
        if self.health.reached_by.load().is_none() {
            self.health.reached_by.store(Some(Arc::new(name.cloned())));
        }
    }

    pub fn note_served(&self, route: &RouteStats) {
        let health = &self.health;
        if health.is_failing() && health.failing.swap(false, Relaxed) && health.failure_is_logged.swap(false, Relaxed) {
            info!(route = &*route.label, endpoint = %self.address, "endpoint serves again");
        }
    }

    pub fn note_failure(&self, route: &RouteStats, error: DialError, now: Tick) {
        let health = &self.health;
        route.dial_failures.fetch_add(1, Relaxed);
        health.avoided_until.set(now + AVOID_FOR);
        health.failing.store(true, Relaxed);
        if matches!(error, DialError::TimedOut | DialError::Network(_)) {
            health.is_in_doubt.store(true, Relaxed);
        }
        let is_due = error == DialError::Vanished
            || health.unlogged_until.update(|until| (until <= now).then_some(now + LOG_INTERVAL));
        if is_due && LOG_LINES.allows(now) {
            health.failure_is_logged.store(true, Relaxed);
            warn!(route = &*route.label, endpoint = %self.address, hint = %error.problem(), "endpoint is failing");
        }
    }
}

impl Drop for EndpointUse {
    fn drop(&mut self) {
        self.health.connections.fetch_sub(1, Relaxed);
    }
}
