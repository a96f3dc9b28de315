//! The calls that no safe wrapper offers.

#![allow(unsafe_code)]

use std::{
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

/// Bytes written to a TCP socket that its peer has not yet acknowledged.
pub fn unsent_bytes(socket: impl AsFd) -> usize {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is borrowed for the call, and TIOCOUTQ writes one int, into `count`.
    let result = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
    if result == 0 { count.try_into().unwrap_or(0) } else { 0 }
}

/// Asks the scheduler for turns of this length. Since Linux 6.12, a thread with short ones gets its
/// core as soon as it wakes, though no greater share of it. Older kernels ignore it.
pub fn request_time_slice(slice: Duration) {
    // SAFETY: the struct is plain integers, for which zero is valid.
    let mut settings: libc::sched_attr = unsafe { std::mem::zeroed() };
    let size = size_of_val(&settings);
    // SAFETY: for thread 0, which is the caller, the kernel writes at most `size` bytes into `settings`.
    let is_read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) } == 0;
    if is_read && settings.sched_policy == libc::SCHED_OTHER as u32 {
        settings.sched_runtime = slice.as_nanos() as u64;
        // SAFETY: the kernel only reads `settings`, whose size it has filled in itself.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0) };
    }
}

/// Gives freed memory back to the kernel. glibc would keep what a relist or a flood once needed.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
