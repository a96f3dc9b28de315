//! The pool of clients that have not finished their hello, or that wait for DNS.
//!
//! It is bounded in number and bytes. When it is full the oldest goes, so clients that never finish
//! cannot keep a good one out.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed};

use foldhash::{HashMap, HashSet};

use super::{
    preread::Preread,
    slab::Handle,
    worker::{Stage, Worker},
};
use crate::{
    model::{host::HostName, outcome::Reason},
    route::dns::DnsQuery,
    sys::clock::Tick,
};

#[derive(Default)]
pub struct Pending {
    oldest_first: BTreeSet<(Tick, Handle)>,
    bytes: usize,
    /// Who waits for which DNS name. Each answer has a client ask for the others again, hence the set.
    lookups: HashMap<HostName, HashSet<Handle>>,
}

impl Worker {
    pub fn keep_pending(&mut self, handle: Handle, preread: Preread, deadline: Tick) {
        self.pending.oldest_first.insert((preread.info.accepted, handle));
        self.pending.bytes += preread.received.capacity();
        self.proxy.pending_hellos.fetch_add(1, Relaxed);
        self.connections.put(handle, Stage::Preread(preread));
        self.connections.set_deadline(handle, Some(deadline));
        self.trim_pending();
    }

    pub fn leave_pending(&mut self, handle: Handle, preread: &Preread) {
        self.pending.oldest_first.remove(&(preread.info.accepted, handle));
        self.pending.bytes -= preread.received.capacity();
        self.proxy.pending_hellos.fetch_sub(1, Relaxed);
    }

    /// The pool borrows the descriptors of connections that are not open, so each new one may call some back.
    pub fn reclaim_descriptors(&mut self) {
        let room = self.proxy.limits.hello_room().0 * self.proxy.mailboxes.len();
        if self.proxy.pending_hellos() > room {
            self.trim_pending();
            let others = self.proxy.mailboxes.iter().enumerate().filter(|(index, _)| *index != self.index);
            others.for_each(|(_, mailbox)| mailbox.post(Self::trim_pending));
        }
    }

    fn trim_pending(&mut self) {
        let (count, bytes) = self.proxy.limits.hello_room();
        while (self.pending.oldest_first.len() > count || self.pending.bytes > bytes)
            && let Some(&(_, oldest)) = self.pending.oldest_first.first()
            && let Some(Stage::Preread(preread)) = self.take(oldest)
        {
            let hint = "too many clients have not finished their hello, so the oldest made room; look for a flood";
            self.refuse(oldest, preread.info, None, Reason::HelloTimeout.because(hint));
        }
    }

    /// Whether the connection will get another turn once the name is answered.
    pub fn await_dns(&mut self, handle: Handle, query: &DnsQuery) -> bool {
        if !self.pending.lookups.contains_key(&query.name) {
            let (proxy, index, name) = (self.proxy.clone(), self.index, query.name.clone());
            let wake = move |worker: &mut Worker| {
                worker.runnable.extend(worker.pending.lookups.remove(&name).into_iter().flatten());
            };
            if !self.proxy.routing.dns.ask(query.clone(), move || proxy.mailboxes[index].post(wake)) {
                return false;
            }
        }
        self.pending.lookups.entry(query.name.clone()).or_default().insert(handle);
        true
    }
}
