//! Paces the watches, each of which costs the API server one request.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

/// As long as a watch can be, if one that is silent must be noticed within a minute.
pub const WATCH_SECONDS: u64 = 55;

/// When a kind's watches end. Each kind has its own time, and each process its own, so the requests come evenly.
pub struct Slot(u64);

impl Slot {
    pub fn next() -> Self {
        static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| fastrand::u64(..WATCH_SECONDS).into());
        // Coprime with the period, so that no two of that many watches share a slot.
        Self(NEXT.fetch_add(21, Relaxed))
    }

    pub fn time_left(&self) -> Duration {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        Duration::from_secs(WATCH_SECONDS - (EPOCH.elapsed().as_secs() + self.0) % WATCH_SECONDS)
    }
}
