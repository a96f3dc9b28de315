use std::{fs::File, os::fd::OwnedFd};

use bytes::Bytes;

use super::take::unpack;
use crate::api::take_over::Message;

fn sockets(count: usize) -> Vec<OwnedFd> {
    (0..count).map(|_| File::open("/").unwrap().into()).collect()
}

#[test]
fn a_batch_is_taken_only_with_all_the_sockets_and_bytes_that_it_announces() {
    let batch = || {
        let connections = |line| match serde_json::from_str(line) {
            Ok(Message::Connections { connections }) => Some(connections),
            _ => None,
        };
        include_str!("../api/recorded/version-1.jsonl").lines().find_map(connections).unwrap()
    };
    let count: usize = batch().iter().map(|offered| offered.state.socket_count()).sum();
    let bytes = Bytes::from(vec![0; batch().iter().flat_map(|offered| offered.held).sum()]);
    assert!(unpack(batch(), bytes.clone(), sockets(count - 1)).is_err());
    assert!(unpack(batch(), bytes.slice(1..), sockets(count)).is_err());
    for (parked, offered) in unpack(batch(), bytes, sockets(count)).unwrap().iter().zip(batch()) {
        assert_eq!((&parked.state, parked.held.each_ref().map(Bytes::len)), (&offered.state, offered.held));
    }
}
