//! The kinds of work, and what snigate aims for on each.

use crate::load::Stream;
use crate::round::{CPU, P99};

pub const MEMORY: &str = "KiB/connection";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Work {
    Fetch,
    Produce,
    Small,
    Churn,
    Idle,
    Mixed,
}

impl Work {
    pub fn title(self) -> &'static str {
        match self {
            Self::Fetch => "fetch: 8 connections, 128 B request, 1 MiB reply",
            Self::Produce => "produce: 32 connections, 16 KiB request, 96 B reply",
            Self::Small => "small: 64 connections, 256 B each way",
            Self::Churn => "churn: connect, hello, one exchange, close",
            Self::Idle => "idle: connections that moved 64 KiB each way",
            Self::Mixed => "mixed: one small ping-pong beside the fetch load",
        }
    }

    /// `None` for the work that has no traffic.
    pub fn streams(self) -> Option<&'static [Stream]> {
        match self {
            Self::Fetch => Some(&[Stream::FETCH]),
            Self::Produce => Some(&[Stream::PRODUCE]),
            Self::Small => Some(&[Stream::SMALL]),
            Self::Churn => Some(&[Stream::CHURN]),
            Self::Idle => None,
            Self::Mixed => Some(&[Stream::PING, Stream::FETCH]),
        }
    }

    /// One client among bulk transfers needs longer to gather enough samples for a p99.
    pub fn round_stretch(self) -> u32 {
        if matches!(self, Self::Mixed) { 4 } else { 1 }
    }

    pub fn headline(self) -> &'static str {
        match self {
            Self::Fetch | Self::Produce | Self::Small | Self::Churn => CPU,
            Self::Idle => MEMORY,
            Self::Mixed => P99,
        }
    }

    /// The largest acceptable ratio of snigate's headline stat to the best peer's.
    pub fn goal(self) -> f64 {
        match self {
            Self::Fetch | Self::Produce => 0.85,
            Self::Small => 0.9,
            Self::Churn => 0.8,
            Self::Idle => 0.5,
            Self::Mixed => 1.0,
        }
    }
}
