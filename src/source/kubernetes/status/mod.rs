//! Writes status and Events to the cluster.
//!
//! Every gateway routes by itself; only the holder of the Lease writes, and only what differs from
//! what the cluster has. At rest it writes nothing but the Lease.

mod addresses;
mod conditions;
mod events;
mod gateway_api;
mod lease;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::watch::Receiver, time::sleep};

pub use addresses::Publish;
pub use lease::Election;

use super::{
    api::{Api, ApiError, Collection},
    objects::Meta,
    translate::{Located, Translation},
};
use crate::{catalog::Catalog, model::address::Address, telemetry::readiness::Check};

const CONCURRENT_WRITES: usize = 8;
/// Lets the objects of one `kubectl apply` arrive together.
const SETTLE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A status that an object should have and does not.
struct Update<'a> {
    collection: &'a Collection,
    meta: &'a Meta,
    status: Value,
}

pub struct Writer {
    pub api: Api,
    pub catalog: Arc<Catalog>,
    pub translations: Receiver<Arc<Translation>>,
    pub addresses: Receiver<Option<Vec<Address>>>,
    pub expects_address: bool,
    pub check: Check,
}

impl Writer {
    pub async fn run(mut self, mut leading: Receiver<bool>) {
        if self.translations.changed().await.is_err() {
            return;
        }
        while leading.wait_for(|leading| *leading).await.is_ok() {
            tokio::select! {
                () = self.lead() => {}
                _ = leading.wait_for(|leading| !leading) => {}
            }
            self.check.pass();
        }
    }

    async fn lead(&mut self) {
        let (mut tables, mut events) = (self.catalog.changes(), events::Events::default());
        // The versions that our own writes have replaced, whose successors the watch has yet to bring.
        let mut replaced = HashMap::new();
        loop {
            let (translation, table) =
                (self.translations.borrow_and_update().clone(), self.catalog.routing.table.load_full());
            let addresses = self.addresses.borrow_and_update().clone();
            tables.mark_unchanged();
            let mut updates =
                gateway_api::updates(&translation, &table.rejections, addresses.as_deref(), self.expects_address);
            updates.extend(ingress_updates(&translation, addresses.as_deref().unwrap_or_default()));
            let written = self.write(updates, &mut replaced).await;
            let result = written.and(events.write(&self.api, &translation, &table.rejections).await);
            drop((translation, table));
            match &result {
                Ok(()) => self.check.pass(),
                Err(error) => self.check.fail(error.to_string()),
            }
            tokio::select! {
                Ok(()) = self.translations.changed() => {}
                Ok(()) = self.addresses.changed() => {}
                Ok(()) = tables.changed() => {}
                () = sleep(RETRY_AFTER), if result.is_err() => {}
            }
            sleep(SETTLE).await;
        }
    }

    async fn write(&self, updates: Vec<Update<'_>>, replaced: &mut HashMap<String, String>) -> Result<(), ApiError> {
        let before = std::mem::take(replaced);
        let mut writes = Vec::new();
        for Update { collection, meta, status } in updates {
            let version = &meta.resource_version.0;
            let is_outdated = before.get(&meta.uid) == Some(version);
            writes.push(async move {
                // With the version in it, the patch cannot undo what another controller wrote meanwhile.
                let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
                let is_replaced = is_outdated
                    || match self.api.patch(collection, &meta.name, "/status", &patch).await {
                        Ok(written) => written["metadata"]["resourceVersion"] != *version,
                        Err(ApiError::Conflict | ApiError::NotFound) => true,
                        Err(error) => return Err(error),
                    };
                Ok(is_replaced.then(|| (meta.uid.clone(), version.clone())))
            });
        }
        let mut result = Ok(());
        for written in stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect::<Vec<_>>().await {
            result = result.and(written.map(|version| replaced.extend(version)));
        }
        result
    }
}

fn ingress_updates<'a>(translation: &'a Translation, addresses: &[Address]) -> Vec<Update<'a>> {
    let wanted: Vec<_> = addresses.iter().map(addresses::as_ingress).collect();
    let outdated = translation
        .ingresses
        .iter()
        .filter(|Located { item: ingress, .. }| !wanted.is_empty() && ingress.status.load_balancer.ingress != wanted);
    outdated
        .map(|Located { collection, item: ingress }| Update {
            collection,
            meta: &ingress.metadata,
            status: json!({"loadBalancer": {"ingress": wanted}}),
        })
        .collect()
}
