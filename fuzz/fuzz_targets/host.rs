//! The input is lines: a name, a target, then hosts. The index must agree with trying each host.
#![no_main]

use std::cmp::Reverse;

use snigate::model::{
    host::{HostIndex, HostName, HostPattern},
    target::Target,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let (Some(Ok(name)), Some(target)) = (lines.next().map(HostName::parse), lines.next()) else { return };
    let hosts: Vec<HostPattern> = lines.filter_map(|line| HostPattern::parse(line).ok()).collect();

    let mut index = HostIndex::default();
    for host in &hosts {
        assert_eq!(HostPattern::parse(&host.to_string()).as_ref(), Ok(host));
        index.insert(host, host);
    }
    let matching = || hosts.iter().filter(|host| host.matches(&name));
    assert_eq!(index.best(&name).copied(), matching().max_by_key(|host| (host.specificity(), Reverse(*host))));

    for host in matching() {
        // `claims` relies on this: a host that covers another matches all of its names.
        assert!(hosts.iter().all(|other| !other.covers(host) || other.matches(&name)));
        let captures = host.captures(&name).unwrap();
        if let HostPattern::Pattern(pattern) = host {
            assert_eq!(pattern.expand(captures).as_deref(), Some(name.as_str()));
        }
        if let Ok(target) = Target::parse(target, host) {
            assert!(target.templates().all(|template| template.expand(captures).is_some()));
        }
    }
});
