//! How the process's descriptors and memory are shared out. These are numbers only: nothing is
//! allocated by them in advance.

use crate::sys;

/// Two sockets with a little queued in each, as the kernel charges them to the cgroup.
const MEMORY_PER_CONNECTION: u64 = 32 << 10;
const MEMORY_KEPT_BACK: u64 = 64 << 20;
/// A full pipe pins 1 MiB; all of them together may pin an eighth of the limit.
const MEMORY_PER_PIPE: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub descriptors: u64,
    pub memory: Option<u64>,
    pub workers: usize,
    /// For watches, DNS, the admin port and the control socket.
    pub control_descriptors: usize,
    pub pipes_per_worker: usize,
    /// Room for unfinished hellos even when every connection is taken.
    pub spare_hellos: usize,
    /// The most connections that the descriptors allow.
    pub connections: u32,
}

impl Budget {
    pub fn new(descriptors: u64, memory: Option<u64>, workers: usize, listeners: usize) -> Self {
        let control_descriptors = (descriptors / 8).clamp(48, 320);
        let pipes = (descriptors / 64).min(128).min(memory.map_or(u64::MAX, |memory| memory / MEMORY_PER_PIPE));
        let pipes_per_worker = (pipes / workers as u64).clamp(1, 64);
        let spare_hellos = (descriptors / 32).clamp(8, 1024);
        // Each worker also holds a poller, a waker and a spare descriptor.
        let of_workers = workers as u64 * (3 + 2 * pipes_per_worker);
        let left = descriptors.saturating_sub(control_descriptors + of_workers + spare_hellos + listeners as u64);
        Self {
            descriptors,
            memory,
            workers,
            control_descriptors: control_descriptors as usize,
            pipes_per_worker: pipes_per_worker as usize,
            spare_hellos: spare_hellos as usize,
            connections: saturate(left / 2),
        }
    }

    /// What `limits.socketMemory: auto` comes to. The rest of a memory limit is for the process and for the sockets
    /// themselves. Without one, this stays below where the kernel starts to squeeze all of TCP on the host.
    pub fn socket_memory(&self) -> u64 {
        let of_host = sys::process::physical_memory() / 16;
        self.memory.map_or(of_host, |memory| memory / 8 * 5)
    }

    /// The limit for a setting, where `None` is `auto`, and what it comes from.
    pub fn limit_for(&self, setting: Option<u32>) -> (u32, &'static str) {
        let by_memory = |memory: u64| saturate((memory - MEMORY_KEPT_BACK.min(memory / 2)) / MEMORY_PER_CONNECTION);
        let wanted = match setting {
            Some(setting) => Some((setting, "limits.maxConnections")),
            None => self.memory.map(|memory| (by_memory(memory), "the memory limit")),
        };
        wanted.filter(|(limit, _)| *limit <= self.connections).unwrap_or((self.connections, "the descriptor limit"))
    }
}

fn saturate(count: u64) -> u32 {
    count.clamp(1, u32::MAX.into()) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lower_of_descriptors_and_memory_decides() {
        let limit = |descriptors, memory, setting| Budget::new(descriptors, memory, 2, 1).limit_for(setting);
        assert_eq!(limit(256, None, None), (92, "the descriptor limit"));
        assert_eq!(limit(256, None, Some(5000)), (92, "the descriptor limit"));
        assert_eq!(limit(1 << 30, Some(512 << 20), None), (14336, "the memory limit"));
        assert_eq!(limit(1 << 30, Some(512 << 20), Some(50_000)), (50_000, "limits.maxConnections"));
        assert_eq!(limit(u64::MAX, None, None).0, u32::MAX);
        assert_eq!(limit(10, Some(0), None).0, 1);
    }
}
