//! An address that clients reach this installation at.

use std::{fmt, net::IpAddr};

use super::{host::HostName, parse::Parsed, text::quoted};

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Ip(IpAddr),
    Name(HostName),
}

impl Address {
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let name = |_| {
            HostName::parse(text)
                .map(Self::Name)
                .map_err(|error| format!("{} is neither an IP address nor a name: {error}", quoted(text)))
        };
        text.parse().map(Self::Ip).or_else(name)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
