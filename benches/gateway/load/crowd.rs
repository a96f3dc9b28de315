//! Long-lived clients that check every byte. The backend echoes, so one comparison covers both
//! directions, the hello included.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::client::open_many;
use super::wire::Header;
use super::{PATIENCE, RUNTIME, Target};
use crate::report::Stats;

const SMALL_MESSAGE: usize = 512;
/// Enough to take the relay from copying to splicing.
const LARGE_MESSAGE: usize = 512 << 10;

/// Messages are cut from this at random, so bytes that reach the wrong connection do not match.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 8 * LARGE_MESSAGE];
    fastrand::Rng::new().fill(&mut noise);
    noise
});

#[derive(Clone, Copy)]
pub struct Habits {
    /// The mean rest between a client's messages.
    pub rest: Duration,
    /// The share of messages that are large.
    pub large_share: f64,
    /// Whether a client comes back after losing its connection.
    pub reconnects: bool,
}

pub struct Account {
    /// Connections that closed, stalled or were corrupted.
    pub lost: u64,
    /// Messages that came back changed.
    pub corrupted: u64,
    pub checked_bytes: u64,
    /// Clients whose connection carried a last message after they were told to finish.
    pub survivors: usize,
}

impl Account {
    pub fn stats(&self) -> Stats {
        Stats::default()
            .with("lost", self.lost as f64)
            .with("corrupted", self.corrupted as f64)
            .with("alive at the end", self.survivors as f64)
            .with("MiB checked", self.checked_bytes as f64 / f64::from(1 << 20))
    }
}

#[derive(Default)]
struct Shared {
    finishing: AtomicBool,
    lost: AtomicU64,
    corrupted: AtomicU64,
    checked_bytes: AtomicU64,
    slowest_micros: AtomicU64,
}

pub struct Crowd {
    shared: Arc<Shared>,
    clients: JoinSet<bool>,
}

impl Crowd {
    /// Returns once all `count` clients are connected.
    pub fn gather(target: &Target, count: usize, habits: Habits) -> Result<Self> {
        LazyLock::force(&NOISE);
        let shared = Arc::new(Shared::default());
        let opener = shared.clone();
        let streams = super::run(open_many(target, count, move |target| {
            let shared = opener.clone();
            async move { Ok(shared.open(&target).await?) }
        }))?;
        let mut clients = JoinSet::new();
        for stream in streams {
            clients.spawn_on(shared.clone().live(stream, target.clone(), habits), &RUNTIME);
        }
        Ok(Self { shared, clients })
    }

    /// The slowest round trip that ended since the last call.
    pub fn take_slowest(&self) -> Duration {
        Duration::from_micros(self.shared.slowest_micros.swap(0, Relaxed))
    }

    /// Has each client prove its connection with one more message, and close it.
    pub fn finish(self) -> Account {
        self.shared.finishing.store(true, Relaxed);
        let survived = super::run(self.clients.join_all());
        Account {
            lost: self.shared.lost.load(Relaxed),
            corrupted: self.shared.corrupted.load(Relaxed),
            checked_bytes: self.shared.checked_bytes.load(Relaxed),
            survivors: survived.into_iter().filter(|&survived| survived).count(),
        }
    }
}

impl Shared {
    /// One client's life; true if it was connected at the end.
    async fn live(self: Arc<Self>, stream: TcpStream, target: Target, habits: Habits) -> bool {
        let mut connection = Some(stream);
        loop {
            sleep(habits.rest.mul_f64(2.0 * fastrand::f64())).await;
            let last = self.finishing.load(Relaxed);
            match &mut connection {
                Some(stream) => {
                    if self.check(stream, message(habits)).await.is_err() {
                        self.lost.fetch_add(1, Relaxed);
                        connection = None;
                    }
                }
                None if habits.reconnects => connection = self.open(&target).await.ok(),
                None => return false,
            }
            if last {
                return connection.is_some();
            }
        }
    }

    async fn open(&self, target: &Target) -> io::Result<TcpStream> {
        let mut stream = timeout(PATIENCE, target.connect()).await??;
        let opening = [target.hello(), &Header::Echo.request()].concat();
        self.check(&mut stream, &opening).await?;
        Ok(stream)
    }

    async fn check(&self, stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
        let mut echo = vec![0; message.len()];
        let (mut reader, mut writer) = stream.split();
        let start = Instant::now();
        // Both at once: a large message does not fit in the buffers along the way.
        let round_trip = async { tokio::try_join!(writer.write_all(message), reader.read_exact(&mut echo)) };
        timeout(PATIENCE, round_trip).await??;
        self.slowest_micros.fetch_max(start.elapsed().as_micros() as u64, Relaxed);
        if echo != message {
            self.corrupted.fetch_add(1, Relaxed);
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.checked_bytes.fetch_add(message.len() as u64, Relaxed);
        Ok(())
    }
}

fn message(habits: Habits) -> &'static [u8] {
    let large = fastrand::f64() < habits.large_share;
    let longest = if large { LARGE_MESSAGE } else { SMALL_MESSAGE };
    let length = fastrand::usize(longest / 4..=longest);
    &NOISE[fastrand::usize(..NOISE.len() - length)..][..length]
}
