//! Consumers that ask for a large reply and do not read it until they are told to.

use std::io;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::Target;
use super::client::open_many;
use super::wire::{Header, Shape};

const FETCH: Shape = Shape { request: 128, reply: 1 << 20 };
/// What Kafka's Java consumer has, so that it is the proxy that holds the reply.
const RECEIVE_BUFFER: u32 = 64 << 10;
/// A sender whose bytes were dropped during the stall may wait this long before it tries again.
const LONGEST_RETRANSMISSION: std::time::Duration = std::time::Duration::from_secs(130);

pub struct Stalled(Vec<TcpStream>);

impl Stalled {
    pub fn gather(target: &Target, count: usize) -> Result<Self> {
        let open = |target: Target| async move {
            let socket = TcpSocket::new_v4()?;
            socket.set_recv_buffer_size(RECEIVE_BUFFER / 2)?;
            let mut stream = socket.connect(target.address).await?;
            stream.write_all(&[target.hello(), &Header::Reply(FETCH).request()].concat()).await?;
            stream.readable().await?;
            Ok(stream)
        };
        super::run(open_many(target, count, open)).map(Self)
    }

    /// Has each read its reply, and returns how many got all of it.
    pub fn finish(self) -> usize {
        let read = async |stream: TcpStream| -> io::Result<u64> {
            let (mut reply, mut nowhere) = (stream.take(FETCH.reply as u64), tokio::io::sink());
            timeout(LONGEST_RETRANSMISSION, tokio::io::copy(&mut reply, &mut nowhere)).await?
        };
        let lengths = super::run(futures::future::join_all(self.0.into_iter().map(read)));
        lengths.into_iter().flatten().filter(|length| *length == FETCH.reply as u64).count()
    }
}
