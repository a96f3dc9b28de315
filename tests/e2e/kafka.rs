//! Real Kafka clients over TLS, through one port.

use rustix::process::Signal;

use crate::{
    rig::{
        kafka::{BOOTSTRAP, BROKERS, Kafka},
        process::command,
        *,
    },
    take_over::upgrade,
};

fn launch() -> Launch {
    let launch = Launch::new().args("--listen=127.0.0.1:443").route("b{id}.kafka.example.com", "10.244.0.1{id}:9095");
    launch.route(BOOTSTRAP, "10.244.0.10:9095,10.244.0.11:9095,10.244.0.12:9095")
}

#[test]
fn a_client_bootstraps_produces_to_three_brokers_and_reads_every_record_back() {
    isolated(|| {
        let (kafka, _gateway) = (Kafka::start(), launch().start());
        assert_eq!(kafka.client().finish(), 0);
    });
}

#[test]
fn javas_tls_reaches_each_broker() {
    isolated(|| {
        let (kafka, _gateway) = (Kafka::start(), launch().start());
        let replies = run(command("java")
            .arg(repository("tests/clients/ApiVersions.java"))
            .arg(&kafka.authorities)
            .args(BROKERS));
        assert_eq!(replies.success(), BROKERS.map(|name| format!("{name}: correlation 7, error 0\n")).concat());
    });
}

#[test]
fn a_client_without_tls_is_told_apart_in_the_log() {
    isolated(|| {
        let gateway = launch().start();
        let plaintext = "import confluent_kafka as k; k.Producer({'bootstrap.servers': '127.0.0.1:443'}).list_topics()";
        let _client = Process::start(command("python3 -c").arg(plaintext));
        assert_says(gateway.logged("refused").to_string(), &["not_tls", "plaintext Kafka request"]);
    });
}

#[test]
fn a_client_loses_no_acknowledged_record_through_a_drain() {
    isolated(|| {
        let (kafka, mut draining) = (Kafka::start(), launch().config("drain: {delay: 200ms, over: 2s}").start());
        let client = kafka.client();
        draining.process.signal(Signal::TERM);
        eventually("the port is free", || std::net::TcpStream::connect(draining.address).is_err());
        let _next = launch().start();
        assert_eq!(draining.process.wait(), Some(0));
        assert!(client.finish() > 0, "the client never had to reconnect");
    });
}

#[test]
fn a_client_sees_no_disconnect_across_upgrades() {
    isolated(|| {
        let (kafka, mut gateway) = (Kafka::start(), launch().args("--take-over").start());
        let client = kafka.client();
        for _ in 0..3 {
            upgrade(&mut gateway);
            client.wait_for_progress();
        }
        assert_eq!(client.finish(), 0);
    });
}
