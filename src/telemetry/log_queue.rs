//! Carries log lines to standard error on a thread of its own, so that nothing ever waits for the log's reader.
//!
//! A line that does not fit in the queue is dropped. Losses are counted, and logged once the reader is back.

use std::{
    io::{self, Write},
    panic,
    sync::{
        OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::warn;

use super::metrics;

const MAX_QUEUED_BYTES: usize = 4 << 20;
const LOSS_REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// At exit, a reader that takes no byte for this long is given up on.
const STALLED_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const LONGEST_FLUSH: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Sender<Vec<u8>>> = OnceLock::new();
/// Includes the line that is being written.
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static UNREPORTED_LOSSES: AtomicU64 = AtomicU64::new(0);

/// Until this succeeds, lines are written directly.
pub fn start() -> io::Result<()> {
    let (queue, lines) = channel();
    let run = move || while panic::catch_unwind(|| write_lines(&lines)).is_err() {};
    thread::Builder::new().name("log".into()).spawn(run)?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

/// Takes one whole line in each write, and never blocks.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        let fits = QUEUED_BYTES.fetch_add(line.len(), Relaxed) + line.len() <= MAX_QUEUED_BYTES;
        if !fits || queue.send(line.into()).is_err() {
            QUEUED_BYTES.fetch_sub(line.len(), Relaxed);
            count_loss();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Lines that clients cause may fill only half of the queue, which leaves room for the gateway's own.
pub fn has_room_for_clients() -> bool {
    QUEUED_BYTES.load(Relaxed) < MAX_QUEUED_BYTES / 2
}

pub fn count_loss() {
    UNREPORTED_LOSSES.fetch_add(1, Relaxed);
    metrics::count_dropped_log_line();
}

/// Before an exit: lets the queued lines out, if somebody is reading them.
pub fn flush() {
    report_losses();
    let (began, stderr) = (Instant::now(), io::stderr());
    while QUEUED_BYTES.load(Relaxed) > 0 && began.elapsed() < LONGEST_FLUSH {
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&STALLED_AFTER)) == Ok(0) {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn write_lines(lines: &Receiver<Vec<u8>>) {
    let mut last_report = Instant::now();
    loop {
        match lines.recv_timeout(LOSS_REPORT_INTERVAL) {
            Ok(line) => {
                if write_line(&line).is_err() {
                    count_loss();
                }
                QUEUED_BYTES.fetch_sub(line.len(), Relaxed);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if last_report.elapsed() >= LOSS_REPORT_INTERVAL {
            last_report = Instant::now();
            report_losses();
        }
    }
}

fn write_line(mut line: &[u8]) -> io::Result<()> {
    let mut stderr = io::stderr();
    while !line.is_empty() {
        match stderr.write(line) {
            Ok(written) => line = &line[written..],
            // Whoever shares the pipe or terminal with us may have made it non-blocking.
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                _ = poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn report_losses() {
    if let lines @ 1.. = UNREPORTED_LOSSES.swap(0, Relaxed) {
        warn!(lines, "the log could not keep up; the metrics are still exact");
    }
}
