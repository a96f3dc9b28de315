//! Finds the endpoints whose address has passed to another pod.
//!
//! A pod that is terminating, or whose Node is down, stays in its Services' slices after its address was given back.
//! Such an endpoint is dialled when its route has no other, and one broker's clients would then reach another.
//!
//! A ready endpoint is never doubted, so nobody can take a healthy route down by listing its address.

use std::{net::IpAddr, sync::Arc};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::objects::core::{EndpointSlice, SliceEndpoint};
use crate::model::text::printable;

/// Every slice's endpoints, by address.
#[derive(Default)]
pub struct AddressIndex(HashMap<IpAddr, SmallVec<[Listing; 1]>>);

struct Listing {
    slice: Arc<EndpointSlice>,
    place: usize,
}

/// How sure it is that a pod has its address, surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tenure {
    Ready,
    Unready,
    Terminating,
    TerminatingAndNotServing,
}

impl AddressIndex {
    pub fn add(&mut self, slice: &Arc<EndpointSlice>) {
        for (place, endpoint) in slice.endpoints.iter().enumerate() {
            if let Some(ip) = endpoint.ip() {
                self.0.entry(ip).or_default().push(Listing { slice: slice.clone(), place });
            }
        }
    }

    pub fn remove(&mut self, slice: &Arc<EndpointSlice>) {
        for ip in slice.endpoints.iter().filter_map(SliceEndpoint::ip) {
            let Some(listings) = self.0.get_mut(&ip) else { continue };
            listings.retain(|listing| !Arc::ptr_eq(&listing.slice, slice));
            if listings.is_empty() {
                self.0.remove(&ip);
            }
        }
    }

    /// The slices with an endpoint that can become stale, or stop being so, when `slice` comes or goes.
    pub fn affected_by<'a>(&'a self, slice: &'a EndpointSlice) -> impl Iterator<Item = &'a EndpointSlice> {
        let sharing = slice.endpoints.iter().flat_map(|endpoint| self.sharing_address(endpoint));
        sharing.filter(|listing| tenure(listing.endpoint()) != Tenure::Ready).map(|listing| &*listing.slice)
    }

    /// Who would answer in the endpoint's place on this port. Of two pods with an equal hold on it, both are doubted.
    pub fn taken_by(&self, slice: &EndpointSlice, endpoint: &SliceEndpoint, port: u16) -> Option<String> {
        if tenure(endpoint) == Tenure::Ready {
            return None;
        }
        let rivals = self.sharing_address(endpoint).iter().filter(|rival| {
            tenure(rival.endpoint()) <= tenure(endpoint)
                && rival.is_another_pod_than(slice, endpoint)
                && rival.cannot_share_with(endpoint, port)
        });
        rivals.map(|rival| printable(&rival.describe())).min()
    }

    fn sharing_address(&self, endpoint: &SliceEndpoint) -> &[Listing] {
        endpoint.ip().and_then(|ip| self.0.get(&ip)).map_or(&[], SmallVec::as_slice)
    }
}

impl Listing {
    fn endpoint(&self) -> &SliceEndpoint {
        &self.slice.endpoints[self.place]
    }

    /// Pods are told apart by name: a StatefulSet's new pod of the same name is the same broker.
    fn is_another_pod_than(&self, slice: &EndpointSlice, endpoint: &SliceEndpoint) -> bool {
        match (self.endpoint().pod(&self.slice), endpoint.pod(slice)) {
            (Some(ours), Some(theirs)) => ours != theirs,
            // Slices that were written by hand name no pod, but no pod is both terminating and not.
            (None, None) => self.endpoint().is_terminating() != endpoint.is_terminating(),
            _ => false,
        }
    }

    /// Pods on the host's network share their Node's address, each with ports of its own.
    fn cannot_share_with(&self, endpoint: &SliceEndpoint, port: u16) -> bool {
        let nodes = (&self.endpoint().node_name, &endpoint.node_name);
        let is_on_another_node = matches!(nodes, (Some(ours), Some(theirs)) if ours != theirs);
        is_on_another_node || self.slice.ports.iter().any(|ours| ours.port == Some(port))
    }

    fn describe(&self) -> String {
        match self.endpoint().pod(&self.slice) {
            Some((namespace, name)) => format!("pod {namespace}/{name}"),
            None => format!("a pod of EndpointSlice {}/{}", self.slice.metadata.namespace, self.slice.metadata.name),
        }
    }
}

fn tenure(endpoint: &SliceEndpoint) -> Tenure {
    match (endpoint.is_terminating(), endpoint.is_serving()) {
        (false, true) => Tenure::Ready,
        (false, false) => Tenure::Unready,
        (true, true) => Tenure::Terminating,
        (true, false) => Tenure::TerminatingAndNotServing,
    }
}
