//! What a failed dial means.

use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    #[error("the connection was refused; check that the backend is up and listens on this port")]
    Refused,
    #[error(
        "no answer within connectTimeout; a NetworkPolicy (Strimzi's networkPolicyPeers) or a firewall \
         may be dropping the gateway's packets"
    )]
    TimedOut,
    #[error(
        "the gateway has no local port left for this endpoint (or no address of its family); \
         widen net.ipv4.ip_local_port_range, or run more gateways"
    )]
    NoLocalPort,
    #[error("the gateway has run out of descriptors or memory ({0}); raise its limits")]
    Exhausted(Errno),
    #[error("{0}; check the network between the gateway and the backend")]
    Network(Errno),
}

impl From<Errno> for DialError {
    fn from(error: Errno) -> Self {
        match error {
            Errno::CONNREFUSED => Self::Refused,
            Errno::TIMEDOUT => Self::TimedOut,
            Errno::ADDRNOTAVAIL => Self::NoLocalPort,
            Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM => Self::Exhausted(error),
            other => Self::Network(other),
        }
    }
}

impl DialError {
    pub fn is_the_endpoints_fault(self) -> bool {
        match self {
            Self::Refused | Self::TimedOut | Self::Network(_) => true,
            Self::NoLocalPort | Self::Exhausted(_) => false,
        }
    }
}
