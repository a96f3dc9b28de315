//! Brokers that do not answer, or not fast enough.

use std::io::Write;

use crate::rig::{
    backend::{black_hole, refusing},
    *,
};

#[test]
fn a_black_hole_times_out_with_a_hint_at_network_policy() {
    let (hole, _full) = black_hole();
    let gateway = Gateway::with_config(&format!("routes: [{{host: a.example, to: '{hole}', connectTimeout: 200ms}}]"));
    assert_eq!(gateway.reach("a.example"), "refused");
    assert_says(gateway.logged("refused").to_string(), &["connect_failed", "NetworkPolicy"]);
}

#[test]
fn a_failing_endpoint_is_tried_last_for_a_while_and_then_again() {
    let ((flaky, port), steady) = (refusing(), Backend::named("steady"));
    let gateway = Launch::new().route("a.example", format!("{flaky},{}", steady.address)).start();
    let _busy = [(); 2].map(|()| gateway.connect("a.example"));
    let endpoints = gateway.json("routes")["routes"][0]["endpoints"].as_array().unwrap().clone();
    assert!(
        endpoints.iter().any(|endpoint| endpoint["address"] == flaky.to_string() && endpoint["state"] == "failing")
    );

    let _back = Backend::at(&flaky.to_string(), "flaky");
    drop(port);
    assert_eq!(gateway.reach("a.example"), "steady");
    gateway.comes_to_reach("a.example", "flaky");
}

#[test]
fn a_sole_endpoint_is_dialled_again_at_once_after_a_failure() {
    let (address, _port) = refusing();
    let gateway = Launch::new().route("a.example", address).start();
    assert_eq!(gateway.reach("a.example"), "refused");
    let _back = Backend::at(&address.to_string(), "back");
    assert_eq!(gateway.reach("a.example"), "back");
}

#[test]
fn a_storm_of_reconnects_gets_through_a_backlog_of_50() {
    let broker = Backend::with_backlog("127.0.0.1:0", "broker", 50);
    let gateway = Launch::new().route("a.example", broker.address).start();
    let storm: Vec<_> = (0..600).map(|_| gateway.dial()).collect();
    storm.iter().for_each(|mut stream| stream.write_all(&hello("a.example")).unwrap());
    let served: Vec<_> =
        storm.into_iter().filter_map(|stream| Connection::finish(stream, &hello("a.example"))).collect();
    assert_eq!(served.len(), 600);
}
