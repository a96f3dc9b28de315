//! Applies what the watches see to our copy of the cluster, and passes each change on.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    cluster::{Cluster, Kind},
    objects::Meta,
};
use crate::catalog::Catalog;

pub struct Mirror {
    pub cluster: Mutex<Cluster>,
    pub catalog: Arc<Catalog>,
    /// Notified when the objects must be translated again.
    pub changed: Notify,
}

impl Mirror {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { cluster: Mutex::default(), catalog, changed: Notify::new() }
    }

    pub fn apply<K: Kind>(&self, object: K) {
        let (mut cluster, new) = (self.cluster.lock(), Arc::new(object));
        let (store, meta) = (K::store(&mut cluster), new.meta());
        if let Some(old) = store.get(&meta.namespace, &meta.name) {
            let needs_new_version = K::HAS_OUR_STATUS && old.meta().resource_version.0 != meta.resource_version.0;
            if *old == new && !needs_new_version {
                return;
            }
        }
        let old = store.insert(new.clone());
        self.announce(&mut cluster, old.as_ref(), Some(&new));
    }

    pub fn delete<K: Kind>(&self, meta: &Meta) {
        let mut cluster = self.cluster.lock();
        if let Some(old) = K::store(&mut cluster).remove(meta) {
            self.announce(&mut cluster, Some(&old), None);
        }
    }

    /// Makes `objects` all that there is of their kind, in one namespace or in the cluster.
    pub fn replace<K: Kind>(&self, namespace: Option<&str>, objects: Vec<K>) {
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

    fn announce<K: Kind>(&self, cluster: &mut Cluster, old: Option<&Arc<K>>, new: Option<&Arc<K>>) {
        if K::changed(cluster, &self.catalog, old, new) {
            self.changed.notify_one();
        }
    }
}
