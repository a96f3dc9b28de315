//! The two things that the gateway reads from a client. No socket and no clock in here.

pub mod hello;
pub mod proxy_header;
pub mod tls;
