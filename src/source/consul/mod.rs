//! Endpoints for `consul://` targets, and routes from Consul tags.
//!
//! While the agent is away, the last routes and endpoints keep serving.

mod client;
mod instance;
mod queries;
mod tags;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use tokio::sync::{Notify, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use self::{
    client::Client,
    instance::{HealthCheck, Instance},
    queries::{Queries, Report, Services},
};
use crate::{
    catalog::{Catalog, Requested},
    model::{
        host::Template,
        request::{Backend, Cause, Origin, Rejection, RouteRequest, Source},
        target::Target,
    },
    route::endpoints::{Condition, Endpoint},
    telemetry::readiness::{Check, Lifecycle},
};

/// With the other queries, the two processes of a take-over stay within the agent's 200 connections.
const MAX_BLOCKING_QUERIES: usize = 64;

#[derive(Debug)]
pub struct Settings {
    /// Given by `--consul`, which also turns on routes from tags.
    pub url: Option<String>,
    pub group: String,
    /// How many connections to the agent the descriptor budget allows.
    pub connections: usize,
}

pub struct Consul {
    reports: mpsc::UnboundedSender<Report>,
    lifecycle: Lifecycle,
    _task: AbortOnDropHandle<()>,
}

impl Consul {
    pub fn start(settings: &Settings, catalog: Arc<Catalog>, lifecycle: Lifecycle) -> anyhow::Result<Self> {
        let reading = (settings.connections / 10).clamp(2, 16);
        let (reports, inbox) = mpsc::unbounded_channel();
        let queries = Queries {
            client: Client::new(settings.url.as_deref(), reading)?,
            reports: reports.clone(),
            routing: catalog.routing.clone(),
            blocking_turns: Arc::new(Semaphore::new(
                settings.connections.saturating_sub(2 * reading).min(MAX_BLOCKING_QUERIES),
            )),
            reading_turns: Arc::new(Semaphore::new(reading)),
        };
        let tracker = Tracker {
            _services_query: spawn(queries.clone().follow("/v1/catalog/services", Report::Services)),
            checks_query: None,
            queries,
            catalog,
            tag_group: settings.url.is_some().then(|| settings.group.clone()),
            check: lifecycle.require(Source::Consul, "Consul"),
            awaiting: Vec::new(),
            targets: Vec::new(),
            services: None,
            checks: BTreeSet::new(),
            followed: BTreeMap::new(),
            failing: BTreeSet::new(),
        };
        Ok(Self { reports, lifecycle, _task: spawn(tracker.run(inbox)) })
    }

    /// Keeps the endpoints of every service that one of these names or patterns matches.
    pub fn follow(&self, targets: Vec<Template>) {
        _ = self.reports.send(Report::Targets(targets, self.lifecycle.require(Source::Consul, "consul:// targets")));
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

struct Tracker {
    queries: Queries,
    catalog: Arc<Catalog>,
    /// `None` where tags are not read.
    tag_group: Option<String>,
    check: Check,
    awaiting: Vec<Check>,
    targets: Vec<Template>,
    services: Option<Services>,
    checks: BTreeSet<HealthCheck>,
    followed: BTreeMap<String, Followed>,
    /// The shared queries whose last try failed.
    failing: BTreeSet<&'static str>,
    _services_query: AbortOnDropHandle<()>,
    /// Runs only once some services have no blocking query.
    checks_query: Option<AbortOnDropHandle<()>>,
}

struct Followed {
    /// `None` before the first answer.
    instances: Option<Vec<Instance>>,
    failed: bool,
    /// Of the oldest instance that it has had, so that a redeploy does not make the service younger.
    created: i64,
    requests: Requested,
    nudge: Arc<Notify>,
    _query: AbortOnDropHandle<()>,
}

impl Tracker {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Report>) {
        let (mut reports, mut outdated) = (Vec::new(), true);
        while inbox.recv_many(&mut reports, usize::MAX).await > 0 {
            for report in reports.drain(..) {
                outdated |= self.take(report);
            }
            // With some services unread, a conflict could go to the wrong one.
            let is_complete = self.services.is_some()
                && self.followed.values().all(|followed| followed.instances.is_some() || followed.failed);
            if is_complete && std::mem::take(&mut outdated) {
                self.publish_requests();
            }
            if is_complete && self.failing.is_empty() && !self.followed.values().any(|followed| followed.failed) {
                self.check.pass();
                self.awaiting.clear();
            }
        }
    }

    /// Returns whether requests may have changed.
    fn take(&mut self, report: Report) -> bool {
        match report {
            Report::Targets(targets, check) => {
                self.targets = targets;
                self.awaiting.push(check);
                self.choose_services();
                true
            }
            Report::Services(answer) => {
                let Some(services) = self.unless_failed("services", answer) else { return false };
                // Consul leaves out what a token may not read, and otherwise lists at least itself.
                if services.is_empty() && self.services.as_ref() != Some(&services) {
                    warn!(
                        "Consul shows no service at all; set CONSUL_HTTP_TOKEN to a token with service:read and node:read"
                    );
                }
                self.services = Some(services);
                self.choose_services();
                // The answer does not tell which service changed.
                self.followed
                    .values()
                    .filter(|followed| followed.instances.is_some())
                    .for_each(|followed| followed.nudge.notify_one());
                true
            }
            Report::Checks(answer) => {
                let Some(checks) = self.unless_failed("checks", answer) else { return false };
                let before = std::mem::replace(&mut self.checks, checks.into_iter().collect());
                let changed: BTreeSet<&str> =
                    before.symmetric_difference(&self.checks).map(|check| check.service_name.as_str()).collect();
                let touched =
                    self.followed.iter().filter(|(name, _)| changed.contains("") || changed.contains(name.as_str()));
                touched.for_each(|(_, followed)| followed.nudge.notify_one());
                false
            }
            Report::Instances(name, answer) => self.take_instances(&name, answer),
        }
    }

    fn unless_failed<T>(&mut self, query: &'static str, answer: Result<T, String>) -> Option<T> {
        self.failing.remove(query);
        let fail = |problem| {
            self.failing.insert(query);
            self.check.fail(problem);
        };
        answer.map_err(fail).ok()
    }

    fn take_instances(&mut self, name: &str, answer: Result<Vec<Instance>, String>) -> bool {
        let Some(followed) = self.followed.get_mut(name) else { return false };
        followed.failed = answer.is_err();
        let mut instances = match answer {
            Ok(instances) => instances,
            Err(problem) => {
                // When the agent is away, one report of it is enough.
                if self.failing.is_empty() {
                    self.check.fail(problem);
                }
                return false;
            }
        };
        instances.sort_by_key(|instance| instance.created);
        if followed.instances.as_ref() == Some(&instances) {
            return false;
        }
        followed.created = instances.iter().fold(followed.created, |oldest, instance| oldest.min(instance.created));
        let (endpoints, requests) = interpret(name, followed.created, &instances, self.tag_group.as_deref());
        self.catalog.routing.endpoints.consul.pin().insert(name.to_lowercase().into(), endpoints);
        followed.instances = Some(instances);
        std::mem::replace(&mut followed.requests, requests) != followed.requests
    }

    fn choose_services(&mut self) {
        let is_wanted = |name: &str, tags: &[String]| {
            let name = name.to_lowercase();
            self.targets.iter().any(|target| target.captures(&name).is_some())
                || (self.tag_group.is_some() && tags.iter().any(|tag| tags::may_ask_for_a_route(tag)))
        };
        let services = self.services.iter().flatten();
        let wanted: BTreeSet<&String> = services
            .filter(|(name, tags)| is_wanted(name, tags.as_deref().unwrap_or_default()))
            .map(|(name, _)| name)
            .collect();
        for (gone, _) in self.followed.extract_if(.., |name, _| !wanted.contains(name)) {
            self.catalog.routing.endpoints.consul.pin().remove(gone.to_lowercase().as_str());
        }
        for name in wanted {
            self.followed.entry(name.clone()).or_insert_with(|| {
                let nudge = Arc::<Notify>::default();
                let query = spawn(self.queries.clone().follow_service(name.clone(), nudge.clone()));
                Followed {
                    instances: None,
                    failed: false,
                    created: i64::MAX,
                    requests: Requested::default(),
                    nudge,
                    _query: query,
                }
            });
        }
        if self.checks_query.is_none() && self.followed.len() > self.queries.blocking_turns.available_permits() {
            self.checks_query = Some(spawn(self.queries.clone().follow("/v1/health/state/any", Report::Checks)));
        }
    }

    fn publish_requests(&self) {
        let mut all = Requested::default();
        for Followed { requests, .. } in self.followed.values() {
            all.requests.extend_from_slice(&requests.requests);
            all.invalid.extend_from_slice(&requests.invalid);
        }
        self.catalog.set_requests(Source::Consul, all);
    }
}

/// A failing instance keeps its request, so that its name does not pass to another service.
/// `instances` come oldest first, and the first to ask for a host gives it its policy.
fn interpret(name: &str, created: i64, instances: &[Instance], tag_group: Option<&str>) -> (Vec<Endpoint>, Requested) {
    let (mut endpoints, mut requests) = (Vec::new(), Requested::default());
    let origin = Arc::new(Origin {
        source: Source::Consul,
        created,
        namespace: Box::default(),
        name: name.to_lowercase().into(),
        kind: "Consul service",
    });
    for instance in instances {
        let tagged = tag_group.map(|group| tags::read(&instance.tags, instance.port, group)).unwrap_or_default();
        let names: Vec<Box<str>> = tagged.routes.iter().map(|(host, _)| host.to_string().into()).collect();
        for (host, overrides) in tagged.routes {
            if !requests.requests.iter().any(|request| request.host == host) {
                let service = Template::parse(name).ok().filter(Template::is_literal);
                let target =
                    service.map(|service| Target::Consul { service, tagged_for: Some(host.to_string().into()) });
                requests.requests.push(Arc::new(RouteRequest::new(
                    host,
                    vec![Backend::of(target)],
                    overrides.into(),
                    origin.clone(),
                )));
            }
        }
        for (host, why) in tagged.problems {
            let rejection = Rejection { origin: origin.clone(), host, port: None, cause: Cause::Invalid(why) };
            if !requests.invalid.contains(&rejection) {
                requests.invalid.push(rejection);
            }
        }
        endpoints.extend(instance.ips.iter().filter(|_| instance.is_passing && instance.port != 0).map(|ip| {
            Endpoint {
                address: SocketAddr::new(*ip, instance.port),
                zone: instance.zone.as_deref().map(Into::into),
                condition: Condition::Ready,
                names: names.clone(),
            }
        }));
    }
    (endpoints, requests)
}
