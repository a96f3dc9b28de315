//! A worker's pipes, lent to connections only while bytes are in them.

use std::{rc::Rc, time::Duration};

use crate::{
    sys::{clock::Tick, pipe::Pipe},
    telemetry::logging::warn_once,
};

const CLOSE_UNUSED_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct PipePool {
    idle: Vec<PooledPipe>,
    /// Each open pipe holds a clone, so one that is dropped makes room by itself.
    tickets: Rc<()>,
    limit: usize,
    last_used: Tick,
    refused_until: Tick,
}

#[derive(Debug)]
pub struct PooledPipe {
    pub pipe: Pipe,
    _ticket: Rc<()>,
}

impl PipePool {
    pub fn new(limit: usize) -> Self {
        Self {
            idle: Vec::new(),
            tickets: Rc::new(()),
            limit,
            last_used: Tick::default(),
            refused_until: Tick::default(),
        }
    }

    /// `None` when there is no pipe to be had: the caller then copies.
    pub fn take(&mut self, now: Tick) -> Option<PooledPipe> {
        self.last_used = now;
        if self.is_exhausted(now) {
            return None;
        }
        self.idle.pop().or_else(|| {
            match Pipe::new() {
                Ok(pipe) => Some(PooledPipe { pipe, _ticket: self.tickets.clone() }),
                Err(error) => {
                    warn_once!(%error, "cannot get a pipe, so bulk bytes are copied at more CPU; see fs.pipe-user-pages-soft");
                    self.refused_until = now + RETRY_AFTER;
                    None
                }
            }
        })
    }

    /// Whether every pipe that there can be is lent out.
    pub fn is_exhausted(&self, now: Tick) -> bool {
        self.idle.is_empty() && (Rc::strong_count(&self.tickets) > self.limit || now < self.refused_until)
    }

    pub fn give_back(&mut self, pooled: PooledPipe) {
        // Leftover bytes belong to the last connection; the next one would send them to someone else.
        if pooled.pipe.is_empty() {
            self.idle.push(pooled);
        }
    }

    /// Closes the idle pipes once none has been needed for a while, or says when to ask again.
    pub fn close_unused(&mut self, now: Tick) -> Option<Tick> {
        let due = self.last_used + CLOSE_UNUSED_AFTER;
        if due <= now {
            self.idle.clear();
        }
        (!self.idle.is_empty()).then_some(due)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::unix::net::UnixStream};

    use super::*;

    #[test]
    fn a_pipe_with_leftover_bytes_is_never_reused_and_frees_its_place() {
        let (mut sender, receiver) = UnixStream::pair().unwrap();
        sender.write_all(b"secret").unwrap();
        let mut pool = PipePool::new(1);
        let mut first = pool.take(Tick::default()).unwrap();
        assert_eq!(first.pipe.fill_from(&receiver, 99), Ok(6));
        assert!(pool.take(Tick::default()).is_none());
        pool.give_back(first);
        assert!(pool.take(Tick::default()).unwrap().pipe.is_empty());
    }
}
