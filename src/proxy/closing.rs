//! Closes connections evenly across a time, each at a quiet moment where it has one, so that
//! brokers see a trickle of reconnects and no storm.

use std::{sync::Arc, time::Duration};

use super::{Filter, Proxy, slab::Handle, worker::Worker};
use crate::{model::outcome::Outcome, sys::clock::Tick};

/// A connection is quiet once no byte has moved for this long.
const QUIET: Duration = Duration::from_millis(100);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(1);
const PLANS_PER_JOB: usize = 512;

/// The time in which one connection is to close.
#[derive(Clone, Copy, Debug)]
pub struct Closing {
    from: Tick,
    until: Tick,
    outcome: Outcome,
}

impl Closing {
    pub fn by(until: Tick, outcome: Outcome) -> Self {
        Self { from: until, until, outcome }
    }

    /// The `nth` of `count`, counted from 1. The last one ends as `over` does.
    fn nth_of(nth: usize, count: usize, start: Tick, over: Duration, outcome: Outcome) -> Self {
        let wait_for_quiet = LONGEST_WAIT_FOR_QUIET.min(over / 8);
        let from = start + (over - wait_for_quiet).mul_f64(nth as f64 / count as f64);
        Self { from, until: from + wait_for_quiet, outcome }
    }

    pub fn due(self, last_progress: Tick, holds_bytes: bool) -> (Tick, Outcome) {
        (if holds_bytes { self.until } else { (last_progress + QUIET).clamp(self.from, self.until) }, self.outcome)
    }
}

impl Proxy {
    /// Plans the close of each connection that matches, and returns how many there are.
    pub async fn close(&self, filter: Arc<Filter>, over: Duration, outcome: Outcome) -> usize {
        let start = Tick::now();
        let mut chosen = self
            .collect(move |worker, handle, session| filter.matches(session).then_some((worker.context.worker, handle)))
            .await;
        // Clients come in bunches for one broker, and should not leave that way.
        fastrand::shuffle(&mut chosen);
        let mut plans: Vec<Vec<(Handle, Closing)>> = vec![Vec::new(); self.mailboxes.len()];
        for (nth, (worker, handle)) in (1..).zip(&chosen) {
            plans[*worker].push((*handle, Closing::nth_of(nth, chosen.len(), start, over, outcome)));
        }
        for (mailbox, plans) in self.mailboxes.iter().zip(plans) {
            for some in plans.chunks(PLANS_PER_JOB).map(<[_]>::to_vec) {
                mailbox
                    .ask(|worker| some.into_iter().for_each(|(handle, plan)| plan_close(worker, handle, plan)))
                    .await;
            }
        }
        chosen.len()
    }

    /// Closes every connection across `over`, those that are still being set up included.
    pub async fn drain(&self, over: Duration) {
        let end = Tick::now() + over;
        self.ask_all(move |worker| worker.drain_ends = Some(end)).await;
        self.close(Arc::default(), over, Outcome::Drained).await;
    }
}

fn plan_close(worker: &mut Worker, handle: Handle, plan: Closing) {
    worker.update_session(handle, |session, _| {
        if session.closing.is_none_or(|earlier| plan.until < earlier.until) {
            session.closing = Some(plan);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_closes_in_its_time_when_quiet_and_a_second_later_at_most() {
        let at = |millis| Tick::default() + Duration::from_millis(millis);
        let second_of_four = Closing::nth_of(2, 4, at(0), Duration::from_secs(21), Outcome::Drained);
        assert_eq!(second_of_four.due(at(0), false).0, at(10_000));
        assert_eq!(second_of_four.due(at(10_400), false).0, at(10_500));
        assert_eq!(second_of_four.due(at(10_990), false).0, at(11_000));
        assert_eq!(second_of_four.due(at(0), true).0, at(11_000));
    }
}
