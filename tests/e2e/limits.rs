//! Under any pressure, it is the new connection that is refused.

use std::{
    fs,
    io::{Read, Write},
    thread,
    time::Instant,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::{
    explain::assert_fails,
    relay::Stage,
    rig::{
        client::{dial_from, expect, hello_with, read_rest},
        traffic::Traffic,
        *,
    },
};

fn config(backend: &Backend, policy: &str) -> String {
    format!("routes: [{{host: a.example, to: '{}', {policy}}}]", backend.address)
}

fn connect_from(source: &str, gateway: &Gateway) -> Option<Connection> {
    Connection::open(dial_from(source, gateway.address), &hello("a.example"))
}

#[test]
fn the_budget_comes_from_the_hard_descriptor_limit() {
    let gateway = Launch::new().under("prlimit --nofile=256:1024").start();
    let budget = gateway.logged("connection limit");
    assert_eq!((&budget["descriptors"], &budget["from"]), (&1024.into(), &"the descriptor limit".into()));
    assert!((350..512).contains(&gateway.metric("snigate_connection_limit")));
}

#[test]
fn a_flooded_gateway_with_256_descriptors_keeps_its_connections_and_recovers() {
    let backend = Backend::named("b");
    let gateway = Launch::new().under("prlimit --nofile=256").route("a.example", backend.address).start();
    let (at_rest, limit) = (gateway.descriptors(), gateway.metric("snigate_connection_limit"));
    let mut traffic = Traffic::default();
    traffic.stream(gateway.connect("a.example"), 500_000);

    let silent: Vec<_> = (0..400).map(|_| gateway.dial()).collect();
    let admitted: Vec<_> = (0..400).filter_map(|_| gateway.try_connect("a.example")).collect();
    assert_eq!(admitted.len() as u64, limit - 1);
    assert_eq!((gateway.refused("limit_global"), gateway.get("/healthz").0), (401 - limit, 200));
    assert!(admitted.iter().all(Connection::is_alive));
    traffic.finish();

    drop((silent, admitted));
    becomes(|| gateway.descriptors(), at_rest);
    assert_eq!(gateway.reach("a.example"), "b");
}

#[test]
fn out_of_descriptors_it_refuses_at_once_and_still_answers_probes() {
    let backend = Backend::named("b");
    let gateway = Launch::new().route("a.example", backend.address).start();
    let established = gateway.connect("a.example");
    let pid = Pid::from_raw(gateway.process.id() as i32);
    let current = Some(gateway.descriptors() as u64);
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let before = prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();

    assert!((0..50).all(|_| gateway.reach("a.example") == "refused"));
    assert_eq!((gateway.refused("limit_global"), gateway.get("/healthz").0), (50, 200));
    assert!(established.is_alive());
    assert_says(gateway.logged("refused").to_string(), &["run out of descriptors"]);

    prlimit(pid, Resource::Nofile, before).unwrap();
    assert_eq!(gateway.reach("a.example"), "b");
}

#[test]
fn a_cap_is_exact_across_workers_and_survives_a_reload_that_lowers_it() {
    let backend = Backend::named("b");
    let gateway = Launch::new().config(&config(&backend, "maxConnections: 25")).args("--workers=4").start();
    let mut admitted: Vec<_> = thread::scope(|scope| {
        let racers: Vec<_> = (0..100).map(|_| scope.spawn(|| gateway.try_connect("a.example"))).collect();
        racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!((admitted.len(), gateway.refused("limit_route")), (25, 75));

    gateway.reload(&config(&backend, "maxConnections: 10"));
    assert!(admitted.iter().all(Connection::is_alive));
    for (left, next) in [(10, "refused"), (9, "b")] {
        admitted.truncate(left);
        becomes(|| gateway.active(), left as u64);
        assert_eq!(gateway.reach("a.example"), next);
    }
}

#[test]
fn the_gateways_own_cap_can_be_set_and_raised() {
    let backend = Backend::named("b");
    let with_cap = |cap: u32| format!("limits: {{maxConnections: {cap}}}\n{}", config(&backend, ""));
    let gateway = Gateway::with_config(&with_cap(1));
    let _first = gateway.connect("a.example");
    assert_eq!((gateway.reach("a.example"), gateway.refused("limit_global")), ("refused".into(), 1));
    gateway.reload(&with_cap(2));
    assert_eq!(gateway.reach("a.example"), "b");
}

#[test]
fn each_client_has_its_own_cap_and_only_allowed_ones_get_in() {
    let backend = Backend::named("b");
    let gateway = Gateway::with_config(&config(&backend, "maxConnectionsPerClient: 1, allow: [127.0.1.0/24]"));
    let attempts = ["127.0.1.1", "127.0.1.1", "127.0.1.2", "127.0.2.1"].map(|source| connect_from(source, &gateway));
    assert_eq!(attempts.each_ref().map(Option::is_some), [true, false, true, false]);
    assert_eq!((gateway.refused("limit_client"), gateway.refused("denied")), (1, 1));
}

#[test]
fn deny_beats_allow_and_the_lists_of_all_levels_add_up() {
    let backend = Backend::named("b");
    let route = config(&backend, "allow: [127.0.1.0/24], deny: 127.0.1.2");
    let gateway = Gateway::with_config(&format!("defaults: {{deny: [127.0.1.3/32]}}\n{route}"));
    let attempts = ["127.0.1.1", "127.0.1.2", "127.0.1.3"].map(|source| connect_from(source, &gateway).is_some());
    assert_eq!((attempts, gateway.refused("denied")), ([true, false, false], 2));
    assert_fails(&gateway, "a.example --client 127.0.1.3", "policy", "denied by `deny`", "out of `deny`");
}

#[test]
fn a_client_that_reconnects_in_a_loop_is_held_to_its_rate_and_others_are_not() {
    let backend = Backend::named("b");
    let gateway = Gateway::with_config(&config(&backend, "maxConnectionRatePerClient: 5"));
    let (began, mut served) = (Instant::now(), 0);
    while gateway.refused("limit_rate") < 50 {
        served += (0..10).filter(|_| connect_from("127.0.1.1", &gateway).is_some()).count();
    }
    assert!((5..=6 + (5.0 * began.elapsed().as_secs_f64()) as usize).contains(&served), "{served}");
    assert!(connect_from("127.0.1.2", &gateway).is_some());
    eventually("it is let in again", || connect_from("127.0.1.1", &gateway).is_some());
}

#[test]
fn a_client_whose_goodbye_crosses_the_servers_can_come_straight_back() {
    // As psql does: it says goodbye and closes, and the server's own goodbye then draws a reset.
    let backend = Backend::serving("127.0.0.1:0", 50, |mut stream| {
        expect(&stream, &hello("a.example"));
        stream.write_all(&[b"b\n", &hello("a.example")[..]].concat())?;
        stream.read_exact(&mut [0])?;
        stream.write_all(b"close_notify")
    });
    let gateway = Gateway::with_config(&config(&backend, "maxConnectionsPerClient: 5"));
    for _ in 0..200 {
        gateway.connect("a.example").stream.write_all(b"X, and close_notify").unwrap();
    }
}

#[test]
fn hellos_that_came_while_the_process_was_paused_are_read_before_they_time_out() {
    let backend = Backend::named("b");
    let gateway = Gateway::with_config(&format!("limits: {{helloTimeout: 4s}}\n{}", config(&backend, "")));
    let clients: Vec<_> = (0..100).map(|_| gateway.dial()).collect();
    becomes(|| gateway.metric("snigate_pending_hellos"), 100);
    gateway.process.signal(Signal::STOP);
    let paused = Instant::now();
    let threads = || fs::read_dir(format!("/proc/{}/task", gateway.process.id())).unwrap().flatten();
    let is_stopped = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat")).unwrap().contains(") T ");
    eventually("it has stopped", || threads().all(is_stopped));
    clients.iter().for_each(|mut client| client.write_all(&hello("a.example")).unwrap());
    eventually("their time is up", || paused.elapsed().as_secs_f64() > 4.5);
    gateway.process.signal(Signal::CONT);
    assert_eq!(clients.into_iter().filter_map(|client| Connection::finish(client, &hello("a.example"))).count(), 100);
}

#[test]
fn idle_and_half_closed_connections_time_out_when_told_to() {
    let stage = Stage::new(Launch::new().config("defaults: {idleTimeout: 500ms}"));
    let (client, _server) = stage.pair();
    assert_eq!((read_rest(&client), stage.gateway.ended("idle_timeout")), ((vec![], None), 1));

    stage.gateway.reload("defaults: {halfCloseTimeout: 200ms}");
    let ((mut open_client, open_server), (client, _silent_server)) = (stage.pair(), stage.pair());
    client.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!((read_rest(&client), stage.gateway.ended("half_close_timeout")), ((vec![], None), 1));
    open_client.write_all(b"still here").unwrap();
    expect(&open_server, b"still here");
}

#[test]
fn when_unfinished_hellos_fill_their_pool_the_oldest_goes() {
    let backend = Backend::named("b");
    let config = format!("limits: {{helloTimeout: 10m}}\n{}", config(&backend, ""));
    let large = hello_with(&[(21, vec![0; 65_000])], 16384);
    for (descriptors, unfinished) in [(256, &large[..10]), (1024, &large[..65_000])] {
        let gateway = Launch::new().config(&config).under(&format!("prlimit --nofile={descriptors}")).start();
        let begin = |_| {
            let mut stream = gateway.dial();
            stream.write_all(unfinished).unwrap();
            stream
        };
        let stalled: Vec<_> = (0..330).map(begin).collect();
        assert_eq!(read_rest(&stalled[0]).0, b"");
        assert_eq!(gateway.reach("a.example"), "b");
        assert!(gateway.refused("hello_timeout") > 0);
    }
}
