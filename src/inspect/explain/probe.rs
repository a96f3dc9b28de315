//! A real connection to an endpoint, and a TLS handshake with it.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use rustls::pki_types::ServerName;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use super::{Steps, certificate};
use crate::{
    api::explanation::Status,
    model::{host::HostName, policy::Policy, text::causes},
    route::{Candidate, dial_error::DialError},
    wire::{proxy_header, tls},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_DIAL: Duration = Duration::from_secs(10);
/// No further endpoint is tried after this long.
const PATIENCE: Duration = Duration::from_secs(15);

/// Tries endpoints in the order that a client's connection would. Without a name, the route is plain TCP.
pub(super) async fn connect(candidates: &[Candidate], policy: &Policy, name: Option<&HostName>, steps: &mut Steps) {
    let deadline = Instant::now() + PATIENCE;
    for (index, Candidate { address, .. }) in candidates.iter().enumerate() {
        let began = Instant::now();
        let served = async {
            let stream = dial(*address, policy).await?;
            steps.ok("connect", format!("{address} answered in {:.1} ms", began.elapsed().as_secs_f64() * 1000.0));
            match name {
                Some(name) => handshake(stream, *address, name, steps).await,
                None => {
                    steps.skip("tls", "the listener for this name is plain TCP");
                    Ok(())
                }
            }
        };
        let Err(error) = served.await else { return };
        let step = if matches!(error, DialError::ClosedEarly | DialError::Silent) { "tls" } else { "connect" };
        if index + 1 == candidates.len() || Instant::now() > deadline {
            return steps.report(step, Status::Failed, error.problem().about(address));
        }
        steps.report(step, Status::Warning, error.problem().about(address));
    }
}

async fn dial(address: SocketAddr, policy: &Policy) -> Result<TcpStream, DialError> {
    let connect = async {
        let mut stream = TcpStream::connect(address).await?;
        if let Some(version) = policy.send_proxy_protocol {
            stream.write_all(&proxy_header::encode(version, stream.local_addr()?, address)).await?;
        }
        Ok(stream)
    };
    let connected =
        timeout(policy.connect_timeout.min(LONGEST_DIAL), connect).await.map_err(|_| DialError::TimedOut)?;
    connected.map_err(io::Error::into)
}

/// An error is one after which a client would be sent to the next endpoint.
async fn handshake(
    stream: TcpStream,
    address: SocketAddr,
    name: &HostName,
    steps: &mut Steps,
) -> Result<(), DialError> {
    let Ok(server_name) = ServerName::try_from(name.to_string()) else {
        steps.skip("tls", "no certificate can be issued for this name");
        return Ok(());
    };
    let presented = Arc::new(OnceLock::new());
    let keep = presented.clone();
    let config = tls::unverified(move |certificate| _ = keep.set(certificate.to_vec())).with_no_client_auth();
    let failure =
        match timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(Arc::new(config)).connect(server_name, stream)).await {
            Ok(Ok(mut stream)) => {
                _ = stream.shutdown().await;
                None
            }
            Ok(Err(error)) => Some(error),
            Err(elapsed) => Some(elapsed.into()),
        };
    let tls_error = failure.as_ref().and_then(|error| error.get_ref()?.downcast_ref::<rustls::Error>());
    match (presented.get(), tls_error) {
        (Some(presented), _) => certificate::check(presented, name, steps),
        // It speaks TLS, though not with us; a client with other ciphers may fare better.
        (None, Some(error @ (rustls::Error::AlertReceived(_) | rustls::Error::PeerIncompatible(_)))) => {
            steps.warn(
                "tls",
                format!("{address} turned our handshake down: {error}"),
                format!("check that the backend has a certificate for {name}"),
            );
        }
        (None, None) if failure.as_ref().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut) => {
            return Err(DialError::Silent);
        }
        (None, None) => return Err(DialError::ClosedEarly),
        (None, Some(_)) => {
            let why = failure.as_ref().map(|error| causes(error)).unwrap_or_default();
            steps.fail(
                "tls",
                format!("{address} does not answer in TLS ({why})"),
                "turn TLS on at the backend, or route to its TLS port",
            );
        }
    }
    Ok(())
}
