//! A worker's epoll instance, and the eventfd by which other threads wake it.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use rustix::{
    buffer::spare_capacity,
    event::{
        EventfdFlags, PollFd, PollFlags, Timespec,
        epoll::{self, CreateFlags, EventData},
        eventfd,
    },
    io::Errno,
};

pub use rustix::event::epoll::{Event, EventFlags};

const STREAM_EVENTS: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::PRI).union(EventFlags::ET);

#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Reports every change on a connection, once each, so it is never registered again.
    pub fn watch_stream(&self, socket: impl AsFd, token: u64) -> Result<(), Errno> {
        self.add(socket, token, STREAM_EVENTS)
    }

    /// Has the present state of a watched connection reported afresh.
    pub fn report_again(&self, socket: impl AsFd, token: u64) -> Result<(), Errno> {
        epoll::modify(&self.0, socket, EventData::new_u64(token), STREAM_EVENTS)
    }

    /// Reports a listener for as long as clients wait on it, waking only one of the workers.
    pub fn watch_listener(&self, socket: impl AsFd, token: u64) -> Result<(), Errno> {
        self.add(socket, token, EventFlags::IN | EventFlags::EXCLUSIVE)
    }

    /// Each wake-up is an edge, so the waker never has to be read.
    pub fn watch_waker(&self, waker: &Waker, token: u64) -> Result<(), Errno> {
        self.add(&waker.0, token, EventFlags::IN | EventFlags::ET)
    }

    /// Needed only for a socket that lives on elsewhere: the last close removes it anyway.
    pub fn forget(&self, socket: impl AsFd) {
        _ = epoll::delete(&self.0, socket);
    }

    /// Replaces `events` with up to its capacity of new ones. A signal leaves it empty.
    pub fn wait(&self, events: &mut Vec<Event>, timeout: Option<Duration>) -> Result<(), Errno> {
        // Whole milliseconds keep to epoll_wait, which older kernels and seccomp profiles know.
        let millis = timeout.map(|timeout| timeout.as_micros().div_ceil(1000).min(3_600_000) as i64);
        let timeout = millis.map(|millis| Timespec { tv_sec: millis / 1000, tv_nsec: millis % 1000 * 1_000_000 });
        events.clear();
        match epoll::wait(&self.0, spare_capacity(events), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn add(&self, source: impl AsFd, token: u64, flags: EventFlags) -> Result<(), Errno> {
        epoll::add(&self.0, source, EventData::new_u64(token), flags)
    }
}

#[derive(Debug)]
pub struct Waker(OwnedFd);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub fn wake(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Whether a read or an accept would find something, waiting at most `timeout` for it.
pub fn is_readable(source: impl AsFd, timeout: Duration) -> bool {
    let mut sources = [PollFd::new(&source, PollFlags::IN)];
    rustix::event::poll(&mut sources, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}
