//! The two calls that no safe wrapper offers.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// Bytes written to a TCP socket that its peer has not yet acknowledged.
pub fn unsent_bytes(socket: impl AsFd) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is borrowed for the call, and TIOCOUTQ writes one int, into `count`.
    let result = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    if result == 0 { count.try_into().unwrap_or(0) } else { 0 }
}

/// Gives freed memory back to the kernel. glibc would keep what a relist or a flood once needed.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
