//! Lists live connections, in steps short enough that no traffic waits on them.

use std::{net::SocketAddr, sync::Arc};

use ipnet::IpNet;

use super::{Proxy, slab::Handle, stage::Session, worker::Worker};
use crate::{
    api::{report::ConnectionInfo, request::Selection},
    model::{
        host::HostPattern,
        parse::{self, Parsed},
    },
};

const PLACES_PER_JOB: usize = 256;

/// A connection matches if it meets every part that is given.
#[derive(Debug, Default)]
pub struct Filter {
    /// Its `route` label, or a host that covers the name that it asked for.
    pub route: Option<HostPattern>,
    pub client: Option<AddressFilter>,
    pub endpoint: Option<AddressFilter>,
}

#[derive(Debug)]
pub struct AddressFilter {
    network: IpNet,
    port: Option<u16>,
}

impl AddressFilter {
    /// An address, an address with a port, or a CIDR.
    pub fn parse(text: &str) -> Parsed<Self> {
        match text.trim().parse::<SocketAddr>() {
            Ok(address) => Ok(Self { network: address.ip().to_canonical().into(), port: Some(address.port()) }),
            Err(_) => Ok(Self { network: parse::network(text)?, port: None }),
        }
    }

    fn matches(&self, address: SocketAddr) -> bool {
        self.network.contains(&address.ip()) && self.port.is_none_or(|port| port == address.port())
    }
}

impl Filter {
    pub fn parse(selection: &Selection) -> Parsed<Self> {
        Ok(Self {
            route: selection.route.as_deref().map(parse::host).transpose()?,
            client: selection.client.as_deref().map(AddressFilter::parse).transpose()?,
            endpoint: selection.endpoint.as_deref().map(AddressFilter::parse).transpose()?,
        })
    }

    pub(super) fn matches(&self, session: &Session) -> bool {
        let is_of_route = |route: &HostPattern| match (route, &session.info.name) {
            // `*` names the catch-all route, not every connection.
            (HostPattern::Any, _) | (_, None) => *route == HostPattern::Any && &*session.slot.route.label == "*",
            (_, Some(name)) => route.matches(name),
        };
        self.route.as_ref().is_none_or(is_of_route)
            && self.client.as_ref().is_none_or(|client| client.matches(session.info.address))
            && self.endpoint.as_ref().is_none_or(|endpoint| endpoint.matches(session.endpoint.address))
    }
}

impl Proxy {
    pub async fn list(&self, filter: Arc<Filter>) -> Vec<ConnectionInfo> {
        self.collect(move |worker, _, session| {
            let [to_backend_bytes, to_client_bytes] = session.relay.delivered();
            filter.matches(session).then(|| ConnectionInfo {
                client: session.info.address,
                name: session.info.name.as_ref().map(|name| name.as_str().into()),
                route: session.slot.route.label.clone(),
                endpoint: session.endpoint.address,
                worker: worker.context.worker,
                age_seconds: worker.context.now.since(session.info.accepted).as_secs_f64(),
                idle_seconds: worker.context.now.since(session.last_progress).as_secs_f64(),
                to_backend_bytes,
                to_client_bytes,
            })
        })
        .await
    }

    /// What `pick` makes of each established connection.
    pub(super) async fn collect<T: Send + 'static>(
        &self,
        pick: impl Fn(&Worker, Handle, &Session) -> Option<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        let mut all = Vec::new();
        for mailbox in &self.mailboxes {
            let extent = mailbox.ask(|worker| worker.extent()).await;
            for first in (0..extent).step_by(PLACES_PER_JOB) {
                let pick = pick.clone();
                let step = move |worker: &mut Worker| -> Vec<T> {
                    worker
                        .sessions(first..first + PLACES_PER_JOB)
                        .filter_map(|(handle, session)| pick(worker, handle, session))
                        .collect()
                };
                all.extend(mailbox.ask(step).await);
            }
        }
        all
    }
}
