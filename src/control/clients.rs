//! Bounds the clients of the control socket or of the admin port, so that stalled ones keep nobody out.
//!
//! When every place is taken, the client that has kept us waiting longest is closed. One that we are working for never is.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use parking_lot::Mutex;
use slab::Slab;
use tokio::{
    task::yield_now,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

/// How long a client may take to send its request before it counts as stalled.
pub const GRACE: Duration = Duration::from_millis(250);
/// For this long after a client was closed there is no grace, or a flood would hold up the backlog behind it.
const FLOOD_LASTS: Duration = Duration::from_secs(1);
const LARGE_ANSWER_BYTES: usize = 64 << 10;
/// An answer stays in memory until its client has read it, so only so many may wait for longer than a read takes.
const MAX_LARGE_ANSWERS: usize = 16;
const TIME_TO_READ: Duration = Duration::from_secs(1);

pub struct Clients {
    places: Arc<Mutex<Slab<Place>>>,
    capacity: usize,
    last_eviction: Option<Instant>,
}

struct Place {
    /// `None` while we work on its request.
    waiting_since: Option<Instant>,
    has_large_answer: bool,
    evicted: CancellationToken,
}

/// Gives its place back when it is dropped.
pub struct Client {
    places: Arc<Mutex<Slab<Place>>>,
    key: usize,
}

impl Clients {
    pub fn new(capacity: usize) -> Self {
        Self { places: Arc::default(), capacity, last_eviction: None }
    }

    /// Finds a place for a connection that has just been accepted.
    pub async fn admit(&mut self) -> Client {
        // In a flood, the clients from before still get to read their requests.
        yield_now().await;
        while self.places.lock().len() >= self.capacity {
            let is_flood = self.last_eviction.is_some_and(|at| at.elapsed() < FLOOD_LASTS);
            if self.evict_one(if is_flood { Duration::ZERO } else { GRACE }) {
                yield_now().await;
            } else {
                sleep(Duration::from_millis(2)).await;
            }
        }
        let place =
            Place { waiting_since: Some(Instant::now()), has_large_answer: false, evicted: CancellationToken::new() };
        Client { key: self.places.lock().insert(place), places: self.places.clone() }
    }

    /// Closes the client that has kept us waiting longest, if that is for `at_least`. Returns whether there was one.
    pub fn evict_one(&mut self, at_least: Duration) -> bool {
        let places = self.places.lock();
        let waiting = places.iter().filter_map(|(_, place)| Some((place.waiting_since?, place)));
        match waiting.min_by_key(|(since, _)| *since) {
            Some((since, place)) if since.elapsed() >= at_least => {
                place.evicted.cancel();
                self.last_eviction = Some(Instant::now());
                true
            }
            _ => false,
        }
    }
}

impl Client {
    /// Runs the whole conversation with this client, unless its place is needed first.
    pub async fn serve<T>(&self, conversation: impl Future<Output = T>) {
        let evicted = self.places.lock()[self.key].evicted.clone();
        evicted.run_until_cancelled(conversation).await;
    }

    pub fn note_request(&self) {
        let place = &mut self.places.lock()[self.key];
        (place.waiting_since, place.has_large_answer) = (None, false);
    }

    /// From here on we wait for the client again: to read these bytes, and then to ask for more.
    pub fn note_answer(&self, bytes: usize) {
        let mut places = self.places.lock();
        places[self.key].waiting_since = Some(Instant::now());
        places[self.key].has_large_answer = bytes >= LARGE_ANSWER_BYTES;
        let open = places.iter().map(|(_, place)| place).filter(|place| !place.evicted.is_cancelled());
        let mut readers: Vec<&Place> = open.filter(|place| place.has_large_answer).collect();
        readers.sort_by_key(|place| Reverse(place.waiting_since));
        for place in readers.into_iter().skip(MAX_LARGE_ANSWERS) {
            if place.waiting_since.is_some_and(|since| since.elapsed() >= TIME_TO_READ) {
                place.evicted.cancel();
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.places.lock().remove(self.key);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::task::JoinHandle;

    use super::*;

    async fn stall(clients: &mut Clients, after: impl FnOnce(&Client)) -> JoinHandle<()> {
        let client = clients.admit().await;
        after(&client);
        tokio::spawn(async move { client.serve(pending::<()>()).await })
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_stalled_clients_costs_one_grace_and_never_the_client_that_we_work_for() {
        let (mut clients, began) = (Clients::new(4), Instant::now());
        let busy = stall(&mut clients, Client::note_request).await;
        let mut stalled = Vec::new();
        for _ in 0..100 {
            stalled.push(stall(&mut clients, |_| {}).await);
        }
        assert!((GRACE..GRACE * 2).contains(&began.elapsed()));
        assert_eq!(stalled.iter().filter(|task| !task.is_finished()).count(), 3);
        assert!(!busy.is_finished());
    }

    #[tokio::test(start_paused = true)]
    async fn only_so_many_large_answers_wait_for_their_readers() {
        let (mut clients, mut readers) = (Clients::new(100), Vec::new());
        for _ in 0..MAX_LARGE_ANSWERS + 2 {
            readers.push(stall(&mut clients, |client| client.note_answer(LARGE_ANSWER_BYTES)).await);
            sleep(Duration::from_millis(1)).await;
        }
        assert!(readers.iter().all(|task| !task.is_finished()));
        sleep(TIME_TO_READ).await;
        stall(&mut clients, |client| client.note_answer(1)).await;
        sleep(Duration::from_millis(1)).await;
        assert_eq!(readers.iter().position(|task| !task.is_finished()), Some(2));
    }
}
