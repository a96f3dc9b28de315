//! `recorded/` has what a release really sent in each version of the exchange. A sample never
//! changes: if one fails here, the change needs a new version.

use std::{fs::File, os::fd::OwnedFd};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{take::unpack, *};
use crate::control::Request;

const SAMPLES: [(u32, &str); 1] = [(1, include_str!("recorded/version-1.jsonl"))];

/// Checks that we read the line, and would write the same.
#[track_caller]
fn round_trip<T: Serialize + DeserializeOwned>(line: &str) -> T {
    let read: T = serde_json::from_str(line).unwrap();
    assert_eq!(serde_json::to_value(&read).unwrap(), line.parse::<Value>().unwrap());
    read
}

fn sockets(count: usize) -> Vec<OwnedFd> {
    (0..count).map(|_| File::open("/").unwrap().into()).collect()
}

#[test]
fn every_version_that_we_speak_is_read_and_written_as_it_was_recorded() {
    assert_eq!(SAMPLES.map(|(version, _)| version), VERSIONS);
    for (version, sample) in SAMPLES {
        let mut lines = sample.lines();
        assert!(
            matches!(round_trip(lines.next().unwrap()), Request::TakeOver(asked) if asked.versions.contains(&version))
        );
        assert_eq!(round_trip::<Result<Welcome, String>>(lines.next().unwrap()).unwrap().version, version);
        let messages: Vec<Message> = lines.map(round_trip).collect();
        assert!(messages.ends_with(&[Message::End, Message::Accept, Message::Commit]));
    }
}

#[test]
fn a_batch_is_taken_only_with_all_the_sockets_and_bytes_that_it_announces() {
    let batch = || {
        let connections = |line| match serde_json::from_str(line) {
            Ok(Message::Connections { connections }) => Some(connections),
            _ => None,
        };
        SAMPLES[0].1.lines().find_map(connections).unwrap()
    };
    let count: usize = batch().iter().map(|offered| offered.state.socket_count()).sum();
    let bytes = Bytes::from(vec![0; batch().iter().flat_map(|offered| offered.held).sum()]);
    assert!(unpack(batch(), bytes.clone(), sockets(count - 1)).is_err());
    assert!(unpack(batch(), bytes.slice(1..), sockets(count)).is_err());
    for (parked, offered) in unpack(batch(), bytes, sockets(count)).unwrap().iter().zip(batch()) {
        assert_eq!((&parked.state, parked.held.each_ref().map(Bytes::len)), (&offered.state, offered.held));
    }
}
