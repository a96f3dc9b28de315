//! What the workers have learned about each address by dialling it.
//!
//! This is kept by address, so it outlives tables and is shared by routes that share a backend.

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use super::SharedMap;
use crate::{
    api::learned::LearnedEndpoint,
    sys::clock::{AtomicTick, Tick},
};

/// How long an endpoint is tried last after a failed dial.
const AVOID_FOR: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct HealthMap(SharedMap<SocketAddr, Arc<EndpointHealth>>);

#[derive(Debug, Default)]
pub struct EndpointHealth {
    connections: AtomicU32,
    failing: AtomicBool,
    avoided_until: AtomicTick,
    last_answer: AtomicTick,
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

    /// Whether the last dial failed.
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

    pub fn note_answer(&self, now: Tick, handshake: Duration) {
        self.failing.store(false, Relaxed);
        self.last_answer.set(now);
        self.handshake_micros.store(handshake.as_micros().clamp(1, u32::MAX.into()) as u32, Relaxed);
    }

    pub fn note_failure(&self, now: Tick) {
        self.avoided_until.set(now + AVOID_FOR);
        self.failing.store(true, Relaxed);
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
}

impl Drop for EndpointUse {
    fn drop(&mut self) {
        self.health.connections.fetch_sub(1, Relaxed);
    }
}
