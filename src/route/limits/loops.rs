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

#[derive(Debug)]
pub struct LoopGuard {
    hasher: RandomState,
    /// Only workers take these locks.
    unanswered: [Mutex<HashMap<HelloKey, Copies>>; SHARDS],
    /// Recent hellos that proved to be in no loop. Each overwrites the one before in its place.
    harmless: Box<[AtomicU64]>,
}

#[derive(Debug, Default)]
struct Copies {
    count: u32,
    /// Whose copy is held, and since when.
    held: Option<(SocketAddr, Tick)>,
    /// We have repeated it ourselves, so several copies at once prove nothing.
    has_branched: bool,
    is_loop: bool,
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
        let Some(copies) = shard.get_mut(&hello) else {
            return LoopCheck::Pass;
        };
        // While the chain unwinds, each link may try its next endpoint. That must not start it again.
        if copies.is_loop {
            return LoopCheck::Loop;
        }
        if copies.count < DEPTH || self.harmless_place(hello).load(Relaxed) == hello.0.get() {
            return LoopCheck::Pass;
        }
        let (holder, since) = *copies.held.get_or_insert((client, now));
        if holder != client && !copies.has_branched {
            self.harmless_place(hello).store(hello.0.get(), Relaxed);
            return LoopCheck::Pass;
        }
        copies.is_loop = now >= since + HOLD;
        if copies.is_loop { LoopCheck::Loop } else { LoopCheck::Hold }
    }

    pub(super) fn enter(&self, hello: HelloKey) {
        self.shard(hello).lock().entry(hello).or_default().count += 1;
    }

    pub(super) fn note_branch(&self, hello: HelloKey) {
        if let Some(copies) = self.shard(hello).lock().get_mut(&hello) {
            copies.has_branched = true;
        }
    }

    pub(super) fn leave(&self, hello: HelloKey, was_answered: bool) {
        if was_answered {
            self.harmless_place(hello).store(hello.0.get(), Relaxed);
        }
        if let Entry::Occupied(mut copies) = self.shard(hello).lock().entry(hello) {
            copies.get_mut().count -= 1;
            copies.get_mut().is_loop &= !was_answered;
            if copies.get().count == 0 {
                copies.remove();
            }
        }
    }

    fn shard(&self, hello: HelloKey) -> &Mutex<HashMap<HelloKey, Copies>> {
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
            guard.enter(hello);
        }
        assert_eq!(check(&guard, hello, 100, Duration::ZERO), LoopCheck::Hold);
        (guard, hello)
    }

    fn check(guard: &LoopGuard, hello: HelloKey, port: u16, after: Duration) -> LoopCheck {
        guard.check(hello, ([10, 0, 0, 1], port).into(), Tick::default() + after)
    }

    #[test]
    fn a_chain_that_stops_when_its_tip_is_held_is_a_loop_until_it_has_unwound() {
        let (guard, hello) = at_depth();
        assert_eq!(check(&guard, hello, 100, HOLD), LoopCheck::Loop);
        for _ in 0..DEPTH {
            assert_eq!(check(&guard, hello, 101, HOLD), LoopCheck::Loop);
            guard.leave(hello, false);
        }
        assert_eq!(check(&guard, hello, 101, HOLD), LoopCheck::Pass);
    }

    #[test]
    fn another_copy_or_an_answer_shows_a_replay() {
        let (guard, hello) = at_depth();
        assert_eq!([101, 100].map(|port| check(&guard, hello, port, HOLD)), [LoopCheck::Pass, LoopCheck::Pass]);

        let (guard, hello) = at_depth();
        guard.leave(hello, true);
        guard.enter(hello);
        assert_eq!(check(&guard, hello, 100, HOLD), LoopCheck::Pass);
    }
}
