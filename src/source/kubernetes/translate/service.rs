//! Routes from Services that are annotated with their hosts, or their pods'.

use std::sync::Arc;

use super::{Translator, pods::Exposed, port_numbers};
use crate::{
    model::{
        problem::Problem,
        request::{Backend, Role, RouteRequest},
        target::{ServicePort, Target},
        text::list_items,
    },
    source::kubernetes::objects::{
        core::{POD_HOST, Service},
        source_ranges,
    },
};

const HOST_LISTS: [&str; 2] = ["host", POD_HOST];

impl Translator<'_> {
    pub(super) fn services(&mut self) {
        for service in self.cluster.services.all() {
            let meta = &service.metadata;
            if HOST_LISTS.iter().any(|name| meta.setting(name).is_some())
                && self.settings.watches(&meta.namespace)
                && self.is_our_group(meta.setting("group"))
            {
                self.service(service);
            }
        }
    }

    fn service(&mut self, service: &Service) {
        let (meta, origin) = (&service.metadata, self.origin(&self.cluster.services, service));
        let own = self.overrides(&origin, meta.settings(), &["host", POD_HOST, "port", "group"], None);
        let ranges = source_ranges::of_load_balancer(&service.spec.load_balancer_source_ranges);
        let overrides = self.restricted(&origin, &own, source_ranges::in_annotations(&meta.annotations).chain(ranges));
        let port = chosen_port(service).and_then(|port| match self.check_backend(&meta.namespace, &meta.name, &port) {
            Ok(()) => Ok(port),
            Err(bad) => Err(bad.problem),
        });
        for name in HOST_LISTS {
            if meta.setting(name).is_some_and(|hosts| list_items(hosts).next().is_none()) {
                let cause = format!("the annotation snigate.io/{name} is empty");
                self.reject(&origin, "", Problem::new(cause, "list the Service's hosts in it"));
            }
        }

        let exposed = Exposed { service, origin: &origin, overrides: &overrides, port: &port };
        let mut role = Role::Plain;
        if let Some(annotation) = meta.setting(POD_HOST) {
            self.pod_hosts(&exposed, annotation);
            role = Role::Bootstrap { listener: Arc::default() };
        }
        for text in list_items(meta.setting("host").unwrap_or_default()) {
            let Some(host) = self.host(&origin, text) else { continue };
            if let Err(problem) = &port {
                self.reject(&origin, &host.to_string(), problem.clone().about(format!("{host} is not served")));
            }
            // It keeps the name even so, or a mistake would hand its clients to another team.
            let target = port.clone().ok().and_then(|port| Target::service(&meta.namespace, &meta.name, port));
            self.request(RouteRequest { role: role.clone(), ..exposed.request(host, Some(Backend::of(target))) });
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
