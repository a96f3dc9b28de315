//! An established connection: its relay, its stats and its timeouts.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{
    closing::Closing,
    slab::Handle,
    worker::{ClientInfo, Stage, Worker},
};
use crate::{
    model::{outcome::Outcome, policy::Policy},
    relay::{Progress, Relay},
    route::{EndpointUse, limits::Slot},
    sys::clock::Tick,
    telemetry::connection_log::Ended,
};

/// After one side fails, how long the other may stall before it is reset without the last bytes.
const TAIL_PATIENCE: Duration = Duration::from_secs(3);
const TAIL_POLL: Duration = Duration::from_millis(5);

pub struct Session {
    pub relay: Relay,
    pub info: ClientInfo,
    pub slot: Slot,
    pub endpoint: EndpointUse,
    pub cross_zone: bool,
    /// As they were when it connected, so that no reload closes it.
    pub idle_timeout: Option<Duration>,
    pub half_close_timeout: Duration,
    pub last_progress: Tick,
    pub closing: Option<Closing>,
    pub is_runnable: bool,
    /// The relay's state when progress was last looked for.
    pub mark: ProgressMark,
    /// What the kernel held for the peers when a timeout was last due.
    pub queued_at_timeout: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct ProgressMark {
    pub delivered: [u64; 2],
    pub half_closed: bool,
    pub unacknowledged_tail: Option<u32>,
}

impl Session {
    pub fn begin(
        relay: Relay,
        info: ClientInfo,
        slot: Slot,
        endpoint: EndpointUse,
        cross_zone: bool,
        policy: &Policy,
        now: Tick,
    ) -> Self {
        slot.route.total.fetch_add(1, Relaxed);
        Self {
            relay,
            info,
            slot,
            endpoint,
            cross_zone,
            idle_timeout: policy.idle_timeout,
            half_close_timeout: policy.half_close_timeout,
            last_progress: now,
            closing: None,
            is_runnable: false,
            mark: ProgressMark::default(),
            queued_at_timeout: 0,
        }
    }

    fn note_progress(&mut self, now: Tick) {
        let mark = ProgressMark {
            delivered: self.relay.delivered(),
            half_closed: self.relay.is_half_closed(),
            unacknowledged_tail: self.relay.unacknowledged_tail().map(|bytes| bytes as u32),
        };
        if mark == self.mark {
            return;
        }
        let stats = &self.slot.route;
        for ((total, now), before) in stats.bytes.iter().zip(mark.delivered).zip(self.mark.delivered) {
            if now > before {
                total.fetch_add(now - before, Relaxed);
                if self.cross_zone {
                    stats.cross_zone_bytes.fetch_add(now - before, Relaxed);
                }
            }
        }
        (self.mark, self.last_progress) = (mark, now);
    }

    /// The first timeout that will end it if nothing more happens.
    fn next_end(&self) -> Option<(Tick, Outcome)> {
        let after = |timeout, outcome| (self.last_progress + timeout, outcome);
        let ends = [
            self.idle_timeout.map(|timeout| after(timeout, Outcome::IdleTimeout)),
            self.mark.half_closed.then(|| after(self.half_close_timeout, Outcome::HalfCloseTimeout)),
            // The relay puts the failure in place of this outcome.
            self.relay.has_failed().then(|| after(TAIL_PATIENCE, Outcome::Closed)),
            self.closing.map(|closing| closing.due(self.last_progress, self.relay.holds_bytes())),
        ];
        ends.into_iter().flatten().min_by_key(|(due, _)| *due)
    }

    /// A slow reader can take long to make room for another write, and is not idle meanwhile.
    fn is_still_being_read(&mut self) -> bool {
        let queued = self.relay.queued_bytes() as u32;
        std::mem::replace(&mut self.queued_at_timeout, queued) != queued
    }

    fn next_wake(&self, now: Tick) -> Option<Tick> {
        if self.relay.has_failed() { Some(now + TAIL_POLL) } else { self.next_end().map(|(due, _)| due) }
    }
}

impl Worker {
    pub fn keep_session(&mut self, handle: Handle, mut session: Session) {
        session.closing = self.drain_ends.map(|end| Closing::by(end, Outcome::Drained));
        self.connections.put(handle, Stage::Relaying(session));
        self.connections.set_deadline(handle, None);
        self.relay(handle);
    }

    pub fn relay(&mut self, handle: Handle) {
        let Some(Stage::Relaying(session)) = self.connections.get(handle) else {
            return;
        };
        let progress = session.relay.advance(&mut self.buffers, self.now);
        session.note_progress(self.now);
        match progress {
            Progress::Finished(outcome) => return self.end(handle, outcome),
            Progress::TurnOver if !session.is_runnable => {
                session.is_runnable = true;
                self.runnable.push_back(handle);
            }
            Progress::TurnOver | Progress::Blocked => {}
        }
        if let Some(wake) = session.next_wake(self.now) {
            self.connections.wake_by(handle, wake);
        }
    }

    /// Ends the session if a timeout is due; otherwise its next wake-up is set.
    pub fn check_session(&mut self, handle: Handle) {
        self.relay(handle);
        if let Some(Stage::Relaying(session)) = self.connections.get(handle)
            && let Some((_, outcome)) = session.next_end().filter(|(due, _)| *due <= self.now)
        {
            if matches!(outcome, Outcome::IdleTimeout | Outcome::HalfCloseTimeout) && session.is_still_being_read() {
                session.last_progress = self.now;
                return self.connections.wake_by(handle, self.now);
            }
            let outcome = session.relay.prepare_to_close(outcome);
            self.end(handle, outcome);
        }
    }

    pub fn end(&mut self, handle: Handle, outcome: Outcome) {
        let Some(Stage::Relaying(Session { relay, info, slot, endpoint, .. })) = self.connections.take(handle) else {
            return;
        };
        slot.route.count_end(outcome);
        if self.proxy.log.logs_connections {
            self.proxy.log.ended(Ended {
                client: info.address,
                name: info.name,
                route: slot.route.label.clone(),
                endpoint: endpoint.address,
                outcome,
                age: self.now.since(info.accepted),
                bytes: relay.delivered(),
            });
        }
        // The slot is free before the client sees the close, so it can come straight back.
        drop((slot, endpoint));
        drop(relay);
        self.release(handle);
    }
}
