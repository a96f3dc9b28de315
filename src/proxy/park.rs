//! Takes connections out of the workers as plain values, and puts such values back to work, in
//! this process or in another. Neither peer can tell.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;

use super::{
    ListeningSocket, Proxy,
    preread::Preread,
    session::{ProgressMark, Session},
    slab::Handle,
    worker::{ClientInfo, Stage, Worker},
};
use crate::{
    api::take_over::{ParkedStage, ParkedState},
    model::{
        host::HostName,
        listener::Listener,
        outcome::{Outcome, Side},
    },
    relay::{Relay, Stream},
    route::EndpointUse,
};

/// Two descriptors each must fit in one message.
const BATCH_CONNECTIONS: usize = 120;
/// Keeps the pause short when many connections hold a full pipe.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct Parked {
    pub state: ParkedState,
    /// The client's, then the backend's if there is one.
    pub sockets: Vec<OwnedFd>,
    /// Read and not yet written, by the side that sent them.
    pub held: [Bytes; 2],
}

/// How far [`Proxy::park_some`] has come.
#[derive(Debug, Default)]
pub struct Cursor {
    worker: usize,
    place: usize,
}

impl Proxy {
    /// The next batch; `None` once every worker is empty. Accepting must have stopped.
    pub async fn park_some(&self, cursor: &mut Cursor) -> Option<Vec<Parked>> {
        loop {
            let from = cursor.place;
            let (batch, next) = self.mailboxes.get(cursor.worker)?.ask(move |worker| worker.park_from(from)).await;
            if !batch.is_empty() {
                cursor.place = next;
                return Some(batch);
            }
            *cursor = Cursor { worker: cursor.worker + 1, place: 0 };
        }
    }

    /// Spreads the connections over the workers, and returns once they are all running.
    pub async fn resume(&self, batch: Vec<Parked>) {
        let mut shares: Vec<Vec<Parked>> = self.mailboxes.iter().map(|_| Vec::new()).collect();
        for parked in batch {
            let least_loaded =
                self.mailboxes.iter().zip(&mut shares).min_by_key(|(mailbox, _)| mailbox.load.load(Relaxed));
            let (mailbox, share) = least_loaded.expect("there is a worker");
            mailbox.load.fetch_add(1, Relaxed);
            share.push(parked);
        }
        let jobs = self.mailboxes.iter().zip(shares);
        let resumed = jobs
            .map(|(mailbox, share)| mailbox.ask(|worker| share.into_iter().for_each(|parked| worker.resume(parked))));
        futures::future::join_all(resumed).await;
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

fn host_name(text: Option<String>) -> Option<HostName> {
    HostName::parse(&text?).ok()
}

impl Worker {
    /// Parks a batch from the place `from` on, and returns the place after it.
    fn park_from(&mut self, from: usize) -> (Vec<Parked>, usize) {
        let (mut batch, mut bytes, mut place) = (Vec::new(), 0, from);
        while place < self.connections.extent() && batch.len() < BATCH_CONNECTIONS && bytes < BATCH_BYTES {
            let handle = self.connections.within(place..place + 1).map(|(handle, _)| handle).next();
            if let Some(parked) = handle.and_then(|handle| self.park(handle)) {
                bytes += parked.held.iter().map(Bytes::len).sum::<usize>();
                batch.push(parked);
            }
            place += 1;
        }
        (batch, place)
    }

    fn park(&mut self, handle: Handle) -> Option<Parked> {
        let parked = match self.take(handle)? {
            Stage::Preread(preread) => self.park_preread(preread),
            Stage::Dialing(mut dial) => {
                self.give_up_attempt(&mut dial);
                self.park_preread(dial.preread)
            }
            Stage::Relaying(session) => self.park_session(session),
        };
        // Epoll follows the socket, not the descriptor, so it would go on reporting the other process's.
        parked.sockets.iter().for_each(|socket| self.poller.forget(socket));
        self.release(handle);
        Some(parked)
    }

    fn park_preread(&self, Preread { client, info, listener, header, received, .. }: Preread) -> Parked {
        let host = listener.host.as_ref().map(HostName::to_string);
        let stage =
            ParkedStage::Preread { listener: listener.address, public_port: listener.public_port, host, header };
        Parked {
            state: self.parked_state(&info, stage),
            sockets: vec![client.into_socket()],
            held: [received.into(), Bytes::new()],
        }
    }

    fn park_session(&self, session: Session) -> Parked {
        let (relay, sockets, held) = session.relay.park();
        let stage = ParkedStage::Relaying {
            name: session.info.name.as_ref().map(HostName::to_string),
            route: session.slot.route.label.clone(),
            endpoint: session.endpoint.address,
            cross_zone: session.cross_zone,
            idle_ms: millis(self.now.since(session.last_progress)),
            idle_timeout_ms: session.idle_timeout.map(millis),
            half_close_timeout_ms: millis(session.half_close_timeout),
            relay,
        };
        Parked { state: self.parked_state(&session.info, stage), sockets: sockets.into(), held }
    }

    fn parked_state(&self, info: &ClientInfo, stage: ParkedStage) -> ParkedState {
        ParkedState { client: info.address, age_ms: millis(self.now.since(info.accepted)), stage }
    }

    fn resume(&mut self, Parked { state, sockets, held }: Parked) {
        let (client, accepted) = (state.client, self.now - Duration::from_millis(state.age_ms));
        let mut sockets = sockets.into_iter();
        match (state.stage, sockets.next(), sockets.next()) {
            (ParkedStage::Preread { listener, public_port, host, header }, Some(socket), _) => {
                let listener = self.listener_at(listener).map_or_else(
                    || Arc::new(Listener { public_port, host: host_name(host), ..Listener::on(listener) }),
                    |own: &ListeningSocket| own.config.clone(),
                );
                let mut preread = Preread::new(Stream::shared(socket), client, listener, accepted);
                (preread.header, preread.received) = (header, held[0].to_vec());
                self.register(preread);
            }
            (
                ParkedStage::Relaying {
                    name,
                    route,
                    endpoint,
                    cross_zone,
                    idle_ms,
                    idle_timeout_ms,
                    half_close_timeout_ms,
                    relay,
                },
                Some(first),
                Some(second),
            ) => {
                let (routing, relay) = (&self.proxy.routing, Relay::resume(&relay, [first, second], held));
                self.resume_session(Session {
                    mark: ProgressMark {
                        delivered: relay.delivered(),
                        half_closed: relay.is_half_closed(),
                        unacknowledged_tail: None,
                    },
                    relay,
                    info: ClientInfo { address: client, accepted, name: host_name(name) },
                    slot: self.proxy.limits.adopt(routing.stats.of(&route), client.ip()),
                    endpoint: EndpointUse::new(endpoint, routing.health.of(endpoint)),
                    cross_zone,
                    idle_timeout: idle_timeout_ms.map(Duration::from_millis),
                    half_close_timeout: Duration::from_millis(half_close_timeout_ms),
                    last_progress: self.now - Duration::from_millis(idle_ms),
                    closing: None,
                    queued_at_timeout: 0,
                    is_runnable: false,
                });
            }
            _ => unreachable!("a parked connection has as many sockets as its stage needs"),
        }
    }

    fn resume_session(&mut self, mut session: Session) {
        let handle = self.connections.reserve();
        let watched = Side::BOTH
            .iter()
            .all(|&side| self.poller.watch_stream(&*session.relay.stream(side), handle.token(side)).is_ok());
        self.keep_session(handle, session);
        if !watched {
            self.end(handle, Outcome::BackendLost);
        }
    }
}
