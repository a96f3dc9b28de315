//! `snigate run`: puts the parts together, and sees the process from its start to its exit.

mod life;
mod options;
mod parts;

use std::{panic, process, thread};

pub use life::Gateway;
pub use options::Options;

use super::{Failure, block_on, logging};
use crate::{clock::Tick, metrics, proxy::WORKER_THREAD_PREFIX};

pub fn run(options: Options) -> Result<(), Failure> {
    prepare_process(&options);
    block_on(async {
        match Gateway::start(options).await? {
            Some(gateway) => gateway.serve().await,
            None => Ok(()),
        }
    })
}

pub fn prepare_process(options: &Options) {
    // Time is counted from the first look at the clock.
    Tick::now();
    logging::install(options.log_format, options.log_level);
    metrics::install();
    // A bug on the control side must not cost a connection, so only its task ends. A dead worker
    // would leave its connections hanging, so the process ends with it.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        if thread::current().name().is_some_and(|name| name.starts_with(WORKER_THREAD_PREFIX)) {
            process::abort();
        }
    }));
}
