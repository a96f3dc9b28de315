//! Load through a gateway to an echoing backend, of which every byte is checked.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use super::{Connection, client::dial, eventually, hello};

/// A prime, so that no buffer size hides a repeated or a missing stretch.
const PERIOD: usize = 1_048_573;

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[derive(Default)]
pub struct Traffic {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    progress: Vec<Arc<AtomicU64>>,
}

impl Traffic {
    /// Writes of up to `largest_write`, as fast as they are taken.
    pub fn stream(&mut self, Connection { stream, .. }: Connection, largest_write: usize) {
        let seed = self.threads.len() as u64;
        let (pattern, stop) = (random_bytes(seed, PERIOD).repeat(2), self.stop.clone());
        self.spawn(move |progress| {
            let write = || {
                let (mut sizes, mut sent) = (fastrand::Rng::with_seed(seed), 0);
                while !stop.load(Relaxed) {
                    sent += (&stream).write(&pattern[sent % PERIOD..][..sizes.usize(1..=largest_write)]).unwrap();
                    thread::yield_now();
                }
                stream.shutdown(Shutdown::Write).unwrap();
                sent
            };
            thread::scope(|scope| {
                let (writer, mut buffer, mut received) = (scope.spawn(write), vec![0; 256 << 10], 0);
                while let count @ 1.. = (&stream).read(&mut buffer).unwrap() {
                    assert!(buffer[..count] == pattern[received % PERIOD..][..count], "wrong bytes after {received}");
                    received += count;
                    progress.fetch_add(1, Relaxed);
                }
                assert_eq!(received, writer.join().unwrap());
            });
        });
    }

    /// One short connection after another. None may be refused.
    pub fn churn(&mut self, gateway: SocketAddr, name: &'static str) {
        let stop = self.stop.clone();
        self.spawn(move |progress| {
            while !stop.load(Relaxed) {
                assert!(Connection::open(dial(gateway), &hello(name)).expect("a new client was refused").is_alive());
                progress.fetch_add(1, Relaxed);
            }
        });
    }

    fn spawn(&mut self, work: impl FnOnce(&AtomicU64) + Send + 'static) {
        let progress = Arc::<AtomicU64>::default();
        self.progress.push(progress.clone());
        self.threads.push(thread::spawn(move || work(&progress)));
    }

    #[track_caller]
    pub fn wait_for_progress(&self) {
        for (progress, thread) in self.progress.iter().zip(&self.threads) {
            let before = progress.load(Relaxed);
            eventually("traffic moves", || progress.load(Relaxed) > before + 1 || thread.is_finished());
            assert!(!thread.is_finished(), "traffic broke off");
        }
    }

    #[track_caller]
    pub fn finish(mut self) {
        self.wait_for_progress();
        self.stop.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}
