//! `snigate demo`: the real gateway, in front of three small TLS servers on loopback.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use clap::Parser;
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use rustls::{
    RootCertStore,
    pki_types::{PrivateKeyDer, ServerName},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::print;
use crate::{
    app::{App, Failure, Options, block_on, prepare_process},
    wire::tls,
};

const BROKERS: [u8; 3] = [1, 2, 3];
const PATTERN: &str = "b{id}.kafka.localhost";
const STRANGER: &str = "redis.kafka.localhost";

fn name_of(id: u8) -> String {
    PATTERN.replace("{id}", &id.to_string())
}

pub fn demo(once: bool) -> Result<(), Failure> {
    block_on(async {
        let (mut roots, mut certificates) = (RootCertStore::empty(), String::new());
        let listeners = bind_brokers().await.context("cannot listen on 127.0.0.1 to 127.0.0.3")?;
        let route = format!("{PATTERN}=127.0.0.{{id}}:{}", listeners[0].local_addr()?.port());
        for (id, listener) in BROKERS.into_iter().zip(listeners) {
            // Each has a certificate for its own name alone, so a wrong turn fails the handshake.
            let mut parameters = rcgen::CertificateParams::new([name_of(id)])?;
            parameters.distinguished_name.push(rcgen::DnType::CommonName, name_of(id));
            let year = Timestamp::now().to_zoned(TimeZone::UTC).year();
            parameters.not_after = rcgen::date_time_ymd(i32::from(year) + 1, 12, 31);
            let key = rcgen::KeyPair::generate()?;
            let certificate = parameters.self_signed(&key)?;
            roots.add(certificate.der().clone())?;
            certificates += &certificate.pem();
            let config = tls::server()
                .with_no_client_auth()
                .with_single_cert(vec![certificate.into()], PrivateKeyDer::from(key))?;
            tokio::spawn(serve_broker(id, listener, Arc::new(config).into()));
        }

        // With --once it writes nothing, so it runs in an empty, read-only image too.
        let directory = (!once).then(|| tempfile::Builder::new().prefix("snigate-demo-").tempdir()).transpose()?;
        let mut options = Options::try_parse_from([
            "run",
            "--listen=127.0.0.1:0",
            "--admin=127.0.0.1:0",
            "--zone=demo",
            "--log-level=error",
            "--route",
            &route,
        ])?;
        options.control = directory.as_ref().map(|directory| directory.path().join("control"));
        prepare_process(&options);
        let gateway = App::start(options).await?.context("the gateway was stopped")?;
        let (listeners, admin) = gateway.addresses()?;

        let show = async {
            print(&format!("The gateway listens on {}, with one route:\n\n    {route}\n\n", listeners[0]))?;
            let tour = show_each_name(listeners[0], Arc::new(tls::trusting(roots).with_no_client_auth()).into());
            timeout(Duration::from_secs(20), tour).await.context("the gateway did not answer")??;
            let Some(directory) = &directory else { return Ok(()) };
            fs::write(directory.path().join("ca.pem"), certificates)?;
            print(&suggestions(directory.path(), listeners[0].port(), admin))?;
            std::future::pending().await
        };
        tokio::select! {
            shown = show => shown,
            served = gateway.serve() => served,
        }
    })
}

/// One free port on three addresses, so that one pattern names them all.
async fn bind_brokers() -> io::Result<Vec<TcpListener>> {
    let bind_all = async || {
        let (mut listeners, mut port) = (Vec::new(), 0);
        for id in BROKERS {
            let listener = TcpListener::bind((Ipv4Addr::new(127, 0, 0, id), port)).await?;
            port = listener.local_addr()?.port();
            listeners.push(listener);
        }
        Ok(listeners)
    };
    match bind_all().await {
        Err(_) => bind_all().await,
        bound => bound,
    }
}

/// Answers in HTTP, so that curl can be the client.
async fn serve_broker(id: u8, listener: TcpListener, acceptor: TlsAcceptor) {
    while let Ok((stream, _)) = listener.accept().await {
        let handshake = acceptor.accept(stream);
        tokio::spawn(async move {
            let body = format!("broker {id} on {}\n", Ipv4Addr::new(127, 0, 0, id));
            let mut stream = BufReader::new(handshake.await?);
            let mut request = (&mut stream).take(64 << 10).lines();
            while request.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            stream
                .write_all(format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
                .await?;
            stream.shutdown().await
        });
    }
}

async fn show_each_name(gateway: SocketAddr, connector: TlsConnector) -> Result<(), Failure> {
    while TcpStream::connect(gateway).await.is_err() {
        sleep(Duration::from_millis(5)).await;
    }
    let ask = async |name: &str| -> anyhow::Result<String> {
        let mut stream =
            connector.connect(ServerName::try_from(name.to_owned())?, TcpStream::connect(gateway).await?).await?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer.lines().last().unwrap_or_default().into())
    };
    for id in BROKERS {
        let name = name_of(id);
        let answer = ask(&name).await.with_context(|| format!("{name} did not reach its server"))?;
        print(&format!("    {name:<22} -> {answer}\n"))?;
    }
    ask(STRANGER).await.err().context("a name without a route reached a server")?;
    print(&format!("    {STRANGER:<22} -> refused: no route\n"))
}

fn suggestions(directory: &Path, port: u16, admin: SocketAddr) -> String {
    let program = std::env::args().next().unwrap_or_default();
    let (directory, name) = (directory.display(), name_of(2));
    format!(
        "\nTry these in another terminal; Ctrl-C ends the demo.\n\n    \
         curl --cacert {directory}/ca.pem --resolve {name}:{port}:127.0.0.1 https://{name}:{port}/\n    \
         curl -s http://{admin}/metrics | grep snigate_connections_total\n    \
         export SNIGATE_CONTROL={directory}/control\n    \
         {program} routes\n    \
         {program} explain {name}\n    \
         {program} explain b2.kakfa.localhost\n"
    )
}
