use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream},
    time::Duration,
};

use socket2::SockRef;

use super::*;
use crate::sys::poll::is_readable;

/// A relay whose client has sent more than its backend has read, with the two peers.
fn backed_up(buffers: &mut RelayBuffers) -> (Relay, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let [(mut client, from_client), (backend, to_backend)] = [(); 2].map(|()| {
        let (peer, ours) = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
        ours.set_nonblocking(true).unwrap();
        (peer, Stream::new(ours.into()))
    });
    let mut relay = Relay::new(from_client, to_backend, 0, Bytes::new());
    client.set_nonblocking(true).unwrap();
    while !relay.holds_bytes() {
        while client.write(&[7; 1 << 16]).is_ok() {}
        relay.note(Side::Client, EventFlags::IN);
        relay.advance(buffers, Tick::default());
    }
    client.set_nonblocking(false).unwrap();
    (relay, client, backend)
}

#[test]
fn a_reset_whose_error_a_splice_has_swallowed_still_passes_as_a_reset() {
    let mut buffers = RelayBuffers::new(2);
    let (mut relay, mut client, backend) = backed_up(&mut buffers);
    SockRef::from(&backend).set_linger(Some(Duration::ZERO)).unwrap();
    drop(backend);
    assert!(is_readable(relay.stream(Side::Backend), Duration::from_secs(60)));
    assert_eq!(sys::socket::take_error(relay.stream(Side::Backend)), Err(Errno::CONNRESET));

    relay.note(Side::Backend, EventFlags::OUT);
    while relay.advance(&mut buffers, Tick::default()) == Progress::TurnOver {}
    drop(relay);
    assert_eq!(client.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_slow_readers_progress_shows_before_it_has_made_room_for_a_write() {
    let (relay, _client, mut backend) = backed_up(&mut RelayBuffers::new(1));
    let before = relay.queued_bytes();
    backend.read_exact(&mut vec![0; before / 2]).unwrap();
    assert!(relay.queued_bytes() < before);
}
