//! The table's size does not depend on the listeners.

use crate::rig::*;

/// The most memory that a gateway with 1,000 patterns has had, after three reloads.
fn peak_memory(listeners: u16, backend: &Backend) -> usize {
    let config = |version: u8| {
        let listener = |id| format!("  - {{address: '127.0.0.1:{}'}}\n", 20000 + id);
        let route = |id| format!("  - {{host: 'b{{id}}.cluster-{id}-{version}.example', to: '{}'}}\n", backend.address);
        let (listeners, routes): (String, String) =
            ((0..listeners).map(listener).collect(), (0..1000).map(route).collect());
        format!("listeners:\n{listeners}routes:\n{routes}")
    };
    let gateway = Gateway::with_config(&config(0));
    (1..=3).for_each(|version| gateway.reload(&config(version)));
    let on_last_port = client::dial(*gateway.listeners.last().unwrap());
    assert!(Connection::open(on_last_port, &hello("b7.cluster-999-3.example")).is_some());
    gateway.memory("VmHWM")
}

#[test]
fn a_thousand_patterns_take_as_much_memory_on_250_listeners_as_on_one() {
    isolated(|| {
        let backend = Backend::named("backend");
        let [on_one, on_many] = [1, 250].map(|listeners| peak_memory(listeners, &backend));
        eprintln!("{} KiB on one listener, and {} KiB on 250", on_one >> 10, on_many >> 10);
        assert!(on_many < on_one + (4 << 20));
    });
}
