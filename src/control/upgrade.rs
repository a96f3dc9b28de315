//! `snigate upgrade`: the gateway starts its own successor, as a service manager needs it to.

use std::{
    env,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::report::Upgraded;

const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the program that is now at our own path, with our arguments and `--take-over`.
pub async fn start_successor(handed_over: &CancellationToken) -> Result<Upgraded, String> {
    if std::process::id() == 1 {
        return Err("the gateway is its container's first process, whose exit would end its successor; start a new pod with --take-over".into());
    }
    let mut arguments = Vec::from_iter(env::args_os()).into_iter();
    let program = arguments.next().unwrap_or_default();
    let mut command = Command::new(&program);
    command.args(arguments.filter(|argument| argument != "--take-over")).arg("--take-over").stdin(Stdio::null());
    let mut child = command.spawn().map_err(|error| format!("cannot start {}: {error}", program.display()))?;

    let deadline = Instant::now() + PATIENCE;
    while timeout(Duration::from_millis(20), handed_over.cancelled()).await.is_err() {
        if let Ok(Some(status)) = child.try_wait() {
            return Err(format!("the new process ended ({status}), and this one keeps serving; the log says why"));
        }
        if Instant::now() > deadline {
            _ = kill_process(Pid::from_child(&child), Signal::TERM);
            std::thread::spawn(move || child.wait());
            return Err(format!(
                "the new process was not ready within {PATIENCE:?}, and this one keeps serving; the log says what it waited for"
            ));
        }
    }
    Ok(Upgraded { pid: child.id() })
}
