//! One worker's loop: events, then deadlines, then the connections that had more to do.

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc::Receiver},
    thread,
    time::Duration,
};

use super::{
    Job, Mailbox, Proxy,
    accept::Acceptor,
    batching::Batching,
    dial::Dial,
    pacing::DialLimiter,
    pending::Pending,
    preread::Preread,
    session::Session,
    slab::{Connections, Handle},
};
use crate::{
    model::{
        host::HostName,
        outcome::{Reason, Refusal, Side},
    },
    relay::RelayBuffers,
    route::RouteStats,
    sys::{
        self,
        clock::Tick,
        poll::{Event, EventFlags, Poller},
    },
    telemetry::connection_log::Refused,
};

pub const WAKER_TOKEN: u64 = u64::MAX;
/// Plus the listener's index.
pub const LISTENER_TOKEN: u64 = 1 << 63;

const EVENTS_PER_TURN: usize = 256;
/// Deadlines that fall together must not hold up the traffic.
const DEADLINES_PER_TURN: usize = 256;
/// Shorter than the usual, so that traffic does not wait behind a scrape or a relist on the same core.
const TIME_SLICE: Duration = Duration::from_micros(300);

#[expect(clippy::large_enum_variant, reason = "nearly every connection is relaying, and a box would cost each one")]
pub enum Stage {
    Preread(Preread),
    Dialing(Box<Dial>),
    Relaying(Session),
}

/// Who connected, and when.
#[derive(Clone, Debug)]
pub struct ClientInfo {
    /// From the PROXY header, where there was one.
    pub address: SocketAddr,
    pub accepted: Tick,
    pub name: Option<HostName>,
}

pub struct Worker {
    pub index: usize,
    pub proxy: Arc<Proxy>,
    pub poller: Poller,
    /// Read once for each turn of the loop.
    pub now: Tick,
    pub connections: Connections<Stage>,
    /// Connections to advance without waiting for an event.
    pub runnable: VecDeque<Handle>,
    pub acceptor: Acceptor,
    pub pending: Pending,
    pub dial_limiter: DialLimiter,
    batching: Batching,
    pub buffers: RelayBuffers,
    /// While draining, when the last connection must be gone.
    pub drain_ends: Option<Tick>,
}

impl Worker {
    pub fn new(index: usize, proxy: Arc<Proxy>, poller: Poller, batch_window: Duration) -> Self {
        let budget = proxy.limits.budget;
        Self {
            index,
            proxy,
            poller,
            now: Tick::now(),
            connections: Connections::new(),
            runnable: VecDeque::new(),
            acceptor: Acceptor::new(),
            pending: Pending::default(),
            dial_limiter: DialLimiter::new(budget.workers),
            batching: Batching::new(batch_window),
            buffers: RelayBuffers::new(budget.pipes_per_worker),
            drain_ends: None,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Job>) {
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        sys::process::make_sleeps_exact();
        sys::request_time_slice(TIME_SLICE);
        loop {
            let timeout = self.time_to_sleep();
            self.poller.wait(&mut events, timeout);
            let began = Tick::now();
            self.now = began;
            let carried_over = self.runnable.len();
            for event in &events {
                match event.data.u64() {
                    WAKER_TOKEN => inbox.try_iter().for_each(|job| job(&mut self)),
                    token @ LISTENER_TOKEN.. => self.accept_some((token - LISTENER_TOKEN) as usize),
                    token => self.on_event(Handle::from_token(token), event.flags),
                }
            }
            for _ in 0..DEADLINES_PER_TURN {
                let Some(handle) = self.connections.pop_due(self.now) else { break };
                self.on_deadline(handle);
            }
            for _ in 0..carried_over {
                let Some(handle) = self.runnable.pop_front() else { break };
                self.on_turn(handle);
            }
            self.rest_after(began, &events);
        }
    }

    fn rest_after(&mut self, began: Tick, events: &[Event]) {
        let has_spliced = std::mem::take(&mut self.buffers.has_spliced);
        // A turn takes in only a few newcomers, so more may be waiting.
        let has_accepted = || events.iter().any(|event| event.data.u64() >= LISTENER_TOKEN);
        if let Some(rest) = self.batching.rest_after(began, has_spliced, Tick::now)
            && self.runnable.is_empty()
            && !has_accepted()
        {
            thread::sleep(rest);
        }
    }

    fn time_to_sleep(&mut self) -> Option<Duration> {
        let chores = [
            self.resume_accepting_when_due(),
            self.buffers.pipes.close_unused(self.now),
            self.connections.next_deadline(),
        ];
        if !self.runnable.is_empty() {
            return Some(Duration::ZERO);
        }
        chores.into_iter().flatten().min().map(|due| due.since(self.now))
    }

    fn on_event(&mut self, (handle, side): (Handle, Side), flags: EventFlags) {
        self.batching.note_event(handle);
        match self.connections.get(handle) {
            None => {}
            Some(Stage::Relaying(session)) => {
                session.relay.stream(side).note(flags);
                // A connection that is in line waits for its turn.
                if !session.is_runnable {
                    self.relay(handle);
                }
            }
            Some(Stage::Preread(preread)) => {
                preread.client.note(flags);
                if preread.wants_to_read() {
                    self.advance(handle);
                }
            }
            Some(Stage::Dialing(dial)) => {
                dial.note(side, flags);
                // Only its own event may replace the backend's socket. Otherwise an event of the old
                // socket, later in this batch, would be taken for one of the new.
                if side == Side::Backend || flags.contains(EventFlags::ERR) {
                    self.advance(handle);
                }
            }
        }
    }

    fn on_deadline(&mut self, handle: Handle) {
        match self.connections.get(handle) {
            Some(Stage::Relaying(_)) => self.check_session(handle),
            _ => self.advance(handle),
        }
    }

    fn on_turn(&mut self, handle: Handle) {
        match self.connections.get(handle) {
            Some(Stage::Relaying(session)) => {
                session.is_runnable = false;
                self.relay(handle);
            }
            _ => self.advance(handle),
        }
    }

    /// Moves a connection that is not yet relaying as far as it can go. Each stage looks at its
    /// sockets and the clock afresh, so a call too many does no harm.
    fn advance(&mut self, handle: Handle) {
        match self.take(handle) {
            Some(Stage::Preread(preread)) => self.preread(handle, preread),
            Some(Stage::Dialing(dial)) => self.dial(handle, dial),
            Some(relaying) => self.connections.put(handle, relaying),
            None => {}
        }
    }

    /// The caller must put the connection back, or release its handle.
    pub fn take(&mut self, handle: Handle) -> Option<Stage> {
        let stage = self.connections.take(handle)?;
        if let Stage::Preread(preread) = &stage {
            self.leave_pending(handle, preread);
        }
        Some(stage)
    }

    pub fn release(&mut self, handle: Handle) {
        self.connections.remove(handle);
        self.mailbox().load.fetch_sub(1, Relaxed);
    }

    /// Counts and logs a refusal. The socket closes as its owner drops it, with no bytes sent.
    pub fn record_refusal(&self, info: ClientInfo, route: Option<&RouteStats>, refusal: Refusal) {
        route.unwrap_or(&self.proxy.routing.stats.unrouted).count_refusal(refusal.reason);
        if refusal.reason != Reason::Empty {
            self.proxy.log.refused(Refused { at: self.now, client: info.address, name: info.name, refusal });
        }
    }

    pub fn refuse(&mut self, handle: Handle, info: ClientInfo, route: Option<&RouteStats>, refusal: Refusal) {
        self.record_refusal(info, route, refusal);
        self.release(handle);
    }

    pub(super) fn mailbox(&self) -> &Mailbox {
        &self.proxy.mailboxes[self.index]
    }
}
