//! Requests to the API server, each with a deadline, and errors that say what to change.

use std::time::Duration;

use anyhow::Context;
use futures::AsyncBufRead;
use hyper::{Method, Request, header::CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::text::{causes, printable};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A kind of object, and where it is served.
#[derive(Debug)]
pub struct Resource {
    pub group: &'static str,
    /// Best first.
    pub versions: &'static [&'static str],
    pub plural: &'static str,
    pub kind: &'static str,
    pub namespaced: bool,
}

impl Resource {
    pub fn api_version(&self, version: &str) -> String {
        if self.group.is_empty() { version.into() } else { format!("{}/{version}", self.group) }
    }

    pub fn at(&'static self, version: &'static str, namespace: Option<&str>) -> Collection {
        Collection {
            resource: self,
            version,
            namespace: namespace.filter(|namespace| !namespace.is_empty()).map(String::from),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Collection {
    pub resource: &'static Resource,
    pub version: &'static str,
    pub namespace: Option<String>,
}

impl Collection {
    fn base(&self) -> String {
        let root = if self.resource.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}", self.resource.api_version(self.version))
    }

    /// `rest` is a name, a subresource or a query, with its leading separator.
    fn path(&self, rest: &str) -> String {
        let scope = self.namespace.as_ref().map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("{}{scope}/{}{rest}", self.base(), self.resource.plural)
    }

    fn rule(&self, subresource: &str, verbs: &str) -> String {
        let Resource { group, plural, .. } = self.resource;
        let role =
            self.namespace.as_ref().map_or("ClusterRole".into(), |namespace| format!("Role in namespace {namespace}"));
        format!(
            "add {{apiGroups: [\"{group}\"], resources: [{plural}{subresource}], verbs: [{verbs}]}} to the gateway's {role}"
        )
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("forbidden (403); {0}")]
    Forbidden(String),
    #[error("not found (404)")]
    NotFound,
    /// The object exists already, or has changed since it was read.
    #[error("it changed meanwhile (409)")]
    Conflict,
    /// The server no longer has the history that a watch or a list asked for.
    #[error("too old (410)")]
    Gone,
    #[error("{0}")]
    Other(String),
}

#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub async fn connect() -> anyhow::Result<Self> {
        let advice = "cannot use Kubernetes; set KUBECONFIG, or run in a pod that has a service account";
        let mut config = kube::Config::infer().await.context(advice)?;
        config.connect_timeout = Some(Duration::from_secs(5));
        // Each caller has its own backoff, and reports what it waits for.
        config.default_retry = false;
        Ok(Self(kube::Client::try_from(config).context(advice)?))
    }

    pub fn default_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// Asks discovery, which needs no RBAC rule: a 403 would hide a missing CRD.
    pub async fn is_served(&self, collection: &Collection) -> Result<bool, ApiError> {
        let forbidden = || "allow the gateway to read the API server's discovery (/apis)".into();
        match self.send::<Value>(request(Method::GET, &collection.base(), None)?, forbidden).await {
            Ok(list) => Ok(list["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|served| served["name"] == collection.resource.plural)),
            Err(ApiError::NotFound) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self, collection: &Collection, query: &str) -> Result<T, ApiError> {
        self.send(request(Method::GET, &collection.path(query), None)?, || collection.rule("", "list, watch")).await
    }

    pub async fn watch(&self, collection: &Collection, query: &str) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let request = request(Method::GET, &collection.path(query), None)?;
        within_deadline(self.0.request_stream(request), || collection.rule("", "list, watch")).await
    }

    pub async fn get<T: DeserializeOwned>(&self, collection: &Collection, name: &str) -> Result<T, ApiError> {
        self.send(request(Method::GET, &collection.path(&format!("/{name}")), None)?, || collection.rule("", "get"))
            .await
    }

    pub async fn create(&self, collection: &Collection, object: &Value) -> Result<Value, ApiError> {
        self.send(request(Method::POST, &collection.path(""), Some(object))?, || collection.rule("", "create")).await
    }

    pub async fn update(&self, collection: &Collection, name: &str, object: &Value) -> Result<Value, ApiError> {
        let request = request(Method::PUT, &collection.path(&format!("/{name}")), Some(object))?;
        self.send(request, || collection.rule("", "update")).await
    }

    /// A JSON merge patch. `subresource` is empty or begins with a slash.
    pub async fn patch(
        &self,
        collection: &Collection,
        name: &str,
        subresource: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        let path = collection.path(&format!("/{name}{subresource}?fieldManager=snigate"));
        self.send(request(Method::PATCH, &path, Some(patch))?, || collection.rule(subresource, "patch")).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
        rule: impl FnOnce() -> String,
    ) -> Result<T, ApiError> {
        let text = within_deadline(self.0.request_text(request), rule).await?;
        serde_json::from_str(&text)
            .map_err(|error| ApiError::Other(format!("the answer does not parse: {}", causes(&error))))
    }
}

fn request(method: Method, path: &str, body: Option<&Value>) -> Result<Request<Vec<u8>>, ApiError> {
    let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let builder = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
    builder.body(body).map_err(|error| ApiError::Other(causes(&error)))
}

async fn within_deadline<T>(
    call: impl Future<Output = kube::Result<T>>,
    rule: impl FnOnce() -> String,
) -> Result<T, ApiError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(match status.code {
            403 if status.message.contains(" cannot ") => ApiError::Forbidden(rule()),
            404 => ApiError::NotFound,
            409 => ApiError::Conflict,
            410 => ApiError::Gone,
            code => ApiError::Other(format!("the API server answered {code}: {}", printable(&status.message))),
        }),
        Ok(Err(error)) => Err(ApiError::Other(format!("cannot reach the API server: {}", causes(&error)))),
        Err(_) => Err(ApiError::Other(format!("the API server did not answer within {REQUEST_TIMEOUT:?}"))),
    }
}
