//! The daemon: puts the parts together, and sees the process from its start to its exit.

mod drain;
mod failure;
mod options;
mod process;
mod reload;
mod wiring;

use std::{panic, thread};

pub use failure::Failure;
pub use options::Options;
pub use process::App;

use crate::{
    proxy::WORKER_THREAD_PREFIX,
    sys::clock::Tick,
    telemetry::{logging, metrics},
};

pub fn run(options: Options) -> Result<(), Failure> {
    prepare_process(&options);
    block_on(async {
        match App::start(options).await? {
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
            std::process::abort();
        }
    }));
}

/// The control side: one thread, so a relist competes with no worker for a lock.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
