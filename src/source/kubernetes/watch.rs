//! Lists one kind of object, and then follows its changes for as long as the process runs.
//!
//! The store changes only on a whole list or a single event, so a failure leaves the last good
//! state. Each watch is short and has a deadline, which is how a mute connection is noticed.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    compat::FuturesAsyncReadCompatExt,
};
use tracing::{info, warn};

use super::{
    Context,
    api::{ApiError, Collection},
    cluster::Kind,
    objects::Meta,
};
use crate::{
    model::{
        request::Source,
        text::{causes, printable},
    },
    source::Backoff,
    telemetry::readiness::Check,
};

const PAGE: usize = 500;
const WATCH_SECONDS: std::ops::Range<u64> = 25..35;
/// The server ends each watch on time; one that lasts this much longer is dead.
const WATCH_OVERDUE: Duration = Duration::from_secs(10);
const LOOK_FOR_CRD_EVERY: Duration = Duration::from_secs(10);
/// A restarting API server denies its CRDs for a moment, before it has loaded them.
const BELIEVE_LOSS_AFTER: Duration = Duration::from_secs(10);
const MAX_EVENT_BYTES: usize = 16 << 20;

pub(super) fn spawn<K: Kind>(context: &Arc<Context>, namespace: Option<&str>) -> JoinHandle<()> {
    let plural = K::RESOURCE.plural;
    let subject =
        namespace.map_or(format!("Kubernetes {plural}"), |namespace| format!("Kubernetes {plural} in {namespace}"));
    let holds_up_routes = namespace.is_none_or(|namespace| context.settings.watches(namespace));
    context.cluster.lock().unlisted += usize::from(holds_up_routes);
    let watch = Watch {
        check: context.lifecycle.require(Source::Kubernetes, subject),
        context: context.clone(),
        namespace: namespace.map(String::from),
        holds_up_routes,
        presence: Presence::Unknown,
    };
    tokio::spawn(watch.run::<K>())
}

struct Watch {
    context: Arc<Context>,
    namespace: Option<String>,
    check: Check,
    holds_up_routes: bool,
    presence: Presence,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Unknown,
    Served,
    MissingSince(Instant),
    Absent,
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// All that can be read of a bookmark, an error, or an object that does not parse.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Meta,
    code: u16,
}

impl Watch {
    async fn run<K: Kind>(mut self) {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        loop {
            let began = Instant::now();
            let optional = K::WITHOUT_IT.filter(|_| !self.context.settings.namespaces.is_empty());
            match (self.list_and_follow::<K>().await, optional) {
                (ApiError::NotFound, _) => {
                    self.treat_as_empty::<K>("its CRD is not installed; it is used as soon as it is", false).await
                }
                // A right that is taken away later is a failure like any other, and costs no route.
                (ApiError::Forbidden(rule), Some(loss))
                    if matches!(self.presence, Presence::Unknown | Presence::Absent) =>
                {
                    self.treat_as_empty::<K>(&format!("{loss}; to change that, {rule}"), true).await
                }
                (ApiError::Gone, _) => {}
                (error, _) => self.check.fail(error.to_string()),
            }
            if began.elapsed() > Duration::from_secs(WATCH_SECONDS.start) {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// Counts a kind that cannot be had as synced and empty.
    async fn treat_as_empty<K: Kind>(&mut self, why: &str, is_warning: bool) {
        match self.presence {
            Presence::Served => return self.presence = Presence::MissingSince(Instant::now()),
            Presence::MissingSince(since) if since.elapsed() < BELIEVE_LOSS_AFTER => return,
            Presence::Absent => {}
            Presence::Unknown if is_warning => {
                warn!("cannot read {}: {why}", K::RESOURCE.plural)
            }
            Presence::Unknown | Presence::MissingSince(_) => info!("no {} to read: {why}", K::RESOURCE.plural),
        }
        self.presence = Presence::Absent;
        self.store::<K>(Vec::new());
        self.check.pass();
        sleep(LOOK_FOR_CRD_EVERY).await;
    }

    fn store<K: Kind>(&mut self, objects: Vec<K>) {
        self.context.replace(self.namespace.as_deref(), objects);
        if std::mem::take(&mut self.holds_up_routes) {
            self.context.cluster.lock().unlisted -= 1;
            self.context.objects_changed.notify_one();
        }
    }

    /// After any failure it lists again: a server restored from a backup would leave a watch silent.
    async fn list_and_follow<K: Kind>(&mut self) -> ApiError {
        let forever = async {
            let collection = self.discover::<K>().await?;
            let (objects, mut version) = self.list::<K>(&collection).await?;
            K::store(&mut self.context.cluster.lock()).version = collection.version;
            self.presence = Presence::Served;
            self.store(objects);
            loop {
                let not_before = Instant::now() + Duration::from_secs(1);
                self.follow::<K>(&collection, &mut version).await?;
                sleep_until(not_before).await;
            }
        };
        let Err::<std::convert::Infallible, _>(error) = forever.await;
        error
    }

    async fn discover<K: Kind>(&self) -> Result<Collection, ApiError> {
        for version in K::RESOURCE.versions {
            let collection = K::RESOURCE.at(version, self.namespace.as_deref());
            if !K::IS_CUSTOM || self.context.api.is_served(&collection).await? {
                return Ok(collection);
            }
        }
        Err(ApiError::NotFound)
    }

    async fn list<K: Kind>(&self, collection: &Collection) -> Result<(Vec<K>, String), ApiError> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let query = format!("?limit={PAGE}&continue={}", utf8_percent_encode(&next, NON_ALPHANUMERIC));
            let page: Page =
                self.context.api.list(collection, &query).await.map_err(Self::built_in_is_never_missing::<K>)?;
            objects.extend(page.items.iter().flatten().filter_map(|raw| parse::<K>(raw)));
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok((objects, page.metadata.resource_version));
            }
        }
    }

    fn built_in_is_never_missing<K: Kind>(error: ApiError) -> ApiError {
        match error {
            ApiError::NotFound if !K::IS_CUSTOM => {
                ApiError::Other("not found (404); check the server's address in the kubeconfig".into())
            }
            other => other,
        }
    }

    /// One watch, from `version` until the server ends it.
    async fn follow<K: Kind>(&self, collection: &Collection, version: &mut String) -> Result<(), ApiError> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let deadline = Instant::now() + Duration::from_secs(seconds) + WATCH_OVERDUE;
        let query = format!("?watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let body = self.context.api.watch(collection, &query).await?;
        self.check.pass();
        let mut lines =
            std::pin::pin!(FramedRead::new(body.compat(), LinesCodec::new_with_max_length(MAX_EVENT_BYTES)));
        let mute = |_| ApiError::Other("the watch went mute".into());
        let broken =
            |error: &(dyn std::error::Error + 'static)| ApiError::Other(format!("the watch broke: {}", causes(error)));
        while let Some(line) = timeout_at(deadline, lines.next()).await.map_err(mute)? {
            let line = line.map_err(|error| broken(&error))?;
            let event: Event = serde_json::from_str(&line).map_err(|error| broken(&error))?;
            let object = matches!(event.r#type, "ADDED" | "MODIFIED").then(|| parse::<K>(event.object)).flatten();
            if let Some(object) = object {
                version.clone_from(&object.meta().resource_version.0);
                self.context.apply(object);
                continue;
            }
            let envelope: Envelope = serde_json::from_str(event.object.get()).map_err(|error| broken(&error))?;
            match event.r#type {
                "ERROR" if envelope.code == 410 => return Err(ApiError::Gone),
                "ERROR" => return Err(ApiError::Other(format!("the watch ended with status {}", envelope.code))),
                "BOOKMARK" => {}
                _ => self.context.delete::<K>(&envelope.metadata),
            }
            *version = envelope.metadata.resource_version.0;
        }
        Ok(())
    }
}

/// One object that does not parse is left out; it never takes the others down.
fn parse<K: Kind>(raw: &RawValue) -> Option<K> {
    let report = |error: &serde_json::Error| {
        let Meta { namespace, name, .. } = serde_json::from_str::<Envelope>(raw.get()).unwrap_or_default().metadata;
        warn!(
            object = printable(&format!("{} {namespace}/{name}", K::RESOURCE.kind)),
            "it is ignored: {}",
            causes(error)
        );
    };
    serde_json::from_str(raw.get()).inspect_err(report).ok()
}
