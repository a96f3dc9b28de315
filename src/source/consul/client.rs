//! Consul's HTTP API, set up from the variables that its own command line uses.

use std::{env, fs, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{HeaderMap, Request, StatusCode, Uri, header::HeaderValue};
use hyper_rustls::{ConfigBuilderExt, FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::{
    model::text::{causes, quoted},
    wire::tls,
};

const BLOCK_SECONDS: u64 = 30;
/// Consul adds up to a sixteenth to the wait; a query that takes longer than this is dead.
const OVERDUE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    http: legacy::Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
    base: String,
    headers: HeaderMap,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `None` if it is not set, or not to a boolean.
fn flag(name: &str) -> Option<bool> {
    match variable(name)?.to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => {
            warn!("{name} is neither true nor false, and is ignored");
            None
        }
    }
}

impl Client {
    pub fn new(url: Option<&str>, idle_connections: usize) -> anyhow::Result<Self> {
        let address = match url {
            Some(url) => url.trim().to_owned(),
            None => variable("CONSUL_HTTP_ADDR").unwrap_or("127.0.0.1:8500".into()),
        };
        let scheme = if flag("CONSUL_HTTP_SSL") == Some(true) { "https" } else { "http" };
        let base = if address.contains("://") { address } else { format!("{scheme}://{address}") };
        let is_secure = match base.parse::<Uri>().ok().as_ref().and_then(Uri::scheme_str) {
            Some("http") => false,
            Some("https") => true,
            _ => bail!("{} is not the URL of a Consul agent; write it as in http://127.0.0.1:8500", quoted(&base)),
        };

        let config =
            if is_secure { tls_config()? } else { tls::trusting(RootCertStore::empty()).with_no_client_auth() };
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
        if let Some(name) = variable("CONSUL_TLS_SERVER_NAME") {
            let name = ServerName::try_from(name).context("CONSUL_TLS_SERVER_NAME is not a host name")?;
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(idle_connections)
            .build(connector.enable_http1().build());
        Ok(Self(Arc::new(Inner { http, base: base.trim_end_matches('/').into(), headers: headers()? })))
    }

    /// With an `index` above zero, blocks until the answer changes or some time has passed.
    /// Leaves in `index` the one for the next call.
    pub async fn query<T: DeserializeOwned>(&self, path: &str, index: &mut u64) -> Result<T, String> {
        let asked = std::mem::take(index);
        let mut request = Request::get(format!("{}{path}?index={asked}&wait={BLOCK_SECONDS}s", self.0.base))
            .body(Empty::new())
            .map_err(|error| causes(&error))?;
        request.headers_mut().extend(self.0.headers.clone());
        let exchange = async {
            let response = self
                .0
                .http
                .request(request)
                .await
                .map_err(|error| format!("cannot reach the agent: {}", causes(&error)))?;
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES)
                .collect()
                .await
                .map_err(|error| format!("the answer broke off: {}", causes(&*error)))?;
            Ok::<_, String>((head, body.to_bytes()))
        };
        let patience = OVERDUE + Duration::from_secs(if asked > 0 { BLOCK_SECONDS } else { 0 });
        let (head, body) =
            tokio::time::timeout(patience, exchange).await.map_err(|_| "the agent does not answer")??;
        match head.status {
            StatusCode::OK => {}
            StatusCode::FORBIDDEN => {
                return Err("forbidden (403); set CONSUL_HTTP_TOKEN to a token with service:read and node:read".into());
            }
            status => return Err(format!("the agent answered {status}: {}", quoted(&String::from_utf8_lossy(&body)))),
        }
        let answer =
            serde_json::from_slice(&body).map_err(|error| format!("the answer does not parse: {}", causes(&error)))?;
        let given =
            head.headers.get("x-consul-index").and_then(|index| index.to_str().ok()?.parse::<u64>().ok()).unwrap_or(0);
        // An index that goes back means a restored or a new cluster: start over.
        *index = if given < asked { 0 } else { given.max(1) };
        Ok(answer)
    }
}

fn headers() -> anyhow::Result<HeaderMap> {
    let token = match variable("CONSUL_HTTP_TOKEN_FILE") {
        Some(file) => {
            Some(fs::read_to_string(&file).with_context(|| format!("cannot read CONSUL_HTTP_TOKEN_FILE {file}"))?)
        }
        None => variable("CONSUL_HTTP_TOKEN"),
    };
    let login = variable("CONSUL_HTTP_AUTH").map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
    let mut headers = HeaderMap::new();
    for (name, value) in
        [("x-consul-token", token), ("authorization", login), ("x-consul-namespace", variable("CONSUL_NAMESPACE"))]
    {
        if let Some(value) = value {
            let value = HeaderValue::try_from(value.trim_start_matches('\u{feff}').trim());
            headers.insert(
                name,
                value.with_context(|| format!("the value for Consul's {name} header is not one line of text"))?,
            );
        }
    }
    Ok(headers)
}

fn tls_config() -> anyhow::Result<ClientConfig> {
    let certificates = |file: &std::path::Path| -> anyhow::Result<Vec<_>> {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
        read.with_context(|| format!("cannot read PEM certificates from {}", file.display()))
    };
    let mut authorities: Vec<_> = variable("CONSUL_CACERT").map(Into::into).into_iter().collect();
    if let Some(directory) = variable("CONSUL_CAPATH") {
        let entries = fs::read_dir(&directory).with_context(|| format!("cannot read CONSUL_CAPATH {directory}"))?;
        authorities.extend(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()));
    }
    let builder = if flag("CONSUL_HTTP_SSL_VERIFY") == Some(false) {
        tls::unverified(|_| {})
    } else if authorities.is_empty() {
        tls::client().with_native_roots().context("the system trusts no certificate authority; set CONSUL_CACERT")?
    } else {
        let mut roots = RootCertStore::empty();
        for file in authorities {
            if let (_, unusable @ 1..) = roots.add_parsable_certificates(certificates(&file)?) {
                warn!(file = %file.display(), unusable, "some of Consul's CA certificates do not parse, and are left out");
            }
        }
        tls::trusting(roots)
    };
    match (variable("CONSUL_CLIENT_CERT"), variable("CONSUL_CLIENT_KEY")) {
        (Some(certificate), Some(key)) => {
            let key =
                PrivateKeyDer::from_pem_file(&key).with_context(|| format!("cannot read a PEM key from {key}"))?;
            Ok(builder.with_client_auth_cert(certificates(certificate.as_ref())?, key)?)
        }
        (None, None) => Ok(builder.with_no_client_auth()),
        _ => bail!("set both CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY, or neither"),
    }
}
