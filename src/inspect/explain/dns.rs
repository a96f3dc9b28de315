//! Whether DNS sends clients of a name to this installation.

use std::{net::IpAddr, time::Duration};

use super::{Gateway, Steps};
use crate::{
    model::{address::Address, host::HostName, text::joined},
    route::{ResolvedEndpoint, dns::Resolver},
};

const PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn check(gateway: &Gateway, name: &HostName, endpoints: &[ResolvedEndpoint], steps: &mut Steps) {
    let published = gateway.addresses.borrow().clone().unwrap_or_default();
    if published.is_empty() {
        return steps.skip(
            "dns",
            "the gateway has no published address to compare with (--publish-address, --publish-service)",
        );
    }
    let resolver = Resolver::from_system();
    let look_up = async |name: &HostName| match tokio::time::timeout(PATIENCE, resolver.look_up(name)).await {
        Ok(found) => found.map(|found| found.addresses).map_err(|failure| failure.to_string()),
        Err(_) => Err("DNS does not answer".to_owned()),
    };
    let (ours_text, fix) = (joined(&published), format!("point {name} at {} in DNS", joined(&published)));
    let found = match look_up(name).await {
        Ok(found) => found,
        // Clients may well use another DNS than the gateway does.
        Err(why) => return steps.warn("dns", format!("{name}, as the gateway sees it: {why}"), fix),
    };
    let mut ours: Vec<IpAddr> = Vec::new();
    for address in &published {
        match address {
            Address::Ip(ip) => ours.push(*ip),
            Address::Name(name) => ours.extend(look_up(name).await.unwrap_or_default()),
        }
    }
    let found_text = joined(&found);
    if found.iter().any(|ip| ours.contains(ip)) {
        steps.ok("dns", format!("{name} points at {found_text}, the published address"));
    } else if ours.is_empty() {
        steps.warn("dns", format!("the published address {ours_text} does not resolve"), "check the load balancer");
    } else if endpoints.iter().any(|endpoint| found.contains(&endpoint.address.ip())) {
        steps.skip("dns", format!("from here {name} is the backend itself; clients must be sent to {ours_text} by their DNS or a proxy setting"));
    } else {
        steps.fail("dns", format!("{name} points at {found_text}, not at the published address {ours_text}"), fix);
    }
}
