//! Clients that never become connections: they send junk, half a hello, or nothing.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{RUNTIME, Target};

const JUNK_CLIENTS: usize = 32;
const JUNK_REST: Duration = Duration::from_millis(50);
const SILENT_REST: Duration = Duration::from_secs(2);

type Opening = fn(&Target) -> Vec<u8>;

pub struct Flood {
    clients: JoinSet<()>,
    visits: Arc<AtomicU64>,
}

impl Flood {
    /// Each client waits to be turned away, rests, and comes again.
    pub fn start(target: &Target, silent_clients: usize) -> Self {
        let mut flood = Self { clients: JoinSet::new(), visits: Arc::default() };
        flood.add(target, JUNK_CLIENTS, junk, JUNK_REST);
        flood.add(target, silent_clients, unfinished_hello, SILENT_REST);
        flood
    }

    /// Closes every socket of the flood, and returns how many it opened in all.
    pub fn stop(mut self) -> u64 {
        super::run(async move { self.clients.shutdown().await });
        self.visits.load(Relaxed)
    }

    fn add(&mut self, target: &Target, count: usize, opening: Opening, longest_rest: Duration) {
        for _ in 0..count {
            let (target, visits) = (target.clone(), self.visits.clone());
            let client = async move {
                loop {
                    sleep(longest_rest.mul_f64(fastrand::f64())).await;
                    // Being reset is what such a client should expect.
                    let _ = visit(&target, opening, &visits).await;
                }
            };
            self.clients.spawn_on(client, &RUNTIME);
        }
    }
}

async fn visit(target: &Target, opening: Opening, visits: &AtomicU64) -> io::Result<()> {
    let mut stream = target.connect().await?;
    visits.fetch_add(1, Relaxed);
    stream.write_all(&opening(target)).await?;
    stream.read_u8().await.map(drop)
}

fn junk(_: &Target) -> Vec<u8> {
    const HANDSHAKE_RECORD_OF_512: &[u8] = &[22, 3, 1, 2, 0];
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(512).collect();
    match fastrand::u8(..3) {
        0 => b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n".to_vec(),
        1 => [HANDSHAKE_RECORD_OF_512, &noise].concat(),
        _ => noise,
    }
}

fn unfinished_hello(target: &Target) -> Vec<u8> {
    let hello = target.hello();
    let length = if fastrand::bool() { 0 } else { fastrand::usize(..hello.len() / 4) };
    hello[..length].to_vec()
}
