//! Connects an admitted client to the first of its route's endpoints that answers.

use std::{borrow::Cow, net::SocketAddr, sync::Arc, time::Duration};

use rustix::io::Errno;
use smallvec::SmallVec;

use super::{
    accept::exhausted,
    preread::Preread,
    redial,
    session::Session,
    slab::Handle,
    worker::{Stage, Worker},
};
use crate::{
    api::take_over::HeaderState,
    model::{
        outcome::{Reason, Refusal, Side},
        policy::Policy,
    },
    relay::{Relay, Stream},
    route::{Candidate, EndpointUse, dial_error::DialError, limits::Slot},
    sys::{clock::Tick, poll::EventFlags, socket},
    wire::proxy_header::{self, canonical},
};

/// Kafka's Java client gives up after this long, so nobody is held longer for a busy endpoint.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub struct Dial {
    /// Kept whole, so that another process can start over from it.
    pub preread: Preread,
    slot: Slot,
    policy: Arc<Policy>,
    candidates: smallvec::IntoIter<[Candidate; 2]>,
    attempt: Option<Attempt>,
    last_failure: Option<(SocketAddr, DialError)>,
}

struct Attempt {
    endpoint: EndpointUse,
    cross_zone: bool,
    began: Tick,
    has_turn: bool,
    /// The socket, and when its SYN went out.
    handshake: Option<(Stream, Tick)>,
    redials: u32,
}

enum Step {
    /// With the backend's socket, and how many of the first bytes it took.
    Connected(Stream, usize),
    WaitUntil(Tick),
}

impl Dial {
    pub fn new(preread: Preread, slot: Slot, policy: Arc<Policy>, candidates: SmallVec<[Candidate; 2]>) -> Box<Self> {
        Box::new(Self { preread, slot, policy, candidates: candidates.into_iter(), attempt: None, last_failure: None })
    }

    pub fn note(&mut self, side: Side, flags: EventFlags) {
        match (side, self.attempt.as_mut().and_then(|attempt| attempt.handshake.as_mut())) {
            (Side::Client, _) => self.preread.client.note(flags),
            (Side::Backend, Some((backend, _))) => backend.note(flags),
            (Side::Backend, None) => {}
        }
    }

    /// What the backend gets first. It goes in one write: a second segment could fail the
    /// SYN cookie of a broker whose backlog is full.
    fn first_bytes(&self) -> Cow<'_, [u8]> {
        let Preread { client, info, listener, header, received, .. } = &self.preread;
        let Some(version) = self.policy.send_proxy_protocol else {
            return received.into();
        };
        let destination = match header {
            HeaderState::Read { destination } => *destination,
            _ => socket::local_address(client).map_or(listener.address, canonical),
        };
        [proxy_header::encode(version, info.address, destination).as_slice(), received].concat().into()
    }

    fn named_at(&self) -> Tick {
        self.preread.named_at.unwrap_or(self.preread.info.accepted)
    }

    fn refusal(&self) -> Refusal {
        match self.last_failure {
            Some((_, DialError::Exhausted(error))) => exhausted(error),
            Some((address, error)) => Reason::ConnectFailed.because(format!("{address}: {error}")),
            None => Reason::ConnectFailed.into(),
        }
    }
}

impl Attempt {
    /// An endpoint that answers others is busy, not gone, so the timeout runs from its last answer.
    fn deadline(&self, timeout: Duration) -> Tick {
        (self.began.max(self.endpoint.health.last_answer()) + timeout).min(self.began + timeout.max(LONGEST_WAIT))
    }
}

impl Worker {
    pub fn dial(&mut self, handle: Handle, mut dial: Box<Dial>) {
        if dial.preread.client.take_error().is_err() {
            self.give_up_attempt(&mut dial);
            let refusal = Reason::ConnectFailed.because("the client gave up before an endpoint answered");
            return self.refuse(handle, dial.preread.info, Some(&dial.slot.route), refusal);
        }
        while let Some(mut attempt) = dial.attempt.take().or_else(|| self.next_attempt(handle, &mut dial)) {
            match self.step(handle, &dial, &mut attempt) {
                Ok(Step::WaitUntil(deadline)) => {
                    dial.attempt = Some(attempt);
                    self.connections.put(handle, Stage::Dialing(dial));
                    return self.connections.set_deadline(handle, Some(deadline));
                }
                Ok(Step::Connected(backend, sent)) => {
                    self.pass_on_turn(&attempt);
                    return self.connected(handle, *dial, attempt, backend, sent);
                }
                Err(error) => {
                    self.pass_on_turn(&attempt);
                    if error.is_the_endpoints_fault() {
                        attempt.endpoint.health.note_failure(self.now);
                    }
                    dial.last_failure = Some((attempt.endpoint.address, error));
                }
            }
        }
        let refusal = dial.refusal();
        self.refuse(handle, dial.preread.info, Some(&dial.slot.route), refusal);
    }

    pub fn give_up_attempt(&mut self, dial: &mut Dial) {
        if let Some(attempt) = dial.attempt.take() {
            self.pass_on_turn(&attempt);
        }
    }

    fn next_attempt(&mut self, handle: Handle, dial: &mut Dial) -> Option<Attempt> {
        let timeout = dial.policy.connect_timeout;
        let has_time = self.now.since(dial.named_at()) < LONGEST_WAIT.max(2 * timeout);
        let Candidate { address, health, cross_zone } = dial.candidates.next().filter(|_| has_time)?;
        health.note_attempt(self.now, timeout);
        let has_turn = self.dial_limiter.enter(address, handle);
        Some(Attempt {
            endpoint: EndpointUse::new(address, health),
            cross_zone,
            began: self.now,
            has_turn,
            handshake: None,
            redials: 0,
        })
    }

    fn step(&mut self, handle: Handle, dial: &Dial, attempt: &mut Attempt) -> Result<Step, DialError> {
        let deadline = attempt.deadline(dial.policy.connect_timeout);
        if !attempt.has_turn {
            return if self.now < deadline { Ok(Step::WaitUntil(deadline)) } else { Err(DialError::TimedOut) };
        }
        let first_bytes = dial.first_bytes();
        loop {
            let (backend, syn_sent) = match attempt.handshake.take() {
                Some(handshake) => handshake,
                None => {
                    let syn_sent = Tick::now();
                    let backend = socket::dial(attempt.endpoint.address, !first_bytes.is_empty())?;
                    self.poller.watch_stream(&backend, handle.token(Side::Backend)).map_err(DialError::Exhausted)?;
                    (Stream::new(backend), syn_sent)
                }
            };
            // The write itself tells how the handshake stands, even a write of no bytes.
            match socket::send(&backend, &first_bytes) {
                Ok(sent) => {
                    self.now = Tick::now();
                    attempt.endpoint.health.note_answer(self.now, self.now.since(syn_sent));
                    return Ok(Step::Connected(backend, sent));
                }
                Err(Errno::AGAIN) if self.now < deadline => {}
                Err(Errno::AGAIN) => return Err(DialError::TimedOut),
                Err(error) => return Err(error.into()),
            }
            let health = &attempt.endpoint.health;
            let is_busy = health.last_answer() >= attempt.began;
            let redial_at =
                redial::redial_delay(health.handshake_time(), attempt.redials, is_busy).map(|delay| syn_sent + delay);
            if redial_at.is_none_or(|redial_at| self.now < redial_at) {
                attempt.handshake = Some((backend, syn_sent));
                return Ok(Step::WaitUntil(redial_at.map_or(deadline, |redial_at| redial_at.min(deadline))));
            }
            attempt.redials += 1;
        }
    }

    fn pass_on_turn(&mut self, attempt: &Attempt) {
        if !attempt.has_turn {
            return;
        }
        let address = attempt.endpoint.address;
        self.dial_limiter.leave(address, |next| {
            let Some(Stage::Dialing(dial)) = self.connections.get(next) else {
                return false;
            };
            let Some(waiting) =
                dial.attempt.as_mut().filter(|attempt| attempt.endpoint.address == address && !attempt.has_turn)
            else {
                return false;
            };
            waiting.has_turn = true;
            self.runnable.push_back(next);
            true
        });
    }

    fn connected(&mut self, handle: Handle, dial: Dial, attempt: Attempt, backend: Stream, sent: usize) {
        self.buffers.metrics.record_connect(self.now.since(dial.named_at()));
        let unsent = bytes::Bytes::copy_from_slice(&dial.first_bytes()[sent..]);
        let Dial { preread, slot, policy, .. } = dial;
        let relay = Relay::new(preread.client, backend, sent as u64, unsent);
        let session =
            Session::begin(relay, preread.info, slot, attempt.endpoint, attempt.cross_zone, &policy, self.now);
        self.keep_session(handle, session);
    }
}
