//! What the process says about itself: metrics, readiness and logs, and what it does about a panic.

pub mod connection_log;
mod log_queue;
pub mod logging;
pub mod metrics;
pub mod readiness;
pub mod supervisor;
