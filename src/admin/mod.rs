//! The admin port: `/metrics`, `/healthz` and `/readyz`. It is read-only, and shows no client's
//! address. It keeps answering when the gateway is full, and when others hold connections to it.

mod exposition;

use std::{
    collections::VecDeque,
    convert::Infallible,
    io::{self, Cursor},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    proxy::Proxy,
    sys::socket::Spare,
    telemetry::{metrics, readiness::Lifecycle},
    wire::proxy_header::{self, Header},
};

/// When one more comes, the oldest is closed.
const MAX_CONNECTIONS: usize = 16;
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a scrape interval, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

struct Admin {
    proxy: Arc<Proxy>,
    lifecycle: Lifecycle,
    /// One scrape at a time bounds their memory.
    scraping: Arc<Mutex<()>>,
}

pub fn serve(socket: &OwnedFd, proxy: Arc<Proxy>, lifecycle: Lifecycle) -> io::Result<()> {
    crate::sys::socket::listen(socket)?;
    let listener = TcpListener::from_std(socket.try_clone()?.into())?;
    tokio::spawn(accept(listener, Arc::new(Admin { proxy, lifecycle, scraping: Arc::default() })));
    Ok(())
}

async fn accept(listener: TcpListener, admin: Arc<Admin>) {
    let mut open = VecDeque::new();
    let mut spares = [(); 4].map(|()| Spare::reserve());
    loop {
        let accepted = listener.accept().await;
        open.retain(|task: &AbortOnDropHandle<_>| !task.is_finished());
        match accepted {
            Ok((stream, _)) => {
                if open.len() == MAX_CONNECTIONS {
                    open.pop_front();
                }
                open.push_back(AbortOnDropHandle::new(tokio::spawn(converse(stream, admin.clone()))));
                spares.iter_mut().for_each(Spare::refill);
            }
            // Out of descriptors, accept fails even when nobody waits.
            Err(_)
                if crate::sys::poll::is_readable(&listener, Duration::ZERO)
                    && spares.iter_mut().any(Spare::release) => {}
            Err(_) => {
                sleep(Duration::from_millis(20)).await;
                spares.iter_mut().for_each(Spare::refill);
            }
        }
    }
}

async fn converse(mut stream: TcpStream, admin: Arc<Admin>) -> Option<()> {
    let first_bytes = timeout(FIRST_BYTES_TIMEOUT, skip_proxy_header(&mut stream)).await.ok()??;
    let (reader, writer) = stream.into_split();
    let stream = TokioIo::new(tokio::io::join(Cursor::new(first_bytes).chain(reader), writer));
    let service = service_fn(|request| async { Ok::<_, Infallible>(admin.answer(request).await) });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).half_close(true).max_buf_size(64 << 10);
    http.serve_connection(stream, service).await.ok()
}

/// A load balancer that sends the header to clients' ports sends it with its health checks too.
async fn skip_proxy_header(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut received = Vec::new();
    loop {
        match proxy_header::parse(&received) {
            Header::NeedMore => stream.read_buf(&mut received).await.ok().filter(|count| *count > 0)?,
            Header::Complete { length, .. } => return Some(received.split_off(length)),
            Header::Absent => return Some(received),
            Header::Malformed => return None,
        };
    }
}

impl Admin {
    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, body) = match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => self.scrape().await,
            (&Method::GET | &Method::HEAD, "/healthz") => (StatusCode::OK, "ok\n".into()),
            (&Method::GET | &Method::HEAD, "/readyz") => {
                let readiness = self.lifecycle.readiness();
                (if readiness.ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, readiness.to_string())
            }
            (&Method::GET | &Method::HEAD, _) => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
            _ => (StatusCode::METHOD_NOT_ALLOWED, "the admin port is read-only\n".into()),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
        response
    }

    async fn scrape(&self) -> (StatusCode, String) {
        let turn = self.scraping.clone().lock_owned().await;
        metrics::set_pending_hellos(self.proxy.pending_hellos());
        let routing = self.proxy.routing.clone();
        let render = move || {
            // Held here, since this goes on when the scraper's connection is closed.
            let _turn = turn;
            exposition::render(&routing)
        };
        // Off the control thread, so that a large table delays no endpoint change.
        match tokio::task::spawn_blocking(render).await {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}
