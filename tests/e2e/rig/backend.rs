//! A server that says its name, and then echoes every byte.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use socket2::{Domain, SockRef, Socket, Type};

pub struct Backend {
    pub address: SocketAddr,
    listener: Arc<TcpListener>,
}

impl Backend {
    pub fn named(name: &str) -> Self {
        Self::at("127.0.0.1:0", name)
    }

    pub fn at(address: &str, name: &str) -> Self {
        Self::with_backlog(address, name, 4096)
    }

    pub fn with_backlog(address: &str, name: &str, backlog: i32) -> Self {
        let greeting = format!("{name}\n");
        Self::serving(address, backlog, move |stream| echo(stream, &greeting))
    }

    /// One that does something else with each client.
    pub fn serving(
        address: &str,
        backlog: i32,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let socket = bound(address);
        socket.listen(backlog).unwrap();
        let listener = Arc::new(TcpListener::from(socket));
        let (accepting, serve) = (listener.clone(), Arc::new(serve));
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let serve = serve.clone();
                thread::Builder::new().stack_size(128 << 10).spawn(move || serve(stream)).unwrap();
            }
        });
        Self { address: listener.local_addr().unwrap(), listener }
    }
}

/// New clients are refused from here on; those that are connected stay.
impl Drop for Backend {
    fn drop(&mut self) {
        _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
    }
}

fn echo(mut stream: TcpStream, greeting: &str) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.write_all(greeting.as_bytes())?;
    let mut buffer = vec![0; 128 << 10];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn bound(address: &str) -> Socket {
    let address: SocketAddr = address.parse().unwrap();
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).unwrap();
    socket
}

/// An address that refuses connections for as long as the socket is kept.
pub fn refusing() -> (SocketAddr, Socket) {
    let socket = bound("127.0.0.1:0");
    (socket.local_addr().unwrap().as_socket().unwrap(), socket)
}

/// An address that drops every SYN for as long as the sockets are kept: its backlog is full.
pub fn black_hole() -> (SocketAddr, (Socket, TcpStream)) {
    let (address, socket) = refusing();
    socket.listen(0).unwrap();
    (address, (socket, TcpStream::connect(address).unwrap()))
}
