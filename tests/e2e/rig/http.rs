//! Just enough HTTP for an admin port, Consul and Prometheus.

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
};

use super::PATIENCE;

/// `line` is a method and a path. Returns the status and the body.
pub fn request(server: impl ToSocketAddrs, line: &str, body: &str) -> io::Result<(u16, String)> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(
        format!("{line} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}
