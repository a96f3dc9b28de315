//! A kernel pipe that carries bytes from one socket to another without copying them.

use std::os::fd::{AsFd, OwnedFd};

use rustix::{
    io::{Errno, Result},
    pipe::{PipeFlags, SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, pipe_with, splice},
};

/// The default of `fs.pipe-max-size`, and of Kafka's largest fetch from one partition.
const LARGEST: usize = 1 << 20;
/// Through anything smaller, splicing takes more system calls than copying does.
const SMALLEST: usize = 1 << 16;

#[derive(Debug)]
pub struct Pipe {
    outlet: OwnedFd,
    inlet: OwnedFd,
    held: usize,
}

impl Pipe {
    /// Without privilege, the kernel refuses large pipes past `fs.pipe-user-pages-soft`.
    pub fn new() -> Result<Self> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let grown = [LARGEST, LARGEST / 4].into_iter().any(|size| fcntl_setpipe_size(&inlet, size).is_ok());
        if !grown && fcntl_getpipe_size(&inlet)? < SMALLEST {
            return Err(Errno::NOBUFS);
        }
        Ok(Self { outlet, inlet, held: 0 })
    }

    pub fn len(&self) -> usize {
        self.held
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Only for an empty pipe: otherwise `EAGAIN` could mean that the pipe is full.
    pub fn fill_from(&mut self, socket: impl AsFd, at_most: usize) -> Result<usize> {
        debug_assert!(self.is_empty());
        self.held = splice(socket, None, &self.inlet, None, at_most.min(LARGEST), SpliceFlags::NONBLOCK)?;
        Ok(self.held)
    }

    pub fn drain_to(&mut self, socket: impl AsFd) -> Result<usize> {
        let moved = splice(&self.outlet, None, socket, None, self.held, SpliceFlags::NONBLOCK)?;
        self.held -= moved;
        Ok(moved)
    }

    /// Empties the pipe into memory.
    pub fn read_out(&mut self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.held];
        while self.held > 0 {
            let start = bytes.len() - self.held;
            self.held -= rustix::io::read(&self.outlet, &mut bytes[start..])?;
        }
        Ok(bytes)
    }
}
