//! When an unanswered dial is worth repeating.

use std::time::Duration;

/// How long to wait for a SYN's answer before sending a new one; `None` leaves it to the kernel.
///
/// A full backlog drops SYNs, and the kernel repeats one only after a second, by which time a
/// broker has long emptied its 50 places. An endpoint that `is_busy` answering others is asked
/// again soon; a silent one, less and less often.
pub fn redial_delay(last_handshake: Option<Duration>, redials: u32, is_busy: bool) -> Option<Duration> {
    const KERNEL_RETRY: Duration = Duration::from_secs(1);
    let first = last_handshake.map_or(Duration::from_millis(250), |took| (took * 4).max(Duration::from_millis(20)));
    Some(first * (1 << redials.min(if is_busy { 2 } else { 6 }))).filter(|delay| *delay < KERNEL_RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redials_follow_the_round_trip_and_back_off_from_a_silent_endpoint() {
        let delays = |handshake: Option<u64>, is_busy| -> Vec<u128> {
            let delay = |redials| redial_delay(handshake.map(Duration::from_millis), redials, is_busy);
            (0..8).map_while(delay).map(|delay| delay.as_millis()).collect()
        };
        assert_eq!(delays(Some(1), true), [20, 40, 80, 80, 80, 80, 80, 80]);
        assert_eq!(delays(Some(1), false), [20, 40, 80, 160, 320, 640]);
        assert_eq!(delays(None, false), [250, 500]);
        assert_eq!(delays(Some(300), true), [0; 0]);
    }
}
