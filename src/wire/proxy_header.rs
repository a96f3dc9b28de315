//! The PROXY protocol header, versions 1 and 2.

use std::net::{IpAddr, SocketAddr};

use crate::model::policy::ProxyVersion;

use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};

const SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];

#[derive(Debug, PartialEq, Eq)]
pub enum Header {
    /// `addresses` are source and destination; a health check (LOCAL, UNKNOWN) has none.
    Complete {
        length: usize,
        addresses: Option<(SocketAddr, SocketAddr)>,
    },
    NeedMore,
    /// The bytes are something else.
    Absent,
    Malformed,
}

pub fn parse(received: &[u8]) -> Header {
    let may_begin = |signature: &&[u8]| signature.iter().zip(received).all(|(expected, got)| expected == got);
    if !SIGNATURES.iter().any(may_begin) {
        return Header::Absent;
    }
    match ProxyHeader::parse(received, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
        Ok((header, length)) => {
            let addresses =
                header.proxied_address().map(|found| (canonical(found.source), canonical(found.destination)));
            // The parser limits a version 1 line only while it is incomplete.
            if received[0] == b'P' && length > 107 { Header::Malformed } else { Header::Complete { length, addresses } }
        }
        // The parser waits for missing fields even after the end of a version 1 line.
        Err(Error::BufferTooShort)
            if !(received.starts_with(b"P") && received.windows(2).any(|pair| pair == b"\r\n")) =>
        {
            Header::NeedMore
        }
        Err(_) => Header::Malformed,
    }
}

pub fn encode(version: ProxyVersion, source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    let as_v6 = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    let header = ProxyHeader::with_address(if source.is_ipv4() == destination.is_ipv4() {
        ProxiedAddress::stream(source, destination)
    } else {
        ProxiedAddress::stream(as_v6(source), as_v6(destination))
    });
    let mut bytes = Vec::new();
    match version {
        ProxyVersion::V1 => header.encode_v1(&mut bytes),
        ProxyVersion::V2 => header.encode_v2(&mut bytes),
    }
    .expect("two stream addresses of one family always encode");
    bytes
}

/// An IPv4 address as IPv4, even where a dual-stack socket reported it as IPv6.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_a_header_needs_more_and_the_whole_round_trips() {
        for version in [ProxyVersion::V1, ProxyVersion::V2] {
            for pair in
                [["10.0.0.1:5", "10.0.0.2:443"], ["[fd00::1]:5", "[fd00::2]:443"], ["10.0.0.1:5", "[fd00::2]:443"]]
            {
                let [source, destination] = pair.map(|address| address.parse().unwrap());
                let header = encode(version, source, destination);
                assert!((0..header.len()).all(|end| parse(&header[..end]) == Header::NeedMore));
                let complete = Header::Complete { length: header.len(), addresses: Some((source, destination)) };
                assert_eq!(parse(&[&header[..], b"\x16\x03"].concat()), complete);
            }
        }
    }

    #[test]
    fn other_protocols_are_told_from_broken_headers() {
        assert_eq!(parse(b"PI"), Header::Absent);
        assert_eq!(parse(b"\x16"), Header::Absent);
        assert_eq!(parse(b"PROXY TCP4 nonsense\r\n"), Header::Malformed);
        assert_eq!(parse(b"PROXY TCP4 nonsense here\r\n"), Header::Malformed);
        assert_eq!(parse(format!("PROXY UNKNOWN {}\r\n", "x".repeat(100)).as_bytes()), Header::Malformed);
        assert_eq!(parse(b"PROXY UNKNOWN \n"), Header::NeedMore);
        assert_eq!(parse(b"PROXY UNKNOWN\r\n"), Header::Complete { length: 15, addresses: None });
    }
}
