//! Routes from Services that are annotated with their hosts.

use super::{Translator, port_numbers};
use crate::{
    model::{
        problem::Problem,
        request::{Backend, RouteRequest},
        target::{ServicePort, Target},
        text::list_items,
    },
    source::kubernetes::objects::{core::Service, source_ranges},
};

impl Translator<'_> {
    pub(super) fn services(&mut self) {
        for service in self.cluster.services.all() {
            let meta = &service.metadata;
            if let Some(hosts) = meta.setting("host")
                && self.settings.watches(&meta.namespace)
                && self.is_our_group(meta.setting("group"))
            {
                self.service(service, hosts);
            }
        }
    }

    fn service(&mut self, service: &Service, hosts: &str) {
        let (meta, origin) = (&service.metadata, self.origin(&self.cluster.services, service));
        let own = self.overrides(&origin, meta.settings(), &["host", "port", "group"], None);
        let ranges = source_ranges::of_load_balancer(&service.spec.load_balancer_source_ranges);
        let overrides = self.restricted(&origin, &own, source_ranges::in_annotations(&meta.annotations).chain(ranges));
        let port = chosen_port(service).and_then(|port| match self.check_backend(&meta.namespace, &meta.name, &port) {
            Ok(()) => Ok(port),
            Err(bad) => Err(bad.problem),
        });
        if list_items(hosts).next().is_none() {
            self.reject(
                &origin,
                "",
                Problem::new("the annotation snigate.io/host is empty", "list the Service's hosts in it"),
            );
        }
        for text in list_items(hosts) {
            let Some(host) = self.host(&origin, text) else { continue };
            if let Err(problem) = &port {
                self.reject(&origin, &host.to_string(), problem.clone().about(format!("{host} is not served")));
            }
            // It keeps the name even so, or a mistake would hand its clients to another team.
            let target = port.clone().ok().and_then(|port| Target::service(&meta.namespace, &meta.name, port));
            self.request(RouteRequest::new(host, vec![Backend::of(target)], overrides.clone(), origin.clone()));
        }
    }
}

fn chosen_port(service: &Service) -> Result<ServicePort, Problem> {
    match (service.metadata.setting("port"), &service.tcp_ports().collect::<Vec<_>>()[..]) {
        (Some(text), _) => {
            Ok(text.parse().map_or_else(|_| ServicePort::Name(text.to_ascii_lowercase().into()), ServicePort::Number))
        }
        (None, [only]) => Ok(ServicePort::Number(only.port)),
        (None, []) => Err(Problem::new("the Service has no TCP port", "add one")),
        (None, _) => Err(Problem::new(
            "the Service has several ports",
            format!("set snigate.io/port to one of [{}]", port_numbers(service)),
        )),
    }
}
