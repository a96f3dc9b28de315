//! From the instances of one service to its endpoints, and to the routes that its tags ask for.

use std::{net::SocketAddr, sync::Arc};

use super::{instance::Instance, tags};
use crate::{
    catalog::Requested,
    model::{
        host::Template,
        request::{Backend, Cause, Origin, Rejection, RouteRequest, Source},
        target::Target,
    },
    route::endpoints::{Condition, Endpoint},
};

/// A failing instance still asks for its hosts, so that they do not pass to another service.
/// `instances` come oldest first, and the first to ask for a host gives it its policy.
pub fn interpret(
    name: &str,
    created: i64,
    instances: &[Instance],
    tag_group: Option<&str>,
) -> (Vec<Endpoint>, Requested) {
    let (mut endpoints, mut requested) = (Vec::new(), Requested::default());
    let origin = Arc::new(Origin {
        source: Source::Consul,
        created,
        namespace: Box::default(),
        name: name.to_lowercase().into(),
        kind: "Consul service",
    });
    let service = Template::parse(name).ok().filter(Template::is_literal);
    for instance in instances {
        let tagged = tag_group.map(|group| tags::read(&instance.tags, instance.port, group)).unwrap_or_default();
        let names: Vec<Box<str>> = tagged.routes.iter().map(|(host, _)| host.to_string().into()).collect();
        for (host, overrides) in tagged.routes {
            if requested.requests.iter().any(|request| request.host == host) {
                continue;
            }
            let tagged_for = Some(host.to_string().into());
            let backend = Backend::of(service.clone().map(|service| Target::Consul { service, tagged_for }));
            requested.requests.push(Arc::new(RouteRequest::new(host, vec![backend], overrides.into(), origin.clone())));
        }
        for (host, why) in tagged.problems {
            let rejection = Rejection { origin: origin.clone(), host, port: None, cause: Cause::Invalid(why) };
            if !requested.invalid.contains(&rejection) {
                requested.invalid.push(rejection);
            }
        }
        if instance.is_passing && instance.port != 0 {
            endpoints.extend(instance.ips.iter().map(|ip| Endpoint {
                address: SocketAddr::new(*ip, instance.port),
                zone: instance.zone.as_deref().map(Into::into),
                condition: Condition::Ready,
                names: names.clone(),
            }));
        }
    }
    (endpoints, requested)
}
