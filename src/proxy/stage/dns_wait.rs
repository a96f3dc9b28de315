//! Wakes the connections that wait for a DNS answer.

use foldhash::{HashMap, HashSet};

use super::Context;
use crate::{
    model::host::HostName,
    proxy::{slab::Handle, worker::Worker},
    route::dns::DnsQuery,
};

/// Who waits for which name. Each answer has a client ask for its other names again, hence the set.
pub type DnsWaiters = HashMap<HostName, HashSet<Handle>>;

impl Context {
    /// Whether the connection will be advanced once the name is answered.
    pub(super) fn await_dns(&mut self, handle: Handle, query: &DnsQuery) -> bool {
        if !self.dns_waiters.contains_key(&query.name) {
            let (proxy, index, name) = (self.proxy.clone(), self.worker, query.name.clone());
            let wake = move |Worker { context, .. }: &mut Worker| {
                context.runnable.extend(context.dns_waiters.remove(&name).into_iter().flatten());
            };
            if !self.proxy.routing.dns.ask(query.clone(), move || proxy.mailboxes[index].post(wake)) {
                return false;
            }
        }
        self.dns_waiters.entry(query.name.clone()).or_default().insert(handle);
        true
    }
}
