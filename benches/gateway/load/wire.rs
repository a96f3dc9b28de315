//! What clients and the backend say to each other. After one real ClientHello, each request starts
//! with a [`Header`] that tells the backend what to do. To a passthrough proxy that is as opaque as
//! TLS, and it costs the load no cryptography.

use std::io;

/// The sizes in bytes of one exchange; `request` includes the header.
#[derive(Clone, Copy)]
pub struct Shape {
    pub request: usize,
    pub reply: usize,
}

impl Shape {
    pub const SMALL: Self = Self::each_way(256);

    pub const fn each_way(bytes: usize) -> Self {
        Self { request: bytes, reply: bytes }
    }
}

#[derive(Clone, Copy)]
pub enum Header {
    Reply(Shape),
    /// The side that closes first keeps the TIME_WAIT. When that is the backend, no ephemeral port
    /// stays in use, so churn neither runs out of ports nor slows the proxy's search for one.
    ReplyAndClose(Shape),
    /// Send back every byte of the connection, from the hello on.
    Echo,
}

impl Header {
    pub const SIZE: usize = 12;

    /// The whole request: this header and its padding.
    pub fn request(self) -> Vec<u8> {
        let (kind, shape) = match self {
            Self::Reply(shape) => (0, shape),
            Self::ReplyAndClose(shape) => (1, shape),
            Self::Echo => (2, Shape::each_way(Self::SIZE)),
        };
        let words = [kind, shape.request as u32, shape.reply as u32];
        let mut request = words.map(u32::to_be_bytes).concat();
        request.resize(shape.request, 0);
        request
    }

    pub fn decode(bytes: &[u8; Self::SIZE]) -> io::Result<Self> {
        let (words, _) = bytes.as_chunks();
        let [kind, request, reply] = [0, 1, 2].map(|at| u32::from_be_bytes(words[at]) as usize);
        match kind {
            0 => Ok(Self::Reply(Shape { request, reply })),
            1 => Ok(Self::ReplyAndClose(Shape { request, reply })),
            2 => Ok(Self::Echo),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
