//! Notices a route that leads back to the gateway through another hop.
//!
//! In a loop one ClientHello arrives again and again, and no copy is ever answered. A load generator may replay one
//! too, so at some depth the newest copy is held for a moment. That stops a loop dead; if another copy or an answer
//! comes meanwhile, it was no loop. A plain TCP connection carries nothing by which it could be known again.

use std::{
    collections::hash_map::Entry,
    hash::BuildHasher,
    net::SocketAddr,
    num::NonZero,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use foldhash::{HashMap, quality::RandomState};
use parking_lot::Mutex;

use crate::{model::host::HostName, sys::clock::Tick};

const DEPTH: u32 = 8;
const HOLD: Duration = Duration::from_millis(500);
/// How long a verdict, and a copy that was abandoned, are remembered.
const MEMORY: Duration = Duration::from_secs(2);
const SHARDS: usize = 16;
const HARMLESS_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HelloKey(NonZero<u64>);

#[derive(Debug, PartialEq, Eq)]
pub enum LoopCheck {
    Pass,
    /// Ask again soon.
    Hold,
    Loop,
}

/// What became of one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    /// Its client left before the backend did.
    Abandoned,
    Failed,
}

#[derive(Debug)]
pub struct LoopGuard {
    hasher: RandomState,
    /// Only workers take these locks.
    unanswered: [Mutex<Shard>; SHARDS],
    /// Recent hellos that proved to be in no loop. Each overwrites the one before in its place.
    harmless: Box<[AtomicU64]>,
}

#[derive(Debug, Default)]
struct Shard {
    hellos: HashMap<HelloKey, Copies>,
    next_sweep: Tick,
}

#[derive(Debug, Default)]
struct Copies {
    open: u32,
    /// Those whose clients left still count: a loop runs on at its tip while its tail is closed behind it.
    abandoned: u32,
    last_seen: Tick,
    /// Whose copy is held, and since when.
    held: Option<(SocketAddr, Tick)>,
    /// We have repeated it ourselves, so several copies at once prove nothing.
    has_branched: bool,
}

impl Default for LoopGuard {
    fn default() -> Self {
        let harmless = (0..HARMLESS_REMEMBERED).map(|_| AtomicU64::new(0)).collect();
        Self { hasher: RandomState::default(), unanswered: Default::default(), harmless }
    }
}

impl LoopGuard {
    pub fn key(&self, nonce: u64, name: Option<&HostName>) -> HelloKey {
        HelloKey(NonZero::new(self.hasher.hash_one((nonce, name))).unwrap_or(NonZero::<u64>::MIN))
    }

    pub fn check(&self, hello: HelloKey, client: SocketAddr, now: Tick) -> LoopCheck {
        let mut shard = self.shard(hello).lock();
        if now >= shard.next_sweep {
            shard.hellos.retain(|_, copies| copies.open > 0 || now.since(copies.last_seen) < MEMORY);
            shard.next_sweep = now + MEMORY;
        }
        let Some(copies) = shard.hellos.get_mut(&hello) else {
            return LoopCheck::Pass;
        };
        copies.last_seen = now;
        if copies.held.is_some_and(|(_, since)| now >= since + HOLD + MEMORY) {
            *copies = Copies { open: copies.open, last_seen: now, ..Copies::default() };
        }
        let is_deep = copies.open + copies.abandoned >= DEPTH || copies.held.is_some();
        if !is_deep || self.harmless_place(hello).load(Relaxed) == hello.0.get() {
            return LoopCheck::Pass;
        }
        let (holder, since) = *copies.held.get_or_insert((client, now));
        // While the chain unwinds, each link may try its next endpoint. That must not start it again.
        if now >= since + HOLD {
            return LoopCheck::Loop;
        }
        if holder != client && !copies.has_branched {
            self.harmless_place(hello).store(hello.0.get(), Relaxed);
            return LoopCheck::Pass;
        }
        LoopCheck::Hold
    }

    pub(super) fn enter(&self, hello: HelloKey, now: Tick) {
        let mut shard = self.shard(hello).lock();
        let copies = shard.hellos.entry(hello).or_default();
        (copies.open, copies.last_seen) = (copies.open + 1, now);
    }

    pub(super) fn note_branch(&self, hello: HelloKey) {
        if let Some(copies) = self.shard(hello).lock().hellos.get_mut(&hello) {
            copies.has_branched = true;
        }
    }

    pub(super) fn leave(&self, hello: HelloKey, fate: Fate) {
        if fate == Fate::Answered {
            self.harmless_place(hello).store(hello.0.get(), Relaxed);
        }
        if let Entry::Occupied(mut entry) = self.shard(hello).lock().hellos.entry(hello) {
            let copies = entry.get_mut();
            copies.open -= 1;
            copies.abandoned = copies.abandoned.saturating_add((fate == Fate::Abandoned).into()).min(DEPTH);
            if copies.open + copies.abandoned == 0 && copies.held.is_none() {
                entry.remove();
            }
        }
    }

    fn shard(&self, hello: HelloKey) -> &Mutex<Shard> {
        &self.unanswered[hello.0.get() as usize % SHARDS]
    }

    fn harmless_place(&self, hello: HelloKey) -> &AtomicU64 {
        &self.harmless[hello.0.get() as usize % HARMLESS_REMEMBERED]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A guard that has passed on as many copies as it will.
    fn at_depth() -> (LoopGuard, HelloKey) {
        let guard = LoopGuard::default();
        let hello = guard.key(7, None);
        for port in 0..DEPTH as u16 {
            assert_eq!(check(&guard, hello, port, Duration::ZERO), LoopCheck::Pass);
            guard.enter(hello, Tick::default());
        }
        assert_eq!(check(&guard, hello, 100, Duration::ZERO), LoopCheck::Hold);
        (guard, hello)
    }

    fn check(guard: &LoopGuard, hello: HelloKey, port: u16, after: Duration) -> LoopCheck {
        guard.check(hello, ([10, 0, 0, 1], port).into(), Tick::default() + after)
    }

    #[test]
    fn a_chain_that_stops_when_its_tip_is_held_is_a_loop_for_a_while() {
        let (guard, hello) = at_depth();
        assert_eq!(check(&guard, hello, 100, HOLD), LoopCheck::Loop);
        for _ in 0..DEPTH {
            assert_eq!(check(&guard, hello, 101, HOLD), LoopCheck::Loop);
            guard.leave(hello, Fate::Failed);
        }
        assert_eq!(check(&guard, hello, 101, HOLD + MEMORY), LoopCheck::Pass);
    }

    #[test]
    fn copies_count_after_their_clients_have_left_and_not_after_their_backend_has_failed() {
        for (fate, next) in [(Fate::Abandoned, LoopCheck::Hold), (Fate::Failed, LoopCheck::Pass)] {
            let guard = LoopGuard::default();
            let hello = guard.key(7, None);
            for _ in 0..DEPTH {
                guard.enter(hello, Tick::default());
                guard.leave(hello, fate);
            }
            assert_eq!(check(&guard, hello, 1, Duration::ZERO), next);
        }
    }

    #[test]
    fn another_copy_or_an_answer_shows_a_replay() {
        let (guard, hello) = at_depth();
        assert_eq!([101, 100].map(|port| check(&guard, hello, port, HOLD / 2)), [LoopCheck::Pass, LoopCheck::Pass]);

        let (guard, hello) = at_depth();
        guard.leave(hello, Fate::Answered);
        guard.enter(hello, Tick::default());
        assert_eq!(check(&guard, hello, 100, HOLD), LoopCheck::Pass);
    }
}
