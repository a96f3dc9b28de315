//! The settings, from the config file and from the flags that win over it.
//!
//! A file is taken whole or not at all, and a refusal names the line, the key and the fix.

mod expansion;
mod field;
mod read;
#[cfg(test)]
mod schema;
mod yaml;

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    fs::File,
    io::{self, Read},
    net::{Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use self::expansion::Expansion;
use crate::{
    model::{
        host::HostPattern,
        listener::Listener,
        ownership::Ownership,
        parse::{self, Parsed},
        policy::PolicyOverrides,
        request::{Backend, Origin, RouteRequest, ZonedTarget},
        target::Target,
        text::{joined, list_items, printable, quoted},
    },
    sys,
};

const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listeners: Vec<Listener>,
    /// `None` is `auto`.
    pub max_connections: Option<u32>,
    /// In bytes. `None` is `auto`.
    pub socket_memory: Option<u64>,
    pub hello_timeout: Duration,
    pub drain: Drain,
    /// The `claims` key: who may serve which names.
    pub owners: Vec<Ownership>,
    pub defaults: PolicyOverrides,
    pub routes: Vec<Arc<RouteRequest>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drain {
    pub delay: Duration,
    pub over: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: vec![Listener::on((Ipv6Addr::UNSPECIFIED, 9443).into())],
            max_connections: None,
            socket_memory: None,
            hello_timeout: Duration::from_secs(5),
            drain: Drain { delay: Duration::ZERO, over: Duration::from_secs(30) },
            owners: Vec::new(),
            defaults: PolicyOverrides::default(),
            routes: Vec::new(),
        }
    }
}

/// What is wrong at one place in a file.
#[derive(Debug, PartialEq)]
pub struct Fault {
    line: usize,
    column: usize,
    message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{fault}", .path.display())]
    Invalid { path: PathBuf, fault: Fault },
    #[error("{0}")]
    Unusable(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.line, self.column, printable(&self.message))
    }
}

/// The flags of `run` that overlap with the file.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub listen: Vec<SocketAddr>,
    pub routes: Vec<Arc<RouteRequest>>,
}

impl Config {
    /// `None` for a file with nothing in it but comments.
    pub fn load(path: &Path) -> Result<Option<Self>, ConfigError> {
        let unreadable = |cause| ConfigError::Unreadable { path: path.into(), cause };
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(unreadable(io::Error::other("it is larger than 32 MiB; one pattern can replace many routes")));
        }
        Self::parse(&bytes, &path.to_string_lossy()).map_err(|fault| ConfigError::Invalid { path: path.into(), fault })
    }

    pub fn parse(bytes: &[u8], file_name: &str) -> Result<Option<Self>, Fault> {
        let blame = |fault| yaml::blame_no_break_space(fault, bytes);
        let Some(root) = yaml::parse(bytes).map_err(blame)? else { return Ok(None) };
        read::config(&root, file_name, &mut Expansion::for_file_of(bytes.len())).map(Some).map_err(blame)
    }

    /// Applies the flags, then checks what only the whole can show. The verdict is the same on every host.
    pub fn with_flags(mut self, flags: &Flags) -> Result<Self, ConfigError> {
        if !flags.listen.is_empty() {
            let from_file = |address| self.listeners.iter().find(|listener| listener.address == address).cloned();
            self.listeners =
                flags.listen.iter().map(|&address| from_file(address).unwrap_or(Listener::on(address))).collect();
        }
        for (index, route) in flags.routes.iter().enumerate() {
            if flags.routes[..index].iter().any(|earlier| earlier.host == route.host && earlier != route) {
                let host = &route.host;
                return Err(ConfigError::Unusable(format!(
                    "--route names {host} twice; list its targets as {host}=A,B"
                )));
            }
        }
        self.routes.splice(..0, flags.routes.iter().cloned());
        self.check_routes_against_listeners()?;
        Ok(self)
    }

    pub fn check_routes_against_listeners(&self) -> Result<(), ConfigError> {
        self.refuse_loops(loops_on_any_host)?;
        self.refuse_unknown_ports()
    }

    /// Refuses a target that is one of this host's own addresses, on the port of a listener.
    pub fn check_on_this_host(&self) -> Result<(), ConfigError> {
        self.refuse_loops(sys::socket::reaches)
    }

    /// Each public port once.
    pub fn public_ports(&self) -> Vec<u16> {
        Vec::from_iter(BTreeSet::from_iter(self.listeners.iter().map(|listener| listener.public_port)))
    }

    fn refuse_unknown_ports(&self) -> Result<(), ConfigError> {
        let ports = self.public_ports();
        match self.routes.iter().find(|route| !ports.iter().any(|port| route.applies_to(*port))) {
            Some(route) => Err(ConfigError::Unusable(format!(
                "{}: no listener has the `port` of {}; use one of [{}], or add a listener",
                route.origin,
                route.host,
                joined(ports)
            ))),
            None => Ok(()),
        }
    }

    fn refuse_loops(&self, reaches: fn(SocketAddr, SocketAddr) -> bool) -> Result<(), ConfigError> {
        let mut checked = HashSet::new();
        for route in &self.routes {
            for zoned in route.targets() {
                if let Target::Address(target) = zoned.target
                    && checked.insert(target)
                    && self.listeners.iter().any(|listener| reaches(target, listener.address))
                {
                    return Err(ConfigError::Unusable(format!(
                        "{}: the target {target} of {} is the gateway's own listener, which would loop; name the backend instead",
                        route.origin, route.host
                    )));
                }
            }
        }
        Ok(())
    }
}

/// Whether any other address reaches a listener on `0.0.0.0` or `[::]` depends on the host's interfaces.
fn loops_on_any_host(target: SocketAddr, listener: SocketAddr) -> bool {
    let ip = target.ip().to_canonical();
    let is_evident = ip.is_loopback() || ip.is_unspecified() || !listener.ip().to_canonical().is_unspecified();
    is_evident && sys::socket::reaches(target, listener)
}

/// Parses the value of `--route`: `HOST=TARGET[,TARGET...]`.
pub fn route_flag(text: &str) -> Parsed<Arc<RouteRequest>> {
    let form = "write HOST=TARGET, as in b{id}.kafka.example.com=k8s://kafka/broker-{id}:9095";
    let (host, targets) = text.split_once('=').ok_or(form)?;
    if list_items(targets).next().is_none() {
        return Err(form.into());
    }
    let host = parse::host(host)?;
    let targets = list_items(targets).map(|text| Ok(ZonedTarget { target: parse_target(text, &host)?, zone: None }));
    let backend = Backend { weight: 1, targets: targets.collect::<Parsed<_>>()? };
    // Older than any line of the file, so that the flag wins.
    let origin = Origin { created: -1, ..Origin::file("flag", "--route") };
    Ok(Arc::new(RouteRequest::new(host, vec![backend], Arc::default(), origin.into())))
}

fn parse_target(text: &str, host: &HostPattern) -> Parsed<Target> {
    Target::parse(text, host).map_err(|error| format!("{} is not a target: {error}", quoted(text)))
}

#[cfg(test)]
mod tests;
