//! Keeps a storm of reconnects from overflowing a broker's listen backlog into failed clients.
//!
//! Only so many handshakes with one endpoint are under way at once, and the rest wait in line. A
//! broker whose backlog is full drops SYNs, which holds those turns until it has caught up.

use std::{collections::VecDeque, net::SocketAddr};

use foldhash::HashMap;

use super::slab::Handle;

/// For all workers together. A Kafka broker's backlog is 50.
const HANDSHAKES_PER_ENDPOINT: usize = 32;

pub struct DialLimiter {
    turns: usize,
    dial_limiter: HashMap<SocketAddr, Gate>,
}

#[derive(Default)]
struct Gate {
    taken: usize,
    line: VecDeque<Handle>,
}

impl DialLimiter {
    pub fn new(workers: usize) -> Self {
        Self { turns: (HANDSHAKES_PER_ENDPOINT / workers).max(2), dial_limiter: HashMap::default() }
    }

    /// Takes a turn, or else a place in line.
    pub fn enter(&mut self, endpoint: SocketAddr, handle: Handle) -> bool {
        let gate = self.dial_limiter.entry(endpoint).or_default();
        let is_free = gate.taken < self.turns;
        if is_free {
            gate.taken += 1;
        } else {
            gate.line.push_back(handle);
        }
        is_free
    }

    /// Passes a turn on to the first in line that `accepts` it; some will have given up.
    pub fn leave(&mut self, endpoint: SocketAddr, mut accepts: impl FnMut(Handle) -> bool) {
        let Some(gate) = self.dial_limiter.get_mut(&endpoint) else {
            return;
        };
        if !std::iter::from_fn(|| gate.line.pop_front()).any(&mut accepts) {
            gate.taken -= 1;
            if gate.taken == 0 {
                self.dial_limiter.remove(&endpoint);
            }
        }
    }
}
