//! A client of the echoing backend, and the hellos that it sends.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use socket2::{Domain, SockRef, Socket, Type};

use super::PATIENCE;

fn prefixed(width: usize, content: &[u8]) -> Vec<u8> {
    [&content.len().to_be_bytes()[size_of::<usize>() - width..], content].concat()
}

pub fn server_name(name: &str) -> (u16, Vec<u8>) {
    (0, prefixed(2, &[&[0], &prefixed(2, name.as_bytes())[..]].concat()))
}

/// A ClientHello with these extensions, in records of at most `record_size`.
pub fn hello_with(extensions: &[(u16, Vec<u8>)], record_size: usize) -> Vec<u8> {
    let extension = |(kind, content): &(u16, Vec<u8>)| [&kind.to_be_bytes(), &prefixed(2, content)[..]].concat();
    let extensions: Vec<u8> = extensions.iter().flat_map(extension).collect();
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &prefixed(2, &extensions)].concat();
    let message = [vec![1], prefixed(3, &body)].concat();
    message.chunks(record_size).flat_map(|payload| [vec![22, 3, 1], prefixed(2, payload)].concat()).collect()
}

pub fn hello(name: &str) -> Vec<u8> {
    hello_with(&[server_name(name)], 16384)
}

/// With random bytes of its own, as a real client's.
pub fn random_hello(name: &str) -> Vec<u8> {
    let mut wire = hello(name);
    fastrand::fill(&mut wire[11..43]);
    wire
}

pub fn prepare(stream: TcpStream) -> TcpStream {
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

#[track_caller]
pub fn dial(server: SocketAddr) -> TcpStream {
    prepare(TcpStream::connect(server).unwrap())
}

pub fn dial_from(source: &str, server: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(source.parse().unwrap(), 0).into()).unwrap();
    socket.connect(&server.into()).unwrap();
    prepare(socket.into())
}

pub fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

#[track_caller]
pub fn expect(mut stream: &TcpStream, expected: &[u8]) {
    let mut received = vec![0; expected.len()];
    stream.read_exact(&mut received).unwrap();
    assert!(
        received == expected,
        "other bytes came: {:?}",
        String::from_utf8_lossy(&received[..received.len().min(200)])
    );
}

/// All that is still to come, and the error that ends it, if one does.
pub fn read_rest(mut stream: &TcpStream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut rest = Vec::new();
    let end = stream.read_to_end(&mut rest).err().map(|error| error.kind());
    (rest, end)
}

/// `None` if the peer closes without a byte, which is how the gateway refuses.
#[track_caller]
pub fn read_line(mut stream: &TcpStream) -> Option<String> {
    let (mut line, mut byte) = (String::new(), [0]);
    loop {
        match stream.read(&mut byte) {
            Ok(1) if byte == *b"\n" => return Some(line),
            Ok(1) => line.push(byte[0].into()),
            Err(error) if error.kind() != ErrorKind::ConnectionReset => panic!("{error}"),
            _ if line.is_empty() => return None,
            _ => panic!("a refusal sent {line:?}"),
        }
    }
}

#[derive(Debug)]
pub struct Connection {
    pub stream: TcpStream,
    /// The name of the backend that answered.
    pub backend: String,
}

impl Connection {
    /// Sends `first`, and checks that all of it reaches a backend. `None` if it is refused.
    #[track_caller]
    pub fn open(mut stream: TcpStream, first: &[u8]) -> Option<Self> {
        _ = stream.write_all(first);
        Self::finish(stream, first)
    }

    /// For a client that has sent its first bytes, of which the backend should get `echoed`.
    #[track_caller]
    pub fn finish(stream: TcpStream, echoed: &[u8]) -> Option<Self> {
        let backend = read_line(&stream)?;
        expect(&stream, echoed);
        Some(Self { stream, backend })
    }

    #[track_caller]
    pub fn is_alive(&self) -> bool {
        let (sent, mut received) = (fastrand::u64(..).to_be_bytes(), [0; 8]);
        let exchange: io::Result<()> =
            (&self.stream).write_all(&sent).and_then(|()| (&self.stream).read_exact(&mut received));
        match exchange {
            Ok(()) => assert_eq!(received, sent),
            Err(ref error) => assert_ne!(error.kind(), ErrorKind::WouldBlock, "the connection hangs"),
        }
        exchange.is_ok()
    }
}
