//! What systemd needs of this process, where it runs under a unit of `Type=notify`.

use std::{
    env,
    io::{self, Read},
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixStream},
    },
    process::Command,
};

use rustix::process::Pid;

use super::raw;

/// A process that we started, but whose parent is the service manager.
///
/// When systemd is told of a new main process that is not its own child, it takes it that it will never hear of that
/// process's exit. At a stop it then sends SIGKILL straight after SIGTERM, and there is no drain.
pub struct Orphan {
    pub pid: Pid,
    /// The other end is the process's standard input, so this one reaches its end when the process exits.
    pub lifeline: UnixStream,
}

impl Orphan {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (mut lifeline, input) = UnixStream::pair()?;
        raw::fork_again_before_exec(&mut command);
        command.stdin(OwnedFd::from(input)).spawn()?.wait()?;
        // The command holds a copy of the other end.
        drop(command);
        let mut pid = [0; 4];
        lifeline.read_exact(&mut pid)?;
        let pid = Pid::from_raw(i32::from_ne_bytes(pid)).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { pid, lifeline })
    }
}

pub fn notify(state: &str) {
    let Ok(socket) = env::var("NOTIFY_SOCKET") else {
        return;
    };
    let send = || -> io::Result<usize> {
        let address = match socket.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&socket)?,
        };
        UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!(%error, state, "cannot notify systemd");
    }
}
