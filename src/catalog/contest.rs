//! Who has a host that several requests ask for: on each port, the first to enter.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{agreement::Agreement, ownership::Claims};
use crate::model::{
    host::{HostIndex, HostPattern},
    request::{Cause, Role, RouteRequest, Source},
};

pub struct Contest<'a> {
    claims: Claims<'a>,
    /// Ascending.
    public_ports: &'a [u16],
    pub agreement: Agreement<'a>,
    /// The requests that stand, in the order in which they entered.
    holders: HashMap<&'a HostPattern, SmallVec<[&'a RouteRequest; 1]>>,
    patterns_of_file: HostIndex<&'a HostPattern>,
    /// The host templates of Kafkas, and the patterns of `snigate.io/pod-host`.
    reserved: HostIndex<&'a RouteRequest>,
}

/// What a request that stands has won.
pub enum Share {
    /// Its ports, less those where a request that it agrees with came first.
    Ports { ceded: Box<[u16]> },
    /// Requests that it agrees with serve all its ports.
    Nothing,
}

impl<'a> Contest<'a> {
    pub fn new(claims: Claims<'a>, public_ports: &'a [u16], agreement: Agreement<'a>) -> Self {
        let (holders, patterns_of_file, reserved) = Default::default();
        Self { claims, public_ports, agreement, holders, patterns_of_file, reserved }
    }

    pub fn holders(&self, host: &HostPattern) -> &[&'a RouteRequest] {
        self.holders.get(host).map_or(&[], SmallVec::as_slice)
    }

    /// A broker that is missing for now must not leave its name, and its clients, to a younger Kafka's broker.
    pub fn check_reservations(&self, request: &RouteRequest) -> Result<(), Cause> {
        let (Role::Broker { .. }, HostPattern::Exact(name)) = (&request.role, &request.host) else {
            return Ok(());
        };
        for template in self.reserved.patterns(name) {
            if template.reserves_against(&request.origin) && self.claims.allow(&template.origin, &request.host) {
                return Err(Cause::Conflict { winner: template.origin.clone() });
            }
        }
        Ok(())
    }

    /// A request that disagrees with the holder of any of its ports loses them all.
    pub fn enter(&mut self, request: &'a RouteRequest) -> Result<Share, Cause> {
        let rivals = self.rivals(request);
        let (mut ceded, mut has_free_port) = (Vec::new(), false);
        for port in self.ports_to_check(request, &rivals) {
            match rivals.iter().find(|rival| rival.applies_to(port)) {
                None => has_free_port = true,
                Some(holder) if self.agreement.agrees(request, holder) => ceded.push(port),
                Some(holder) => return Err(Cause::Conflict { winner: holder.origin.clone() }),
            }
        }

        if matches!(request.host, HostPattern::Pattern(_)) {
            if request.origin.source == Source::File {
                self.patterns_of_file.insert(&request.host, &request.host);
            }
            if request.backends.is_empty() && ceded.is_empty() {
                self.reserved.insert(&request.host, request);
            }
        }
        self.holders.entry(&request.host).or_default().push(request);
        Ok(if has_free_port { Share::Ports { ceded: ceded.into() } } else { Share::Nothing })
    }

    /// Those who have the request's host on some port, strongest first. A pattern of the file has all its names.
    fn rivals(&self, request: &RouteRequest) -> SmallVec<[&'a RouteRequest; 2]> {
        let is_from_file = |holder: &&RouteRequest| holder.origin.source == Source::File;
        let of_host = self.holders(&request.host).iter().copied();
        let mut rivals: SmallVec<_> = of_host.clone().filter(is_from_file).collect();
        if let HostPattern::Exact(name) = &request.host
            && !is_from_file(&request)
        {
            for pattern in self.patterns_of_file.patterns(name) {
                rivals.extend(self.holders(pattern).iter().copied().filter(is_from_file));
            }
        }
        rivals.extend(of_host.filter(|holder| !is_from_file(holder)));
        rivals
    }

    /// The ports that no rival names all have the same holder, so one stands for them, however many listeners there are.
    fn ports_to_check(&self, request: &RouteRequest, rivals: &[&RouteRequest]) -> SmallVec<[u16; 4]> {
        if let Some(port) = request.port {
            return [port].into_iter().collect();
        }
        let mut ports: SmallVec<[u16; 4]> = rivals.iter().filter_map(|rival| rival.port).collect();
        ports.sort_unstable();
        ports.dedup();
        let unnamed = self.public_ports.iter().find(|port| ports.binary_search(port).is_err());
        ports.extend(unnamed.copied());
        ports
    }
}
