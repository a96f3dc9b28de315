//! Looks up the names that the cache is asked for, and asks again as answers expire.

use std::{cmp::Reverse, collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};
use tracing::warn;

use super::{
    DnsQuery, Names, Request,
    entry::{Entry, LastLookup},
    lanes::{Lane, Lanes},
    resolver::{Failure, Found, Resolver},
};
use crate::{
    model::{host::HostName, rate_limit::RateLimit},
    sys::clock::Tick,
    telemetry::{readiness::Lifecycle, supervisor::Supervisor},
};

const MAX_CLIENT_NAMES: usize = 4096;
const REFRESH_UNUSED_FOR: Duration = Duration::from_secs(600);
/// Connections live for days, so a name may go unused that long and still be wanted in an outage of DNS.
const REMEMBER_UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
/// The wait for a place counts, so the queue of a silent server stays short.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Refresher {
    names: Arc<Names>,
    inbox: mpsc::UnboundedReceiver<Request>,
    /// Each name that is being looked up, and who is to be told.
    waiting: HashMap<HostName, Vec<Box<dyn FnOnce() + Send>>>,
    outage_lines: RateLimit,
}

/// The lookups that are running, and what they run on.
struct Lookups {
    resolver: Arc<Resolver>,
    lanes: Lanes,
    running: JoinSet<(DnsQuery, Result<Found, Failure>)>,
}

impl Refresher {
    pub(super) fn new(names: Arc<Names>, inbox: mpsc::UnboundedReceiver<Request>) -> Self {
        Self { names, inbox, waiting: HashMap::new(), outage_lines: RateLimit::new(5, Duration::from_secs(60)) }
    }

    /// `descriptors` is the control side's budget of file descriptors.
    pub fn spawn(mut self, lifecycle: &Lifecycle, descriptors: usize) {
        let mut supervisor = Supervisor::new(lifecycle, "the DNS refresher");
        tokio::spawn(async move {
            while supervisor.must_restart(self.run(descriptors)).await {
                // The lookups ended with the panic. Whoever waited for one asks again.
                self.names.asked.pin().clear();
                self.waiting.drain().flat_map(|(_, waiters)| waiters).for_each(|done| done());
            }
        });
    }

    async fn run(&mut self, descriptors: usize) {
        let mut lookups = Lookups {
            resolver: Resolver::from_system().into(),
            lanes: Lanes::new(descriptors),
            running: JoinSet::new(),
        };
        let mut sweeps = interval(Duration::from_millis(500));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = self.inbox.recv() => match request {
                    Some(request) => self.take(request, &mut lookups),
                    None => return,
                },
                Some(ended) = lookups.running.join_next() => {
                    let (query, result) = ended.expect("a lookup catches its own panic");
                    self.store(query, &result);
                }
                _ = sweeps.tick() => self.refresh(&mut lookups),
            }
        }
    }

    fn take(&mut self, Request { query, done }: Request, lookups: &mut Lookups) {
        let has_come_meanwhile =
            self.names.entries.pin().get(&query.name).is_some_and(|entry| !entry.is_stale(Tick::now()));
        if has_come_meanwhile {
            self.names.asked.pin().remove(&query.name);
            return done();
        }
        self.look_up(query, lookups).push(done);
    }

    fn refresh(&mut self, lookups: &mut Lookups) {
        let settings_changed = lookups.resolver.is_outdated();
        if settings_changed {
            lookups.resolver = Resolver::from_system().into();
        }
        lookups.lanes.forget_idle_shares();
        let now = Tick::now();
        self.forget_unneeded(now);
        for query in self.due(settings_changed, now) {
            self.look_up(query, lookups);
        }
    }

    /// Starts a lookup unless one is running, and returns who waits for it.
    fn look_up(&mut self, query: DnsQuery, lookups: &mut Lookups) -> &mut Vec<Box<dyn FnOnce() + Send>> {
        self.waiting.entry(query.name.clone()).or_insert_with(|| {
            let known = self.names.entries.pin().get(&query.name).cloned();
            lookups.start(query, known);
            Vec::new()
        })
    }

    fn store(&mut self, DnsQuery { name, pattern }: DnsQuery, result: &Result<Found, Failure>) {
        let (entries, now) = (self.names.entries.pin(), Tick::now());
        if let Err(failure @ Failure::Unanswered(_)) = result
            && entries.get(&name).is_some_and(|old| old.answer.is_ok() && old.last_lookup != LastLookup::Unanswered)
            && self.outage_lines.allows(now)
        {
            warn!(%name, "{failure}; its last addresses keep serving");
        }
        let first = || Entry::unknown(pattern, now).after(result, now);
        entries.update_or_insert_with(name.clone(), |old| old.after(result, now), first);
        self.names.asked.pin().remove(&name);
        for done in self.waiting.remove(&name).into_iter().flatten() {
            done();
        }
    }

    fn forget_unneeded(&self, now: Tick) {
        let entries = self.names.entries.pin();
        entries.retain(|_, entry| {
            let unused_for = now.since(entry.last_used.get());
            match (&entry.answer, &entry.pattern) {
                (Ok(_), _) => unused_for < REMEMBER_UNUSED_FOR,
                (Err(_), None) => unused_for < REFRESH_UNUSED_FOR,
                // A client may have made the name up, so it is not asked again until a client wants it.
                (Err(_), Some(_)) => now < entry.expires,
            }
        });
        if entries.len() > MAX_CLIENT_NAMES {
            for name in surplus(entries.iter(), MAX_CLIENT_NAMES) {
                entries.remove(name);
            }
        }
    }

    /// The names in use that have expired, or `all` that are in use.
    fn due(&self, all: bool, now: Tick) -> Vec<DnsQuery> {
        let entries = self.names.entries.pin();
        let in_use = entries.iter().filter(|(_, entry)| now.since(entry.last_used.get()) < REFRESH_UNUSED_FOR);
        let due = in_use.filter(|(_, entry)| all || entry.expires <= now);
        due.map(|(name, entry)| DnsQuery { name: name.clone(), pattern: entry.pattern.clone() }).collect()
    }
}

impl Lookups {
    fn start(&mut self, query: DnsQuery, known: Option<Entry>) {
        // New names count against the route whose clients ask for them, and known ones against their zone.
        let zone = query.name.as_str().split_once('.').map_or("", |(_, zone)| zone);
        let share = self.lanes.share_of(match (&query.pattern, &known) {
            (Some(pattern), None) => pattern,
            _ => zone,
        });
        let is_failing = known.as_ref().is_some_and(|entry| entry.last_lookup == LastLookup::Unanswered);
        let lane = if is_failing { Lane::Failing } else { Lane::Quick };
        let resolver = self.resolver.clone();
        self.running.spawn(async move {
            let last_addresses = known.as_ref().map_or(&[][..], Entry::addresses);
            let lookup = share.run(lane, || resolver.look_up_again(&query.name, last_addresses));
            let result = match timeout(LOOKUP_TIMEOUT, AssertUnwindSafe(lookup).catch_unwind()).await {
                Ok(Ok(result)) => result,
                Ok(Err(_panic)) => Err(Failure::Unanswered("it panicked; please report this bug".into())),
                Err(_elapsed) => Err(Failure::Unanswered("it timed out".into())),
            };
            (query, result)
        });
    }
}

/// Of the names that clients chose, those beyond `room`. The routes with the most names lose theirs, and first those
/// without addresses, then those unused for longest.
fn surplus<'a>(entries: impl Iterator<Item = (&'a HostName, &'a Entry)>, room: usize) -> Vec<&'a HostName> {
    let mut by_route = HashMap::<&str, Vec<_>>::new();
    for (name, entry) in entries {
        if let Some(pattern) = &entry.pattern {
            let worth = (entry.answer.is_ok(), entry.last_used.get());
            by_route.entry(pattern).or_default().push((worth, name));
        }
    }
    let mut ranked = Vec::new();
    for mut names in by_route.into_values() {
        names.sort_unstable_by_key(|(worth, _)| Reverse(*worth));
        ranked.extend(names.into_iter().map(|(_, name)| name).enumerate());
    }
    ranked.sort_unstable_by_key(|(rank_in_route, _)| *rank_in_route);
    ranked.into_iter().skip(room).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::Cache, *};

    fn query(name: &str, pattern: &str) -> DnsQuery {
        DnsQuery { name: HostName::parse(name).unwrap(), pattern: Some(pattern.into()) }
    }

    fn found() -> Result<Found, Failure> {
        Ok(Found { addresses: vec![[10, 0, 0, 1].into()], lifetime: Duration::from_secs(2), unanswered: None })
    }

    #[test]
    fn a_name_that_was_long_unused_is_asked_again_and_still_outlasts_its_server() {
        let (cache, mut refresher) = Cache::new();
        refresher.store(query("b0.internal", "b{id}"), &found());

        let next_day = Tick::now() + Duration::from_secs(24 * 3600);
        refresher.forget_unneeded(next_day);
        assert_eq!(refresher.due(false, next_day), []);
        assert_eq!(cache.get("b0.internal", next_day), Some((Ok(found().unwrap().addresses.into()), true)));
        assert_eq!(refresher.due(false, next_day), [query("b0.internal", "b{id}")]);
    }

    #[test]
    fn a_route_whose_clients_fill_the_cache_crowds_out_only_its_own_names() {
        let (cache, mut refresher) = Cache::new();
        refresher.store(query("b0.internal", "b{id}"), &found());
        for id in 0..2 * MAX_CLIENT_NAMES {
            refresher.store(query(&format!("x{id}.wildcard.internal"), "x{id}"), &found());
        }
        refresher.forget_unneeded(Tick::now());
        assert_eq!(refresher.names.entries.len(), MAX_CLIENT_NAMES);
        assert!(cache.get("b0.internal", Tick::now()).is_some());
    }
}
