//! A token bucket that threads share without a lock.

use std::time::Duration;

use crate::sys::clock::{AtomicTick, Tick};

/// Allows `burst` events at once, and then one every `interval`.
#[derive(Debug)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    paid_until: AtomicTick,
}

impl RateLimit {
    pub fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, paid_until: AtomicTick::default() }
    }

    pub fn allows(&self, now: Tick) -> bool {
        self.paid_until.update(|paid_until| {
            let next = paid_until.max(now) + self.interval;
            (next <= now + self.interval * self.burst).then_some(next)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_allows_its_burst_and_then_its_rate() {
        let limit = RateLimit::new(3, Duration::from_secs(1));
        let allowed_at =
            |seconds| (0..10).filter(|_| limit.allows(Tick::default() + Duration::from_secs(seconds))).count();
        assert_eq!([0, 1, 1, 100].map(allowed_at), [3, 1, 0, 3]);
    }
}
