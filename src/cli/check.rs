//! `snigate check`.

use std::path::Path;

use super::{
    print,
    table::{Table, host_cell},
};
use crate::{
    app::Failure,
    config::{Config, Flags},
    model::{
        policy::PolicyOverrides,
        text::{counted, joined, printable},
    },
};

pub fn check(file: &Path) -> Result<(), Failure> {
    let config = Config::load(file)
        .and_then(|config| config.unwrap_or_default().with_flags(&Flags::default()))
        .map_err(Failure::usage)?;
    let built_in = PolicyOverrides::default().overriding(&PolicyOverrides::default()).describe();
    let mut table = Table::new(&["HOST", "TO", "POLICY"]);
    for route in &config.routes {
        let mut policy = route.overrides.overriding(&config.defaults).describe_among(config.routes.len());
        policy.retain(|setting| !built_in.contains(setting));
        let targets = route.targets().map(|member| match &member.zone {
            Some(zone) => format!("{} (zone {zone})", member.target),
            None => member.target.to_string(),
        });
        table.row(&[
            &host_cell(&route.host, route.port),
            &joined(targets),
            &joined(policy.iter().map(|(key, value)| format!("{key} {value}"))),
        ]);
    }
    let routes = if config.routes.is_empty() { String::new() } else { table.render() + "\n" };
    let (file, listeners) =
        (printable(&file.to_string_lossy()), joined(config.listeners.iter().map(|listener| listener.address)));
    print(&format!("{routes}{file} is valid: {}, listening on {listeners}\n", counted(config.routes.len(), "route")))
}
