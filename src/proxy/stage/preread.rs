//! From an accepted socket to a route: the PROXY header, the ClientHello, and the routing decision.

use std::{net::SocketAddr, sync::Arc};

use rustix::io::Errno;

use super::{ClientInfo, Context, Dial, Next, Stage};
use crate::{
    api::take_over::HeaderState,
    model::{
        listener::Listener,
        outcome::{Reason, Refusal},
        problem::Problem,
    },
    proxy::slab::Handle,
    relay::Stream,
    route::{Decision, NewConnection, pick_backend},
    sys::clock::Tick,
    wire::{
        hello::{Hello, HelloScanner},
        proxy_header::{self, Header},
    },
};

pub struct Preread {
    pub client: Stream,
    pub info: ClientInfo,
    pub listener: Arc<Listener>,
    pub header: HeaderState,
    /// All that the client has sent, less its PROXY header.
    pub received: Vec<u8>,
    scanner: HelloScanner,
    /// When the name became known. From then on, nothing more is read.
    pub named_at: Option<Tick>,
}

impl Preread {
    pub fn new(mut client: Stream, peer: SocketAddr, listener: Arc<Listener>, now: Tick) -> Self {
        let header = match listener.proxy_protocol.as_ref().filter(|setting| setting.trusts(peer.ip())) {
            Some(setting) if setting.optional => HeaderState::Optional,
            Some(_) => HeaderState::Required,
            None => HeaderState::None,
        };
        // The ClientHello often comes with the handshake's last packet.
        client.readable = true;
        let info = ClientInfo { address: peer, accepted: now, name: None };
        Self { client, info, listener, header, received: Vec::new(), scanner: HelloScanner::default(), named_at: None }
    }

    pub fn wants_to_read(&self) -> bool {
        self.client.readable && self.named_at.is_none()
    }

    /// Whether the client has to speak before the server does.
    pub(super) fn is_tls(&self) -> bool {
        self.listener.host.is_none()
    }

    /// Whether a second endpoint may get what the client has sent, without anything being done twice.
    pub(super) fn is_repeatable(&self) -> bool {
        if self.is_tls() { self.scanner.details().is_repeatable } else { self.received.is_empty() }
    }

    pub fn advance(mut self, handle: Handle, context: &mut Context) -> Next {
        if self.named_at.is_none() {
            let deadline = self.info.accepted + context.proxy.limits.hello_timeout();
            // If the process was paused, bytes that came in time may not have had their event yet.
            self.client.readable |= context.now >= deadline;
            let named = match self.read_name(&mut context.buffers.scratch) {
                Ok(true) => Ok(()),
                Ok(false) if context.now < deadline => return Next::Wait(Stage::Preread(self), deadline),
                Ok(false) => self.time_out(),
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = named {
                return Next::Refuse(self, None, refusal);
            }
        }
        self.route(handle, context)
    }

    fn route(mut self, handle: Handle, context: &mut Context) -> Next {
        let named_at = *self.named_at.get_or_insert(context.now);
        let table = context.proxy.routing.table.load();
        let Some(found) = table.lookup_on(&self.listener, self.info.name.as_ref()) else {
            let reason = if self.info.name.is_some() { Reason::NoRoute } else { Reason::NoSni };
            return Next::Refuse(self, None, reason.into());
        };
        let mut new = NewConnection {
            found,
            backend: pick_backend(found.route, self.info.address.ip()),
            client: Some(self.info.address),
            nonce: self.scanner.details().nonce,
            waits_since: Some(named_at),
            is_dry_run: false,
        };
        let verdicts = loop {
            match context.proxy.routing.decide(&context.proxy.limits, new, context.now) {
                Decision::Made(verdicts) => break verdicts,
                Decision::Wait { until, dns_queries } => {
                    let asked = dns_queries.iter().filter(|query| context.await_dns(handle, query)).count();
                    if asked > 0 || dns_queries.is_empty() {
                        return Next::Wait(Stage::Preread(self), until);
                    }
                    // Clients have caused too many lookups, so no answer is coming.
                    new.waits_since = None;
                }
            }
        };
        let policy = found.route.policy.clone();
        match verdicts.admitted() {
            Ok(admitted) => Next::Dial(Dial::new(self, admitted, policy)),
            Err((route, refusal)) => Next::Refuse(self, Some(route), refusal),
        }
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
            (_, HeaderState::Required) => Err(Reason::HelloTimeout.with(Problem::new(
                "no whole PROXY header came within limits.helloTimeout",
                Reason::BadProxyHeader.problem().fix,
            ))),
            _ => Err(Reason::HelloTimeout.into()),
        }
    }
}
