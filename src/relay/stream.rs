//! A socket, and what epoll has said about it.
//!
//! Events come once for each change, so each is remembered until a system call proves it used up.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

use crate::sys::{poll::EventFlags, socket};

#[derive(Debug)]
pub struct Stream {
    socket: OwnedFd,
    pub readable: bool,
    pub writable: bool,
    /// The peer has finished or failed, though its bytes may not all be read yet.
    pub hung_up: bool,
    /// The peer has sent TCP urgent data, at which a read stops short and a splice stalls.
    pub urgent: bool,
    error_reported: bool,
}

impl Stream {
    /// Not readable until epoll or the caller says so.
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, readable: false, writable: true, hung_up: false, urgent: false, error_reported: false }
    }

    pub fn note(&mut self, flags: EventFlags) {
        let over = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        self.readable |= over || flags.contains(EventFlags::IN);
        self.writable |= flags.contains(EventFlags::OUT);
        self.hung_up |= over;
        self.urgent |= flags.contains(EventFlags::PRI);
        self.error_reported |= flags.contains(EventFlags::ERR);
    }

    /// The error that epoll reported. No read or write might be due that would find it.
    pub fn take_error(&mut self) -> Result<(), Errno> {
        if std::mem::take(&mut self.error_reported) { socket::take_error(&self.socket) } else { Ok(()) }
    }

    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let result = socket::receive(&self.socket, buffer);
        self.readable = match result {
            // A short read has emptied the socket, and new bytes bring a new event. That saves
            // the read which would only find EAGAIN, unless an end or an urgent byte is queued.
            Ok(count) => count == buffer.len() || self.hung_up || self.urgent,
            Err(error) => error != Errno::AGAIN,
        };
        result
    }

    pub fn into_socket(self) -> OwnedFd {
        self.socket
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
