//! Routes from Ingresses of our class. Only hosts count: paths cannot be seen through TLS.

use std::{collections::BTreeMap, sync::Arc};

use super::{Translator, locate};
use crate::{
    model::{
        problem::Problem,
        request::{Backend, Origin, RouteRequest},
        target::{ServicePort, Target},
        text::quoted,
    },
    source::kubernetes::objects::{
        core::{DEFAULT_CLASS, Ingress, IngressBackend, IngressClass, LEGACY_CLASS, PASSTHROUGH},
        source_ranges,
    },
};

const CONTROLLER: &str = "snigate.io/ingress";

impl Translator<'_> {
    pub(super) fn ingresses(&mut self) {
        let classes = &self.cluster.ingress_classes;
        // As in Kubernetes itself, the newest of several default classes counts.
        let defaults = classes.all().filter(|class| class.metadata.annotations.is_true(DEFAULT_CLASS));
        let default = defaults.max_by_key(|class| class.metadata.creation_timestamp.as_ref());
        for ingress in self.cluster.ingresses.all() {
            let named = ingress.spec.ingress_class_name.as_deref().or(ingress.metadata.annotations.get(LEGACY_CLASS));
            let is_ours = |class: &Arc<IngressClass>| {
                class.spec.controller == CONTROLLER && self.is_our_group(class.metadata.setting("group"))
            };
            if named.map_or(default, |name| classes.get("", name)).is_some_and(is_ours) {
                self.ingress(ingress);
                self.out.ingresses.push(locate(&self.cluster.ingresses, ingress, ingress.clone()));
            }
        }
    }

    fn ingress(&mut self, ingress: &Ingress) {
        let (meta, origin) = (&ingress.metadata, self.origin(&self.cluster.ingresses, ingress));
        let own = self.overrides(&origin, meta.settings(), &[], None);
        let overrides = self.restricted(&origin, &own, source_ranges::in_annotations(&meta.annotations));
        if ingress.spec.tls.is_empty()
            && !meta.annotations.iter().any(|(key, _)| key.ends_with(PASSTHROUGH) && meta.annotations.is_true(key))
        {
            let message = "this Ingress has no `tls` and no passthrough annotation, so it looks like plain HTTP, but snigate only \
                           passes TLS through; if the backend speaks TLS, add `tls` with its hosts, and otherwise use another class";
            self.notice(&origin, "NotPassthrough", message.into());
        }
        for (text, paths) in paths_by_host(ingress) {
            let Some(host) = self.host(&origin, text) else { continue };
            let Some(&(path, backend)) = paths.iter().find(|(path, _)| matches!(*path, "" | "/")).or(paths.first())
            else {
                self.reject(
                    &origin,
                    text,
                    Problem::new(format!("the rule for {host} has no backend"), "add a path, or a defaultBackend"),
                );
                continue;
            };
            let target = self.ingress_target(&origin, backend);
            if paths.iter().any(|(_, other)| *other != backend) {
                let used = target.as_ref().map_or("no Service".into(), Target::to_string);
                let message = format!(
                    "paths cannot be seen through TLS, so all of {host} goes to {used}, the backend of path {}; give each backend its own host",
                    quoted(path)
                );
                self.notice(&origin, "PathsIgnored", message);
            }
            self.request(RouteRequest::new(host, vec![Backend::of(target)], overrides.clone(), origin.clone()));
        }
    }

    fn ingress_target(&mut self, origin: &Arc<Origin>, backend: &IngressBackend) -> Option<Target> {
        let Some(service) = &backend.service else {
            self.notice(origin, "InvalidKind", "only a Service can be a backend".into());
            return None;
        };
        let port = service
            .port
            .number
            .map_or_else(|| ServicePort::Name(service.port.name.as_str().into()), ServicePort::Number);
        if let Err(bad) = self.check_backend(&origin.namespace, &service.name, &port) {
            self.notice(origin, bad.reason, bad.problem.to_string());
        }
        Target::service(&origin.namespace, &service.name, port)
    }
}

fn paths_by_host(Ingress { spec, .. }: &Ingress) -> BTreeMap<&str, Vec<(&str, &IngressBackend)>> {
    let mut hosts: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    if spec.rules.is_empty() && spec.default_backend.is_some() {
        hosts.insert("*", Vec::new());
    }
    for rule in &spec.rules {
        let paths = rule.http.paths.iter().map(|path| (path.path.as_str(), &path.backend));
        hosts.entry(if rule.host.is_empty() { "*" } else { &rule.host }).or_default().extend(paths);
    }
    for paths in hosts.values_mut().filter(|paths| paths.is_empty()) {
        paths.extend(spec.default_backend.as_ref().map(|backend| ("/", backend)));
    }
    hosts
}
