//! Answers the cache's questions, and asks again as answers expire.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

use super::{
    DnsQuery, Entry, Request, SharedMap,
    resolver::{Failure, Found, Resolver},
};
use crate::{
    model::host::HostName,
    sys::clock::{AtomicTick, Tick},
    telemetry::{readiness::Lifecycle, supervisor::Supervisor},
};

const MAX_CLIENT_NAMES: usize = 4096;
const REFRESH_UNUSED_FOR: Duration = Duration::from_secs(600);
/// Connections live for days, so a name may go unused that long and still be wanted in an outage of DNS.
const REMEMBER_UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Each lookup holds descriptors. Names from the config have their own share, which clients cannot use up.
const CONCURRENT_LOOKUPS: usize = 8;

pub struct Refresher {
    entries: Arc<SharedMap<HostName, Entry>>,
    inbox: mpsc::UnboundedReceiver<Request>,
    waiting: HashMap<HostName, Vec<Box<dyn FnOnce() + Send>>>,
    lookups: JoinSet<(DnsQuery, Result<Found, Failure>)>,
    /// For names that are known or configured, and for new ones from clients.
    turns: [Arc<Semaphore>; 2],
}

impl Refresher {
    pub(super) fn new(entries: Arc<SharedMap<HostName, Entry>>, inbox: mpsc::UnboundedReceiver<Request>) -> Self {
        let turns = [(); 2].map(|()| Arc::new(Semaphore::new(CONCURRENT_LOOKUPS)));
        Self { entries, inbox, waiting: HashMap::new(), lookups: JoinSet::new(), turns }
    }

    pub fn spawn(mut self, lifecycle: &Lifecycle) {
        let mut supervisor = Supervisor::new(lifecycle, "the DNS refresher");
        tokio::spawn(async move { while supervisor.must_restart(self.run()).await {} });
    }

    async fn run(&mut self) {
        let mut resolver = Arc::new(Resolver::from_system());
        let mut sweeps = interval(Duration::from_millis(500));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = self.inbox.recv() => {
                    let Some(Request { query, done }) = request else { return };
                    let is_new = query.from_client;
                    self.look_up(query, is_new, &resolver).push(done);
                }
                Some(Ok((query, result))) = self.lookups.join_next() => self.store(query, result),
                _ = sweeps.tick(), if !self.entries.is_empty() => {
                    let outdated = resolver.is_outdated();
                    if outdated {
                        resolver = Arc::new(Resolver::from_system());
                    }
                    for query in self.sweep(outdated, Tick::now()) {
                        self.look_up(query, false, &resolver);
                    }
                }
            }
        }
    }

    /// Starts a lookup unless one is running, and returns who waits for it.
    fn look_up(
        &mut self,
        query: DnsQuery,
        new_from_client: bool,
        resolver: &Arc<Resolver>,
    ) -> &mut Vec<Box<dyn FnOnce() + Send>> {
        self.waiting.entry(query.name.clone()).or_insert_with(|| {
            let (resolver, turns) = (resolver.clone(), self.turns[usize::from(new_from_client)].clone());
            self.lookups.spawn(async move {
                let lookup = async {
                    let _turn = turns.acquire().await;
                    resolver.look_up(&query.name).await
                };
                // The wait for a turn counts, so the queue of a dead server stays short.
                let result = tokio::time::timeout(Duration::from_secs(10), lookup).await;
                (query, result.unwrap_or_else(|_| Err(Failure::Unanswered("it timed out".into()))))
            });
            Vec::new()
        })
    }

    fn store(&mut self, DnsQuery { name, from_client }: DnsQuery, result: Result<Found, Failure>) {
        let now = Tick::now();
        let entries = self.entries.pin();
        let previous = entries.get(&name);
        let (answer, lifetime) = match (result, previous) {
            (Ok(found), _) => (Ok(found.addresses.into()), found.lifetime),
            (Err(Failure::Unanswered(_)), Some(previous)) => (previous.answer.clone(), RETRY_AFTER),
            (Err(failure), _) => (Err(failure.to_string().into()), RETRY_AFTER),
        };
        let last_used = AtomicTick::default();
        last_used.set(previous.map_or(now, |previous| previous.last_used.get()));
        entries.insert(name.clone(), Entry { answer, expires: now + lifetime, last_used, from_client });
        for done in self.waiting.remove(&name).into_iter().flatten() {
            done();
        }
    }

    /// Forgets what is not needed, and returns the names to ask again.
    fn sweep(&self, all: bool, now: Tick) -> Vec<DnsQuery> {
        let entries = self.entries.pin();
        let mut uses: Vec<Tick> =
            entries.values().filter(|entry| entry.from_client).map(|entry| entry.last_used.get()).collect();
        let excess = uses.len().saturating_sub(MAX_CLIENT_NAMES);
        let crowded_out = (excess > 0).then(|| *uses.select_nth_unstable(excess).1);
        entries.retain(|_, entry| {
            let last_used = entry.last_used.get();
            let is_dead_end = entry.answer.is_err() && entry.expires <= now;
            let is_surplus = is_dead_end || crowded_out.is_some_and(|cutoff| last_used < cutoff);
            let kept_for = if entry.answer.is_ok() { REMEMBER_UNUSED_FOR } else { REFRESH_UNUSED_FOR };
            now.since(last_used) < kept_for && !(entry.from_client && is_surplus)
        });
        let in_use = entries.iter().filter(|(_, entry)| now.since(entry.last_used.get()) < REFRESH_UNUSED_FOR);
        let due = in_use.filter(|(_, entry)| all || entry.expires <= now);
        due.map(|(name, entry)| DnsQuery { name: name.clone(), from_client: entry.from_client }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Cache, *};

    #[test]
    fn a_name_that_was_long_unused_is_asked_again_and_still_outlasts_its_server() {
        let (cache, mut refresher) = Cache::new();
        let query = DnsQuery { name: HostName::parse("b0.internal").unwrap(), from_client: true };
        let addresses = vec![[10, 0, 0, 1].into()];
        refresher.store(query.clone(), Ok(Found { addresses: addresses.clone(), lifetime: RETRY_AFTER }));

        let next_day = Tick::now() + Duration::from_secs(24 * 3600);
        assert_eq!(refresher.sweep(false, next_day), []);
        assert_eq!(cache.get("b0.internal", next_day), Some((Ok(addresses.into()), true)));
        assert_eq!(refresher.sweep(false, next_day), [query]);
    }
}
