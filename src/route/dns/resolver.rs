//! One lookup, as the system is set up: the hosts file first, then the servers of `resolv.conf`.
//!
//! Some networks drop every AAAA query, so an answer for one address family never waits long for the other. The library
//! would wait for both at each name of the search list, which is why that list is walked here.

use std::{
    fs, io,
    net::IpAddr,
    pin::pin,
    time::{Duration, Instant, SystemTime},
};

use hickory_resolver::{
    Hosts, TokioResolver,
    config::ResolveHosts,
    lookup_ip::LookupIp,
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::Query,
        rr::{Name, RecordType},
    },
    system_conf::read_system_conf,
};
use tokio::time::timeout;

use crate::{
    model::{host::HostName, text::causes},
    telemetry::logging::warn_once,
};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30);
/// How long the answer to A waits for that to AAAA: the resolution delay of RFC 8305.
const WAIT_FOR_IPV6: Duration = Duration::from_millis(50);
/// The other way round it is longer, since more hosts can reach only IPv4.
const WAIT_FOR_IPV4: Duration = Duration::from_millis(200);
/// For a family in which the name had addresses last time.
const WAIT_FOR_KNOWN_FAMILY: Duration = Duration::from_secs(1);

pub struct Resolver {
    hosts: Hosts,
    servers: Result<Servers, String>,
    files_changed: [Option<SystemTime>; 2],
}

struct Servers {
    resolver: TokioResolver,
    search: Vec<Name>,
}

#[derive(Debug)]
pub struct Found {
    pub addresses: Vec<IpAddr>,
    pub lifetime: Duration,
    /// The family whose query failed, or was not waited for.
    pub unanswered: Option<Family>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("DNS knows no address for it")]
    NoSuchName,
    #[error("the DNS lookup failed: {0}")]
    Unanswered(String),
}

/// What came of one query.
enum Reply {
    Addresses(Vec<IpAddr>, Duration),
    /// The name exists, with no address of this family.
    NoData,
    NoSuchDomain,
    Failed(String),
    NotWaitedFor,
}

impl Family {
    pub fn includes(self, ip: &IpAddr) -> bool {
        ip.is_ipv4() == (self == Self::V4)
    }
}

fn files_changed() -> [Option<SystemTime>; 2] {
    ["/etc/hosts", "/etc/resolv.conf"].map(|file| fs::metadata(file).and_then(|file| file.modified()).ok())
}

impl Resolver {
    pub fn from_system() -> Self {
        let files_changed = files_changed();
        let hosts = Hosts::from_system().unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn_once!(%error, "cannot read /etc/hosts, so every name is asked of DNS");
            }
            Hosts::default()
        });
        let servers = Servers::from_system().map_err(|error| format!("/etc/resolv.conf: {}", causes(&error)));
        Self { hosts, servers, files_changed }
    }

    pub fn is_outdated(&self) -> bool {
        self.files_changed != files_changed()
    }

    pub async fn look_up(&self, name: &HostName) -> Result<Found, Failure> {
        self.look_up_again(name, &[]).await
    }

    /// The `last` addresses of the name tell which families are worth waiting for.
    pub async fn look_up_again(&self, name: &HostName, last: &[IpAddr]) -> Result<Found, Failure> {
        let listed = |addresses| Ok(Found { addresses, lifetime: LONGEST_LIFETIME, unanswered: None });
        // An ExternalName Service may hold an address in place of a name.
        if let Ok(address) = name.as_str().parse() {
            return listed(vec![address]);
        }
        let name = Name::from_ascii(name.as_str()).map_err(|_| Failure::NoSuchName)?;
        let mut addresses = Vec::new();
        for kind in [RecordType::A, RecordType::AAAA] {
            if let Some(lookup) = self.hosts.lookup_static_host(&Query::query(name.clone(), kind)) {
                addresses.extend(LookupIp::from(lookup).iter());
            }
        }
        if !addresses.is_empty() {
            return listed(addresses);
        }
        match &self.servers {
            Ok(servers) => servers.search_for(&name, last).await,
            Err(error) => Err(Failure::Unanswered(error.clone())),
        }
    }
}

impl Servers {
    fn from_system() -> Result<Self, NetError> {
        let (config, mut options) = read_system_conf()?;
        options.use_hosts_file = ResolveHosts::Never;
        options.timeout = options.timeout.min(Duration::from_secs(2));
        // Our own cache is the one that bounds what clients can cause.
        options.cache_size = 0;
        let search = config.domain().into_iter().chain(config.search()).cloned().collect();
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        Ok(Self { resolver: builder.with_options(options).build()?, search })
    }

    /// The full names that `name` may stand for, in the order of resolv.conf(5).
    fn candidates(&self, name: &Name) -> Vec<Name> {
        let mut candidates = Vec::new();
        for candidate in self.search.iter().filter_map(|domain| name.clone().append_domain(domain).ok()) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        let mut as_written = name.clone();
        as_written.set_fqdn(true);
        let has_enough_dots = usize::from(name.num_labels()) > self.resolver.options().ndots || name.is_localhost();
        candidates.insert(if has_enough_dots { 0 } else { candidates.len() }, as_written);
        candidates
    }

    async fn search_for(&self, name: &Name, last: &[IpAddr]) -> Result<Found, Failure> {
        // The name is gone only if every candidate says so.
        let mut failure = Failure::NoSuchName;
        let mut may_have_ipv6 = Vec::new();
        for candidate in self.candidates(name) {
            let (v4, v6) = self.ask_both(&candidate, last).await;
            if let Some(found) = combine(&v4, &v6) {
                return Ok(found);
            }
            match (v4, v6) {
                // That holds for every type of record. Some servers say it falsely of AAAA, but not of A (RFC 4074).
                (Reply::NoSuchDomain, _) => {}
                (Reply::Failed(why), _) | (_, Reply::Failed(why)) => failure = Failure::Unanswered(why),
                (_, Reply::NotWaitedFor) => may_have_ipv6.push(candidate),
                _ => {}
            }
        }
        for candidate in may_have_ipv6 {
            match self.ask(&candidate, RecordType::AAAA).await {
                Reply::Addresses(addresses, lifetime) => return Ok(Found { addresses, lifetime, unanswered: None }),
                Reply::Failed(why) if last.iter().all(IpAddr::is_ipv6) => failure = Failure::Unanswered(why),
                _ => {}
            }
        }
        Err(failure)
    }

    /// The replies to A and to AAAA.
    async fn ask_both(&self, name: &Name, last: &[IpAddr]) -> (Reply, Reply) {
        let wait_for = |family: Family, usually| {
            if last.iter().any(|ip| family.includes(ip)) { WAIT_FOR_KNOWN_FAMILY } else { usually }
        };
        let (mut a, mut aaaa) = (pin!(self.ask(name, RecordType::A)), pin!(self.ask(name, RecordType::AAAA)));
        tokio::select! {
            biased;
            v4 = &mut a => {
                let v6 = timeout(wait_for(Family::V6, WAIT_FOR_IPV6), aaaa).await;
                (v4, v6.unwrap_or(Reply::NotWaitedFor))
            }
            v6 = &mut aaaa => {
                if !matches!(v6, Reply::Addresses(..)) {
                    return (a.await, v6);
                }
                let v4 = timeout(wait_for(Family::V4, WAIT_FOR_IPV4), a).await;
                (v4.unwrap_or(Reply::NotWaitedFor), v6)
            }
        }
    }

    async fn ask(&self, name: &Name, kind: RecordType) -> Reply {
        match self.resolver.lookup(name.clone(), kind).await.map(LookupIp::from) {
            Ok(lookup) if lookup.iter().next().is_none() => Reply::NoData,
            Ok(lookup) => {
                let lifetime = lookup.valid_until().saturating_duration_since(Instant::now());
                Reply::Addresses(lookup.iter().collect(), lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME))
            }
            Err(error) if error.is_nx_domain() => Reply::NoSuchDomain,
            Err(error) if error.is_no_records_found() => Reply::NoData,
            Err(error) => Reply::Failed(causes(&error)),
        }
    }
}

/// `None` if neither reply has an address.
fn combine(v4: &Reply, v6: &Reply) -> Option<Found> {
    let mut found = Found { addresses: Vec::new(), lifetime: LONGEST_LIFETIME, unanswered: None };
    for (family, reply) in [(Family::V4, v4), (Family::V6, v6)] {
        match reply {
            Reply::Addresses(addresses, lifetime) => {
                found.addresses.extend(addresses);
                found.lifetime = found.lifetime.min(*lifetime);
            }
            Reply::NoData | Reply::NoSuchDomain => {}
            Reply::Failed(_) | Reply::NotWaitedFor => found.unanswered = Some(family),
        }
    }
    if found.addresses.is_empty() {
        return None;
    }
    if let Some(missing) = found.unanswered {
        warn_once!(?missing, "DNS answered only one of A and AAAA in time; going on with that one");
    }
    Some(found)
}
