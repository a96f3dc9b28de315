//! The objects that the watches have seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::de::DeserializeOwned;

use super::{
    Context,
    api::Resource,
    endpoints,
    objects::{
        Meta,
        core::{EndpointSlice, Ingress, IngressClass, Namespace, Service},
        gateway::{GROUP, Gateway, GatewayClass, ReferenceGrant, TlsRoute},
        strimzi::Kafka,
    },
};
use crate::route::endpoints::EndpointStore;

#[derive(Default)]
pub struct Cluster {
    /// How many watches that routes depend on have yet to finish their first list.
    pub unlisted: usize,
    pub services: Store<Service>,
    pub slices: Store<EndpointSlice>,
    /// The names of each Service's slices, by its key in the endpoint store.
    pub slices_of: BTreeMap<Box<str>, BTreeSet<String>>,
    pub namespaces: Store<Namespace>,
    pub kafkas: Store<Kafka>,
    pub gateway_classes: Store<GatewayClass>,
    pub gateways: Store<Gateway>,
    pub tls_routes: Store<TlsRoute>,
    pub grants: Store<ReferenceGrant>,
    pub ingress_classes: Store<IngressClass>,
    pub ingresses: Store<Ingress>,
}

/// By namespace, then name.
pub struct Store<K> {
    objects: BTreeMap<String, BTreeMap<String, Arc<K>>>,
    /// The API version that they were read in.
    pub version: &'static str,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), version: "v1" }
    }
}

impl<K: Kind> Store<K> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        self.objects.get(namespace)?.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<K>> {
        self.objects.values().flat_map(BTreeMap::values)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = &Arc<K>> + use<'_, K> {
        self.objects.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    pub fn insert(&mut self, object: Arc<K>) -> Option<Arc<K>> {
        let Meta { namespace, name, .. } = object.meta();
        self.objects.entry(namespace.clone()).or_default().insert(name.clone(), object.clone())
    }

    fn remove(&mut self, Meta { namespace, name, .. }: &Meta) -> Option<Arc<K>> {
        let names = self.objects.get_mut(namespace)?;
        let removed = names.remove(name);
        if names.is_empty() {
            self.objects.remove(namespace);
        }
        removed
    }
}

pub trait Kind: DeserializeOwned + PartialEq + Send + Sync + 'static {
    const RESOURCE: &'static Resource;
    /// Whether it needs a CRD, which may be missing.
    const IS_CUSTOM: bool = false;
    /// What is lost if namespaced RBAC does not allow reading this cluster-scoped kind.
    const WITHOUT_IT: Option<&'static str> = None;
    /// Whether we write its status, for which we need its latest resource version.
    const HAS_OUR_STATUS: bool = false;

    fn meta(&self) -> &Meta;
    fn store(cluster: &mut Cluster) -> &mut Store<Self>;

    /// Returns whether routes may have changed.
    fn changed(_: &mut Cluster, _: &EndpointStore, _old: Option<&Self>, _new: Option<&Self>) -> bool {
        true
    }
}

macro_rules! kind {
    ($type:ty, $store:ident, $group:expr, $versions:expr, $plural:expr, $kind:expr, $namespaced:expr $(, $item:item)*) => {
        impl Kind for $type {
            const RESOURCE: &'static Resource =
                &Resource { group: $group, versions: &$versions, plural: $plural, kind: $kind, namespaced: $namespaced };

            fn meta(&self) -> &Meta {
                &self.metadata
            }

            fn store(cluster: &mut Cluster) -> &mut Store<Self> {
                &mut cluster.$store
            }

            $($item)*
        }
    };
}

const NAMESPACED: bool = true;
const CLUSTER_WIDE: bool = false;

kind! { Service, services, "", ["v1"], "services", "Service", NAMESPACED,
    fn changed(cluster: &mut Cluster, endpoints: &EndpointStore, old: Option<&Self>, new: Option<&Self>) -> bool {
        if let Some(Self { metadata, .. }) = new.or(old) {
            endpoints::publish(cluster, endpoints, &metadata.namespace, &metadata.name);
        }
        true
    }
}
kind! { EndpointSlice, slices, "discovery.k8s.io", ["v1"], "endpointslices", "EndpointSlice", NAMESPACED,
    fn changed(cluster: &mut Cluster, endpoints: &EndpointStore, old: Option<&Self>, new: Option<&Self>) -> bool {
        endpoints::slice_changed(cluster, endpoints, old, new);
        false
    }
}
kind! { Namespace, namespaces, "", ["v1"], "namespaces", "Namespace", CLUSTER_WIDE,
    const WITHOUT_IT: Option<&'static str> = Some("a Gateway's namespace selector can match only kubernetes.io/metadata.name");
}
kind! { Kafka, kafkas, "kafka.strimzi.io", ["v1", "v1beta2"], "kafkas", "Kafka", NAMESPACED,
    const IS_CUSTOM: bool = true;
}
kind! { GatewayClass, gateway_classes, GROUP, ["v1", "v1beta1"], "gatewayclasses", "GatewayClass", CLUSTER_WIDE,
    const IS_CUSTOM: bool = true;,
    const HAS_OUR_STATUS: bool = true;,
    const WITHOUT_IT: Option<&'static str> = Some("no Gateway or TLSRoute is served");
}
kind! { Gateway, gateways, GROUP, ["v1", "v1beta1"], "gateways", "Gateway", NAMESPACED,
    const IS_CUSTOM: bool = true;,
    const HAS_OUR_STATUS: bool = true;
}
kind! { TlsRoute, tls_routes, GROUP, ["v1", "v1alpha3", "v1alpha2"], "tlsroutes", "TLSRoute", NAMESPACED,
    const IS_CUSTOM: bool = true;,
    const HAS_OUR_STATUS: bool = true;
}
kind! { ReferenceGrant, grants, GROUP, ["v1", "v1beta1"], "referencegrants", "ReferenceGrant", NAMESPACED,
    const IS_CUSTOM: bool = true;
}
kind! { IngressClass, ingress_classes, "networking.k8s.io", ["v1"], "ingressclasses", "IngressClass", CLUSTER_WIDE,
    const WITHOUT_IT: Option<&'static str> = Some("no Ingress is served");
}
kind! { Ingress, ingresses, "networking.k8s.io", ["v1"], "ingresses", "Ingress", NAMESPACED,
    const HAS_OUR_STATUS: bool = true;
}

impl Context {
    pub(super) fn apply<K: Kind>(&self, object: K) {
        let (mut cluster, new) = (self.cluster.lock(), Arc::new(object));
        let old = K::store(&mut cluster).insert(new.clone());
        let is_newer = |old: &K| K::HAS_OUR_STATUS && old.meta().resource_version.0 != new.meta().resource_version.0;
        if old.as_deref().is_none_or(|old| *old != *new || is_newer(old)) {
            self.announce(&mut cluster, old.as_deref(), Some(&new));
        }
    }

    pub(super) fn delete<K: Kind>(&self, meta: &Meta) {
        let mut cluster = self.cluster.lock();
        if let Some(old) = K::store(&mut cluster).remove(meta) {
            self.announce(&mut cluster, Some(&*old), None);
        }
    }

    /// Makes `objects` all that there is of their kind, in one namespace or in the cluster.
    pub(super) fn replace<K: Kind>(&self, namespace: Option<&str>, objects: Vec<K>) {
        let key = |object: &K| (object.meta().namespace.clone(), object.meta().name.clone());
        let listed: BTreeSet<_> = objects.iter().map(key).collect();
        // New ones first, so that a Service whose slice was replaced is never without endpoints.
        objects.into_iter().for_each(|object| self.apply(object));
        let is_gone = |object: &&Arc<K>| {
            namespace.is_none_or(|only| only == object.meta().namespace) && !listed.contains(&key(object))
        };
        let gone: Vec<_> = K::store(&mut self.cluster.lock()).all().filter(is_gone).cloned().collect();
        gone.iter().for_each(|object| self.delete::<K>(object.meta()));
    }

    fn announce<K: Kind>(&self, cluster: &mut Cluster, old: Option<&K>, new: Option<&K>) {
        if K::changed(cluster, &self.catalog.routing.endpoints, old, new) {
            self.objects_changed.notify_one();
        }
    }
}
