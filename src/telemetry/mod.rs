//! What the process says about itself: metrics, readiness and logs.

pub mod connection_log;
pub mod logging;
pub mod metrics;
pub mod readiness;
