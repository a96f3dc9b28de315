//! The library exists for snigate's own tests, benchmarks and fuzz targets. No Rust API is offered.

#![doc(hidden)]

mod admin;
mod catalog;
mod claim;
pub mod cli;
mod clock;
pub mod config;
mod connections;
mod control;
mod drain;
mod handover;
pub mod host;
mod journal;
mod lifecycle;
mod limits;
mod metrics;
mod outcome;
mod policy;
mod proxy;
mod relay;
mod route;
mod source;
mod status;
mod sys;
pub mod target;
#[cfg(test)]
mod testing;
mod text;
mod tls;
mod upstream;
mod values;
pub mod wire;
