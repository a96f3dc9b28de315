//! Judges an endpoint by what it does with a new session. This only counts; it never ends a connection.

use crate::{
    model::outcome::Side,
    relay::Relay,
    route::{EndpointUse, dial_error::DialError, limits::Slot},
    sys::clock::Tick,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FirstAnswer {
    /// A TLS server owes an answer by then. A plain one may have nothing to say, and only must not close before.
    Due {
        at: Tick,
        is_owed: bool,
    },
    /// The endpoint has been judged without one, or cannot be.
    Overdue,
    Settled,
}

impl FirstAnswer {
    pub fn due(at: Tick, is_owed: bool) -> Self {
        Self::Due { at, is_owed }
    }

    pub fn deadline(self) -> Option<Tick> {
        match self {
            Self::Due { at, .. } => Some(at),
            Self::Overdue | Self::Settled => None,
        }
    }

    pub fn update(&mut self, relay: &Relay, endpoint: &EndpointUse, slot: &mut Slot, now: Tick) {
        if *self == Self::Settled {
            return;
        }
        if relay.delivered()[Side::Backend as usize] > 0 || relay.held_from(Side::Backend) > 0 {
            endpoint.note_served(&slot.route);
            slot.note_answered();
            *self = Self::Settled;
            return;
        }
        if relay.stream(Side::Client).hung_up {
            if !relay.stream(Side::Backend).hung_up {
                slot.mark_abandoned();
            }
            // Whatever the backend does from here on may be its answer to that.
            *self = Self::Overdue;
        }
        let Self::Due { at, is_owed } = *self else { return };
        if relay.stream(Side::Backend).hung_up {
            endpoint.note_failure(&slot.route, DialError::ClosedEarly, now);
        } else if now < at {
            return;
        } else if is_owed {
            endpoint.note_failure(&slot.route, DialError::Silent, now);
        } else {
            endpoint.note_served(&slot.route);
        }
        *self = Self::Overdue;
    }
}
