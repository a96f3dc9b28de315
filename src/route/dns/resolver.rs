//! One lookup, as the system is set up: the hosts file first, then the servers of `resolv.conf`.

use std::{
    fs,
    net::IpAddr,
    time::{Duration, Instant, SystemTime},
};

use hickory_resolver::{
    Hosts, TokioResolver,
    config::{LookupIpStrategy, ResolveHosts},
    lookup_ip::LookupIp,
    net::NetError,
    proto::{
        op::Query,
        rr::{Name, RecordType},
    },
};

use crate::model::{host::HostName, text::causes};

const SHORTEST_LIFETIME: Duration = Duration::from_secs(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(30);

pub struct Resolver {
    hosts: Hosts,
    servers: Result<TokioResolver, String>,
    files_changed: [Option<SystemTime>; 2],
}

pub struct Found {
    pub addresses: Vec<IpAddr>,
    pub lifetime: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("DNS knows no address for it")]
    NoSuchName,
    #[error("the DNS lookup failed: {0}")]
    Unanswered(String),
}

fn files_changed() -> [Option<SystemTime>; 2] {
    ["/etc/hosts", "/etc/resolv.conf"].map(|file| fs::metadata(file).and_then(|file| file.modified()).ok())
}

impl Resolver {
    pub fn from_system() -> Self {
        let files_changed = files_changed();
        let servers = TokioResolver::builder_tokio().and_then(|mut builder| {
            let options = builder.options_mut();
            options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
            options.use_hosts_file = ResolveHosts::Never;
            options.timeout = options.timeout.min(Duration::from_secs(2));
            // Our own cache is the one that bounds what clients can cause.
            options.cache_size = 0;
            builder.build()
        });
        let servers = servers.map_err(|error| format!("/etc/resolv.conf: {}", causes(&error)));
        Self { hosts: Hosts::from_system().unwrap_or_default(), servers, files_changed }
    }

    pub fn is_outdated(&self) -> bool {
        self.files_changed != files_changed()
    }

    pub async fn look_up(&self, name: &HostName) -> Result<Found, Failure> {
        let name = Name::from_ascii(name.as_str()).map_err(|_| Failure::NoSuchName)?;
        let listed = |kind| self.hosts.lookup_static_host(&Query::query(name.clone(), kind)).map(LookupIp::from);
        let listed = [RecordType::A, RecordType::AAAA].map(listed);
        let addresses: Vec<IpAddr> = listed.iter().flatten().flat_map(LookupIp::iter).collect();
        if !addresses.is_empty() {
            return Ok(Found { addresses, lifetime: LONGEST_LIFETIME });
        }
        let servers = self.servers.as_ref().map_err(|error| Failure::Unanswered(error.clone()))?;
        let found = servers.lookup_ip(name).await.map_err(|error: NetError| {
            if error.is_no_records_found() { Failure::NoSuchName } else { Failure::Unanswered(causes(&error)) }
        })?;
        let lifetime = found.valid_until().saturating_duration_since(Instant::now());
        Ok(Found { addresses: found.iter().collect(), lifetime: lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME) })
    }
}
