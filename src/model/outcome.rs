//! Every way that a connection is refused or ends. Metrics, logs and `explain` share these words.

use std::borrow::Cow;

/// One end of a connection. Arrays of two are in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Backend,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Backend];

    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Backend,
            Self::Backend => Self::Client,
        }
    }
}

/// Why a client never reached a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Empty,
    NotTls,
    NoSni,
    BadHello,
    HelloTooLarge,
    HelloTimeout,
    BadProxyHeader,
    NoRoute,
    NoEndpoint,
    ConnectFailed,
    Denied,
    LimitGlobal,
    LimitRoute,
    LimitClient,
}

impl Reason {
    pub const ALL: [Self; 14] = [
        Self::Empty,
        Self::NotTls,
        Self::NoSni,
        Self::BadHello,
        Self::HelloTooLarge,
        Self::HelloTimeout,
        Self::BadProxyHeader,
        Self::NoRoute,
        Self::NoEndpoint,
        Self::ConnectFailed,
        Self::Denied,
        Self::LimitGlobal,
        Self::LimitRoute,
        Self::LimitClient,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::NotTls => "not_tls",
            Self::NoSni => "no_sni",
            Self::BadHello => "bad_hello",
            Self::HelloTooLarge => "hello_too_large",
            Self::HelloTimeout => "hello_timeout",
            Self::BadProxyHeader => "bad_proxy_header",
            Self::NoRoute => "no_route",
            Self::NoEndpoint => "no_endpoint",
            Self::ConnectFailed => "connect_failed",
            Self::Denied => "denied",
            Self::LimitGlobal => "limit_global",
            Self::LimitRoute => "limit_route",
            Self::LimitClient => "limit_client",
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Empty => "the client closed without a word, as a health probe does",
            Self::NotTls => "the client is not using TLS; turn TLS on in the client",
            Self::NoSni => {
                "the client sent no server name; connect by name, not by address, and keep its hostname check on"
            }
            Self::BadHello => "the ClientHello is malformed; check what sits between the client and the gateway",
            Self::HelloTooLarge => "the ClientHello is larger than 64 KiB",
            Self::HelloTimeout => "no whole ClientHello came within limits.helloTimeout",
            Self::BadProxyHeader => {
                "this peer must send a PROXY header; turn it on at the load balancer, or set proxyProtocol.optional"
            }
            Self::NoRoute => "no route matches this name; `snigate explain` shows the nearest ones",
            Self::NoEndpoint => "the route has no endpoint; check that its backend is running",
            Self::ConnectFailed => "no endpoint of the route answered",
            Self::Denied => "the client's address is not in the route's `allow`",
            Self::LimitGlobal => {
                "the gateway is at limits.maxConnections; raise it, or the descriptor or memory limit behind it"
            }
            Self::LimitRoute => "the route is at its maxConnections",
            Self::LimitClient => "this client is at the route's maxConnectionsPerClient",
        }
    }

    /// A refusal that knows more than the usual hint.
    pub fn because(self, hint: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal { reason: self, hint: hint.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub hint: Cow<'static, str>,
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        reason.because(reason.hint())
    }
}

/// How a connection that reached a backend ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Closed,
    ClientReset,
    BackendReset,
    /// Keepalive probes or retransmissions went unanswered.
    ClientLost,
    BackendLost,
    IdleTimeout,
    HalfCloseTimeout,
    Drained,
    ClosedByOperator,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Closed,
        Self::ClientReset,
        Self::BackendReset,
        Self::ClientLost,
        Self::BackendLost,
        Self::IdleTimeout,
        Self::HalfCloseTimeout,
        Self::Drained,
        Self::ClosedByOperator,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::ClientReset => "client_reset",
            Self::BackendReset => "backend_reset",
            Self::ClientLost => "client_lost",
            Self::BackendLost => "backend_lost",
            Self::IdleTimeout => "idle_timeout",
            Self::HalfCloseTimeout => "half_close_timeout",
            Self::Drained => "drained",
            Self::ClosedByOperator => "closed_by_operator",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variant_indexes_its_own_place_in_all() {
        assert!(Reason::ALL.iter().enumerate().all(|(index, reason)| *reason as usize == index));
        assert!(Outcome::ALL.iter().enumerate().all(|(index, outcome)| *outcome as usize == index));
    }
}
