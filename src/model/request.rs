//! What every source speaks: "this object wants this host sent to these backends".

use std::{fmt, sync::Arc};

use super::{
    host::{HostPattern, Specificity},
    policy::PolicyOverrides,
    problem::Problem,
    target::Target,
};

/// In the order in which they win a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    /// The config file and `--route`.
    File,
    Kubernetes,
    Consul,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::File, Self::Kubernetes, Self::Consul];

    pub fn label(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Kubernetes => "kubernetes",
            Self::Consul => "consul",
        }
    }
}

/// The object behind a request. Of two origins the lesser wins, so the order of fields matters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    pub source: Source,
    /// When the object was made, in the source's own units.
    pub created: i64,
    /// Empty outside Kubernetes.
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub kind: &'static str,
}

impl Origin {
    pub fn file(kind: &'static str, name: &str) -> Self {
        Self { source: Source::File, created: 0, namespace: Box::default(), name: name.into(), kind }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteRequest {
    pub host: HostPattern,
    /// Names inside `host` that belong to a more specific Gateway listener.
    pub except: Vec<HostPattern>,
    /// The one public port that it applies to, or `None` for all of them.
    pub port: Option<u16>,
    /// With none, the request only keeps its names from others.
    pub backends: Vec<Backend>,
    pub overrides: Arc<PolicyOverrides>,
    pub origin: Arc<Origin>,
    pub role: Role,
}

impl RouteRequest {
    pub fn new(
        host: HostPattern,
        backends: Vec<Backend>,
        overrides: Arc<PolicyOverrides>,
        origin: Arc<Origin>,
    ) -> Self {
        Self { host, except: Vec::new(), port: None, backends, overrides, origin, role: Role::Plain }
    }

    pub fn applies_to(&self, port: u16) -> bool {
        self.port.is_none_or(|only| only == port)
    }

    /// Whether a pattern that only reserves names keeps them from the brokers of `other`. One with `{name}` matches
    /// pods of all sorts, so it holds only against an object of the same name, whose pods are named alike.
    pub fn reserves_against(&self, other: &Origin) -> bool {
        *self.origin != *other && (!self.host.uses_name() || self.origin.name == other.name)
    }

    pub fn targets(&self) -> impl Iterator<Item = &ZonedTarget> {
        self.backends.iter().flat_map(|backend| &backend.targets)
    }
}

/// Ties together the requests of one listener of a Kafka or a Gateway, or of a Service whose pods have names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Broker {
        listener: Arc<str>,
    },
    /// Withheld if a broker of the listener loses its name.
    Bootstrap {
        listener: Arc<str>,
    },
    /// A TLSRoute's host on a Gateway's listener.
    Attached {
        /// As `NAMESPACE/GATEWAY/LISTENER`.
        listener: Arc<str>,
        /// Of the route's own hostname, before the listener narrowed it.
        specificity: Specificity,
    },
}

/// A share of a route's connections. With no targets, that share is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backend {
    pub weight: u32,
    pub targets: Vec<ZonedTarget>,
}

impl Backend {
    pub fn of(target: Option<Target>) -> Self {
        Self { weight: 1, targets: target.map(|target| ZonedTarget { target, zone: None }).into_iter().collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZonedTarget {
    pub target: Target,
    /// Given in the file, for endpoints that do not say where they are.
    pub zone: Option<Arc<str>>,
}

/// A request that is not served, or an object that could not be turned into one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rejection {
    pub origin: Arc<Origin>,
    /// As written, since it may be what is wrong.
    pub host: String,
    pub port: Option<u16>,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Conflict {
        winner: Arc<Origin>,
    },
    /// The `claims` setting gives these names to others.
    NotOwner {
        rule: HostPattern,
    },
    BootstrapWithheld {
        broker: HostPattern,
    },
    /// `snigate.io/pod-host` gives the name to several pods.
    SharedByPods {
        pods: String,
    },
    /// The source could not turn the object into a request.
    Invalid(Problem),
}

impl Cause {
    /// In the form of a Kubernetes reason.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Conflict { .. } => "HostConflict",
            Self::NotOwner { .. } => "HostNotAllowed",
            Self::BootstrapWithheld { .. } => "BootstrapWithheld",
            Self::SharedByPods { .. } => "PodHostConflict",
            Self::Invalid(_) => "Invalid",
        }
    }
}

impl Rejection {
    pub fn problem(&self) -> Problem {
        let host = &self.host;
        match &self.cause {
            Cause::Conflict { winner } => Problem::new(
                format!("{host} is already served by {winner}"),
                "use another name, or take it out of one of the two",
            ),
            Cause::NotOwner { rule } => Problem::new(
                format!("the gateway's `claims` keep {rule} for others, so {host} is not served"),
                "use another name, or have the gateway's operator extend `claims`",
            ),
            Cause::BootstrapWithheld { broker } => Problem::new(
                format!(
                    "{host} is not served while another object has the broker name {broker}, \
                     since clients would be sent to the wrong brokers"
                ),
                "give the brokers names of their own",
            ),
            Cause::SharedByPods { pods } => Problem::new(
                format!("{host} is not served, since it would be the name of several pods: {pods}"),
                "use {name} in snigate.io/pod-host, and give each pod a hostname of its own or none",
            ),
            Cause::Invalid(problem) => problem.clone(),
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}
