//! `snigate await-start`, the preStop hook of a take-over pod.
//!
//! The kernel drops a signal that a container's first process has no handler for yet. A pod that is deleted as it
//! starts would miss its SIGTERM, take over, and be killed with every connection at the end of its grace period.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;

use crate::{api::client, app::Failure};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "PATH", env = "SNIGATE_CONTROL")]
    control: PathBuf,
    #[arg(long, value_name = "NAME", env = "SNIGATE_INSTANCE")]
    instance: String,
}

/// A process opens its instance's socket only after it has begun to listen for signals.
pub fn await_start(Args { control, instance }: &Args) -> Result<(), Failure> {
    let (socket, began) = (client::instance_socket(control, instance), Instant::now());
    while !client::answers(&socket)? {
        if began.elapsed() > TIMEOUT {
            return Err(anyhow!("the gateway has not started within {TIMEOUT:?}; its log says why").into());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
