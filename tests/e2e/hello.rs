//! What a client may send first.

use std::io::Write;

use crate::rig::{
    client::{hello_with, read_rest, server_name},
    *,
};

fn gateway() -> (Gateway, Backend) {
    let backend = Backend::named("broker");
    (Launch::new().route("my_broker.example.com", backend.address).start(), backend)
}

#[test]
fn a_hello_routes_however_it_is_cut_and_what_came_with_it_arrives() {
    let (gateway, _backend) = gateway();
    let (grease, encrypted_hello, padding) = (0x0a0a, 0xfe0d, 21);
    for (padded_by, record_size, segment_size) in [(0, 16384, 1), (0, 1, 7), (1800, 16384, 1200), (65_000, 999, 30_000)]
    {
        let extensions = [
            (grease, vec![]),
            (encrypted_hello, vec![0xff; 200]),
            (padding, vec![0; padded_by]),
            server_name("My_Broker.Example.COM."),
        ];
        let wire = [&hello_with(&extensions, record_size)[..], b"early data"].concat();
        let mut stream = gateway.dial();
        wire.chunks(segment_size).for_each(|segment| stream.write_all(segment).unwrap());
        assert!(Connection::finish(stream, &wire).unwrap().is_alive());
    }
}

#[test]
fn each_refusal_is_a_plain_close_a_count_and_a_line_with_a_hint() {
    let (gateway, _backend) = gateway();
    let kafka_request = b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff";
    let cases: [(&[u8], _, _); 5] = [
        (kafka_request, "not_tls", "plaintext Kafka request: the client is not using TLS"),
        (&hello_with(&[], 999), "no_sni", "sent no server name"),
        (&hello("evil\x1b[2J\n.example.com"), "bad_hello", "is invalid"),
        (&[22, 3, 1, 0, 4, 1, 1, 0, 1], "hello_too_large", "64 KiB"),
        (&hello("stranger.example.com"), "no_route", "no route matches"),
    ];
    for (first, reason, hint) in cases {
        let mut stream = gateway.dial();
        stream.write_all(first).unwrap();
        assert_eq!(read_rest(&stream), (vec![], None), "{reason}");
        assert_eq!(gateway.refused(reason), 1, "{reason}");
        let line = wait_for(reason, || gateway.log("refused").into_iter().find(|line| line["reason"] == reason));
        assert_eq!(line["client"], stream.local_addr().unwrap().to_string());
        assert_says(line["hint"].as_str().unwrap(), &[hint]);
        assert!(!line["hint"].as_str().unwrap().contains(char::is_control));
    }
    assert_eq!(gateway.logged("refused")["name"], "stranger.example.com");
}

#[test]
fn a_hello_that_never_ends_times_out() {
    let gateway = Gateway::with_config("limits: {helloTimeout: 100ms}");
    assert!(Connection::open(gateway.dial(), &hello("a.example")[..20]).is_none());
    assert_eq!(gateway.refused("hello_timeout"), 1);
}

#[test]
fn a_health_probe_is_counted_and_not_logged() {
    let (gateway, _backend) = gateway();
    drop(gateway.dial());
    becomes(|| gateway.refused("empty"), 1);
    gateway.reach("stranger.example.com");
    gateway.logged("refused");
    assert_eq!(gateway.log("refused").len(), 1);
}

#[test]
fn made_up_names_grow_neither_the_log_nor_the_series() {
    let gateway = Launch::new().route("b{id}.example.com", "127.0.0.{id}:1").start();
    let series = || gateway.get("/metrics").1.lines().count();
    gateway.reach("b1.example.com");
    gateway.reach("b256.example.com");
    let before = series();
    for id in 0..400 {
        assert_eq!(gateway.reach(&format!("stranger-{id}.example.com")), "refused");
        assert_eq!(gateway.reach(&format!("b{}.example.com", id + 1)), "refused");
    }
    assert_eq!((gateway.refused("no_route"), series()), (400, before));
    assert!(gateway.log("refused").len() < 200);
}
