//! Monotonic time in eight bytes, small enough for every connection and for atomics.

use std::{
    ops::{Add, Sub},
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// Microseconds since the process started. Negative for a connection taken over from an older one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(i64);

impl Tick {
    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self::default() + START.elapsed()
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Tick {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Tick {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

#[derive(Debug, Default)]
pub struct AtomicTick(AtomicI64);

impl AtomicTick {
    pub fn get(&self) -> Tick {
        Tick(self.0.load(Relaxed))
    }

    pub fn set(&self, tick: Tick) {
        self.0.store(tick.0, Relaxed);
    }
}

/// Allows `burst` events at once, and then one every `interval`.
#[derive(Debug)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    paid_until: AtomicI64,
}

impl RateLimit {
    pub const fn new(burst: u32, interval: Duration) -> Self {
        Self { interval, burst, paid_until: AtomicI64::new(0) }
    }

    pub fn allows(&self, now: Tick) -> bool {
        let pay = |paid_until| {
            let next = Tick(paid_until).max(now) + self.interval;
            (next <= now + self.interval * self.burst).then_some(next.0)
        };
        self.paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_allows_its_burst_and_then_its_rate() {
        let limit = RateLimit::new(3, Duration::from_secs(1));
        let allowed_at = |seconds| (0..10).filter(|_| limit.allows(Tick(0) + Duration::from_secs(seconds))).count();
        assert_eq!([0, 1, 1, 100].map(allowed_at), [3, 1, 0, 3]);
    }
}
