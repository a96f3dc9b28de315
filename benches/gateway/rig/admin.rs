//! A client for snigate's admin port.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use crate::load::PATIENCE;

#[derive(Clone, Copy)]
pub struct Admin(pub SocketAddr);

impl Admin {
    pub fn is_ready(self) -> bool {
        self.get("/readyz").is_ok()
    }

    pub fn scrape(self) -> Result<Metrics> {
        self.get("/metrics").map(Metrics).context("cannot scrape the gateway")
    }

    fn get(self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect_timeout(&self.0, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // In HTTP/1.0 the body is never chunked, and ends with the connection.
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.0).as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("not an HTTP response")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{path} answered {head}");
        Ok(body.to_owned())
    }
}

pub struct Metrics(String);

impl Metrics {
    /// The sum over all series of `name`; zero while there are none.
    pub fn sum(&self, name: &str) -> f64 {
        let value = |line: &str| {
            let rest = line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '{']))?;
            rest.rsplit(' ').next()?.parse::<f64>().ok()
        };
        self.0.lines().filter_map(value).sum()
    }
}
