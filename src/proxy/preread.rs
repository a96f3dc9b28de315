//! From an accepted socket to a route: the PROXY header, the hello, the lookup and the limits.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rustix::io::Errno;

use super::{
    accept::exhausted,
    dial::Dial,
    slab::Handle,
    worker::{ClientInfo, Worker},
};
use crate::{
    api::take_over::HeaderState,
    model::{
        listener::Listener,
        outcome::{Reason, Refusal, Side},
    },
    relay::Stream,
    route::pick_backend,
    sys::clock::Tick,
    wire::{
        hello::{Hello, HelloScanner},
        proxy_header::{self, Header},
    },
};

/// How long a client waits for DNS when another of its route's targets could serve it now.
const PATIENCE_FOR_MORE_ENDPOINTS: Duration = Duration::from_millis(250);

pub struct Preread {
    pub client: Stream,
    pub info: ClientInfo,
    pub listener: Arc<Listener>,
    pub header: HeaderState,
    /// All that the client has sent, less its PROXY header.
    pub received: Vec<u8>,
    scanner: HelloScanner,
    /// When the name became known. From then on, only DNS is waited for.
    pub named_at: Option<Tick>,
}

impl Preread {
    pub fn new(mut client: Stream, peer: SocketAddr, listener: Arc<Listener>, now: Tick) -> Self {
        let header = match listener.proxy_protocol.as_ref().filter(|setting| setting.trusts(peer.ip())) {
            Some(setting) if setting.optional => HeaderState::Optional,
            Some(_) => HeaderState::Required,
            None => HeaderState::None,
        };
        // The hello often comes with the handshake's last packet.
        client.readable = true;
        let info = ClientInfo { address: peer, accepted: now, name: None };
        Self { client, info, listener, header, received: Vec::new(), scanner: HelloScanner::default(), named_at: None }
    }

    pub fn wants_to_read(&self) -> bool {
        self.client.readable && self.named_at.is_none()
    }

    fn awaits_header(&self) -> bool {
        matches!(self.header, HeaderState::Required | HeaderState::Optional)
    }

    /// Reads until the name is known, which is what it returns, or until the socket is dry.
    fn read_name(&mut self, scratch: &mut [u8]) -> Result<bool, Refusal> {
        while !self.find_name()? {
            if !self.client.readable {
                return Ok(false);
            }
            match self.client.receive(scratch) {
                Err(Errno::AGAIN) => return Ok(false),
                Ok(count @ 1..) => self.received.extend_from_slice(&scratch[..count]),
                _ if self.received.is_empty() => return Err(Reason::Empty.into()),
                _ if self.awaits_header() => {
                    return Err(Reason::BadProxyHeader.because("the peer closed inside its PROXY header"));
                }
                _ => return Err(Reason::BadHello.because("the client closed before the end of its ClientHello")),
            }
        }
        Ok(true)
    }

    fn find_name(&mut self) -> Result<bool, Refusal> {
        if self.awaits_header() && !self.strip_header()? {
            return Ok(false);
        }
        self.info.name = match &self.listener.host {
            // A health check must not reach the backend.
            Some(_) if self.header == HeaderState::WithoutAddresses && self.received.is_empty() => return Ok(false),
            Some(host) => Some(host.clone()),
            None => match self.scanner.scan(&self.received) {
                Hello::Complete(name) => name,
                Hello::NeedMore => return Ok(false),
                Hello::Rejected(refusal) => return Err(refusal),
            },
        };
        Ok(true)
    }

    fn strip_header(&mut self) -> Result<bool, Refusal> {
        self.header = match proxy_header::parse(&self.received) {
            Header::NeedMore => return Ok(false),
            Header::Absent if self.header == HeaderState::Optional => HeaderState::None,
            Header::Absent => return Err(Reason::BadProxyHeader.into()),
            Header::Malformed => return Err(Reason::BadProxyHeader.because("the PROXY header is malformed")),
            Header::Complete { length, addresses } => {
                self.received.drain(..length);
                addresses.map_or(HeaderState::WithoutAddresses, |(source, destination)| {
                    self.info.address = source;
                    HeaderState::Read { destination }
                })
            }
        };
        Ok(true)
    }

    /// On a plain listener, silence may mean that the client waits for the server to speak.
    fn time_out(&mut self) -> Result<(), Refusal> {
        match (&self.listener.host, self.header) {
            (Some(host), HeaderState::Optional | HeaderState::WithoutAddresses) => {
                (self.header, self.info.name) = (HeaderState::None, Some(host.clone()));
                Ok(())
            }
            (_, HeaderState::Required) => {
                Err(Reason::HelloTimeout.because("no whole PROXY header came within limits.helloTimeout"))
            }
            _ => Err(Reason::HelloTimeout.into()),
        }
    }
}

impl Worker {
    /// Takes in a client that is already counted in this worker's load.
    pub fn register(&mut self, preread: Preread) {
        let handle = self.connections.reserve();
        match self.poller.watch_stream(&preread.client, handle.token(Side::Client)) {
            Ok(()) => self.preread(handle, preread),
            Err(error) => self.refuse(handle, preread.info, None, exhausted(error)),
        }
    }

    pub fn preread(&mut self, handle: Handle, mut preread: Preread) {
        if preread.named_at.is_none() {
            let deadline = preread.info.accepted + self.proxy.limits.hello_timeout();
            let named = match preread.read_name(&mut self.buffers.scratch) {
                Ok(false) if self.now < deadline => return self.keep_pending(handle, preread, deadline),
                Ok(false) => preread.time_out(),
                other => other.map(drop),
            };
            if let Err(refusal) = named {
                return self.refuse(handle, preread.info, None, refusal);
            }
        }
        self.route(handle, preread);
    }

    fn route(&mut self, handle: Handle, mut preread: Preread) {
        let named_at = *preread.named_at.get_or_insert(self.now);
        let (routing, client) = (&self.proxy.routing, preread.info.address.ip());
        let table = routing.table.load();
        let Some(found) = table.lookup_on(&preread.listener, preread.info.name.as_ref()) else {
            let reason = if preread.info.name.is_some() { Reason::NoRoute } else { Reason::NoSni };
            return self.refuse(handle, preread.info, None, reason.into());
        };
        let policy = &found.route.policy;
        let mut resolved = routing.resolve(&found, pick_backend(found.route, client), self.now);
        let stats = routing.stats.of(&resolved.label(&found));
        if !policy.allows(client) {
            return self.refuse(handle, preread.info, Some(&stats), Reason::Denied.into());
        }

        let patience = if resolved.endpoints.is_empty() { policy.connect_timeout } else { PATIENCE_FOR_MORE_ENDPOINTS };
        if !resolved.dns_queries.is_empty() && self.now < named_at + patience {
            let asked = resolved.dns_queries.drain(..).filter(|query| self.await_dns(handle, query)).count();
            if asked > 0 {
                return self.keep_pending(handle, preread, named_at + patience);
            }
        }

        let admitted = self
            .proxy
            .routing
            .candidates(&resolved, policy, client, self.now)
            .and_then(|candidates| Ok((self.proxy.limits.admit(&stats, client, policy)?, candidates)));
        match admitted {
            Ok((slot, candidates)) => {
                let policy = policy.clone();
                self.reclaim_descriptors();
                self.dial(handle, Dial::new(preread, slot, policy, candidates));
            }
            Err(refusal) => self.refuse(handle, preread.info, Some(&stats), refusal),
        }
    }
}
