//! A header that parses does so in any cutting, and says the same when it is written again.
#![no_main]

use snigate::{
    model::policy::ProxyVersion,
    wire::proxy_header::{Header, encode, parse},
};

libfuzzer_sys::fuzz_target!(|wire: &[u8]| {
    let Header::Complete { length, addresses } = parse(wire) else { return };
    assert_eq!(parse(&wire[..length]), Header::Complete { length, addresses });
    for end in 0..length {
        assert_eq!(parse(&wire[..end]), Header::NeedMore, "after {end} bytes");
    }

    let Some((source, destination)) = addresses else { return };
    for version in [ProxyVersion::V1, ProxyVersion::V2] {
        let written = encode(version, source, destination);
        assert_eq!(parse(&written), Header::Complete { length: written.len(), addresses });
    }
});
