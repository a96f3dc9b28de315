//! Shares out the lookups that may run at once, so that no silent zone or flooded route holds up the rest.
//!
//! A lookup holds file descriptors, and an unanswered one holds them for seconds. So each starts in a quick lane, and
//! must leave it for the slow lane if no answer comes soon. Names whose last lookup failed have a quick lane of their
//! own, and no zone or route gets more than half of any lane.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// Just short of the resolver's first retransmission, which takes another socket.
const QUICK: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub enum Lane {
    Quick,
    Failing,
    Slow,
}

/// The places in each lane.
type Places = [Semaphore; 3];

pub struct Lanes {
    sizes: [usize; 3],
    all: Arc<Places>,
    shares: HashMap<Box<str>, Arc<Places>>,
}

/// The right of one zone or route to its half of the lanes.
pub struct Share {
    own: Arc<Places>,
    all: Arc<Places>,
}

impl Lanes {
    /// `descriptors` is the control side's budget of file descriptors.
    pub fn new(descriptors: usize) -> Self {
        let sizes = [(descriptors / 8).max(8), (descriptors / 40).max(4), (descriptors / 20).max(4)];
        Self { sizes, all: Arc::new(sizes.map(Semaphore::new)), shares: HashMap::new() }
    }

    pub fn share_of(&mut self, owner: &str) -> Share {
        let half = || Arc::new(self.sizes.map(|size| Semaphore::new(size / 2)));
        Share { own: self.shares.entry(owner.into()).or_insert_with(half).clone(), all: self.all.clone() }
    }

    pub fn forget_idle_shares(&mut self) {
        self.shares.retain(|_, places| Arc::strong_count(places) > 1);
    }
}

impl Share {
    /// Runs a lookup, starting in `lane`. It is begun anew if it had to wait for the slow lane.
    pub async fn run<F: Future>(&self, lane: Lane, look_up: impl Fn() -> F) -> F::Output {
        {
            let quick_place = self.enter(lane).await;
            let mut lookup = pin!(look_up());
            if let Ok(result) = timeout(QUICK, &mut lookup).await {
                return result;
            }
            if let Some(_slow_place) = self.try_enter(Lane::Slow) {
                drop(quick_place);
                return lookup.await;
            }
        }
        let _slow_place = self.enter(Lane::Slow).await;
        look_up().await
    }

    /// The own share comes first, so that an owner's backlog queues there and not in front of others.
    async fn enter(&self, lane: Lane) -> Option<[SemaphorePermit<'_>; 2]> {
        Some([self.own[lane as usize].acquire().await.ok()?, self.all[lane as usize].acquire().await.ok()?])
    }

    fn try_enter(&self, lane: Lane) -> Option<[SemaphorePermit<'_>; 2]> {
        Some([self.own[lane as usize].try_acquire().ok()?, self.all[lane as usize].try_acquire().ok()?])
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, sleep};

    use super::*;

    /// Starts lookups that are never answered. The count of the `Arc` shows how many are running.
    async fn start_silent(lanes: &mut Lanes, zones: impl Iterator<Item = String>, lane: Lane) -> Arc<()> {
        let running = Arc::new(());
        for zone in zones {
            let (share, running) = (lanes.share_of(&zone), Arc::downgrade(&running));
            let look_up = move || {
                let counted = running.upgrade();
                async move {
                    let _counted = counted;
                    pending::<()>().await
                }
            };
            tokio::spawn(async move { share.run(lane, look_up).await });
        }
        sleep(Duration::from_millis(1)).await;
        running
    }

    async fn time_of_lookup(lanes: &mut Lanes, zone: &str, takes: Duration) -> Duration {
        let began = Instant::now();
        lanes.share_of(zone).run(Lane::Quick, || sleep(takes)).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_zone_delays_no_lookup_of_another_even_a_slow_one() {
        let mut lanes = Lanes::new(48);
        let running = start_silent(&mut lanes, (0..1000).map(|_| "silent".into()), Lane::Quick).await;
        for takes in [1, 900, 1].map(Duration::from_millis) {
            assert_eq!(time_of_lookup(&mut lanes, "healthy", takes).await, takes);
        }
        assert!(Arc::strong_count(&running) <= 1 + lanes.sizes.iter().sum::<usize>() / 2);
    }

    #[tokio::test(start_paused = true)]
    async fn names_that_keep_failing_delay_no_other_name_whatever_their_zones() {
        let mut lanes = Lanes::new(48);
        start_silent(&mut lanes, (0..1000).map(|index| format!("zone{}", index % 50)), Lane::Failing).await;
        let takes = Duration::from_millis(1);
        assert_eq!(time_of_lookup(&mut lanes, "zone0", takes).await, takes);
    }
}
