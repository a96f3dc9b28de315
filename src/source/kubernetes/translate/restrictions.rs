//! Honours the source ranges that an object already has, so that it is never more open through us.

use std::sync::Arc;

use ipnet::IpNet;

use super::Translator;
use crate::{
    model::{
        parse::{self, Parsed},
        policy::{Key, PolicyOverrides},
        request::Origin,
    },
    source::kubernetes::objects::source_ranges::Restriction,
};

impl Translator<'_> {
    /// `own` with the restrictions added. Its `allow` replaces those that allow; those that deny always add up.
    pub(super) fn restricted<'r>(
        &mut self,
        origin: &Arc<Origin>,
        own: &Arc<PolicyOverrides>,
        restrictions: impl Iterator<Item = Restriction<'r>>,
    ) -> Arc<PolicyOverrides> {
        let (mut added, mut allowed) = (PolicyOverrides::default(), None::<Vec<IpNet>>);
        for restriction in restrictions.filter(|restriction| restriction.key == Key::Deny || !own.sets_allow()) {
            let Restriction { key, name, .. } = restriction;
            let mut report = |why: &str| {
                let fix = if key == Key::Deny { "removed" } else { "replaced by snigate.io/allow" };
                let message = format!("{name}: {why}; nobody is let in until it is fixed or {fix}");
                self.notice(origin, "InvalidSourceRange", message);
            };
            match (networks(&restriction), &allowed) {
                (Err(why), _) => {
                    report(&why);
                    allowed = Some(Vec::new());
                }
                (Ok(networks), _) if key == Key::Deny => added.set_networks(key, networks),
                (Ok(networks), None) => allowed = Some(networks),
                (Ok(networks), Some(so_far)) => {
                    let common = intersection(so_far, &networks);
                    if common.is_empty() && !so_far.is_empty() {
                        report("it has no address in common with the object's other source ranges");
                    }
                    allowed = Some(common);
                }
            }
        }
        if let Some(allowed) = allowed {
            added.set_networks(Key::Allow, allowed);
        }
        if added == *self.no_overrides { own.clone() } else { Arc::new(added.or(own)) }
    }
}

fn networks(restriction: &Restriction) -> Parsed<Vec<IpNet>> {
    if restriction.networks.is_empty() {
        return Err("it lists no CIDR".into());
    }
    restriction.networks.iter().map(|text| parse::network(text)).collect()
}

/// Of two networks that overlap, one contains the other, so one pass over both sorted lists finds every overlap.
fn intersection(first: &[IpNet], second: &[IpNet]) -> Vec<IpNet> {
    let [first, second] = [first, second].map(|networks| IpNet::aggregate(&networks.to_vec()));
    let (mut in_first, mut in_second, mut common) = (0, 0, Vec::new());
    while let (Some(a), Some(b)) = (first.get(in_first), second.get(in_second)) {
        if a.contains(b) {
            common.push(*b);
            in_second += 1;
        } else if b.contains(a) {
            common.push(*a);
            in_first += 1;
        } else if a < b {
            in_first += 1;
        } else {
            in_second += 1;
        }
    }
    common
}
