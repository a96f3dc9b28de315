//! Keeps a storm of reconnects from overflowing a broker's listen backlog into failed clients.
//!
//! Only so many handshakes with one endpoint are under way at once, and the rest wait in line. A
//! broker whose backlog is full drops SYNs, which holds those permits until it has caught up.

use std::{collections::VecDeque, net::SocketAddr};

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::proxy::slab::Handle;

/// For all workers together. A Kafka broker's backlog is 50.
const HANDSHAKES_PER_ENDPOINT: usize = 32;

pub struct DialLimiter {
    permits: usize,
    endpoints: HashMap<SocketAddr, Queue>,
}

#[derive(Default)]
struct Queue {
    holders: SmallVec<[Handle; 2]>,
    line: VecDeque<Handle>,
}

impl DialLimiter {
    pub fn new(workers: usize) -> Self {
        Self { permits: (HANDSHAKES_PER_ENDPOINT / workers).max(1), endpoints: HashMap::default() }
    }

    /// Takes a permit, or else a place in line.
    pub fn enter(&mut self, endpoint: SocketAddr, handle: Handle) {
        let queue = self.endpoints.entry(endpoint).or_default();
        if queue.holders.len() < self.permits {
            queue.holders.push(handle);
        } else {
            queue.line.push_back(handle);
        }
    }

    pub fn has_permit(&self, endpoint: SocketAddr, handle: Handle) -> bool {
        self.endpoints.get(&endpoint).is_some_and(|queue| queue.holders.contains(&handle))
    }

    /// Gives up a permit or a place in line, and returns the connection that gets the permit.
    pub fn leave(&mut self, endpoint: SocketAddr, handle: Handle) -> Option<Handle> {
        let queue = self.endpoints.get_mut(&endpoint)?;
        let Some(place) = queue.holders.iter().position(|holder| *holder == handle) else {
            let place = queue.line.iter().position(|waiting| *waiting == handle)?;
            queue.line.remove(place);
            return None;
        };
        queue.holders.swap_remove(place);
        let next = queue.line.pop_front();
        queue.holders.extend(next);
        if queue.holders.is_empty() {
            self.endpoints.remove(&endpoint);
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::slab::Connections;

    #[test]
    fn permits_go_down_the_line_past_those_who_gave_up_and_each_endpoint_has_its_own() {
        let (mut limiter, mut table) = (DialLimiter::new(HANDSHAKES_PER_ENDPOINT / 2), Connections::<()>::new());
        let [a, b, c, d, e] = [(); 5].map(|()| table.reserve());
        let [busy, other] = [1, 2].map(|port| SocketAddr::from(([10, 0, 0, 1], port)));
        [a, b, c, d].into_iter().for_each(|handle| limiter.enter(busy, handle));
        limiter.enter(other, e);
        assert_eq!([a, b, c, d].map(|handle| limiter.has_permit(busy, handle)), [true, true, false, false]);
        assert!(limiter.has_permit(other, e));

        assert_eq!([c, a, b, d].map(|handle| limiter.leave(busy, handle)), [None, Some(d), None, None]);
        assert_eq!(limiter.endpoints.len(), 1);
    }
}
