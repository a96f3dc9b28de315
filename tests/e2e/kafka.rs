//! Apache Kafka, with its Java client and librdkafka, through one port.
//!
//! Brokers are slow to start, so each test shows several things.

use rustix::process::Signal;

use crate::{
    rig::{
        kafka::{Client, Kafka, Library, Security, Workload, java_login},
        namespace::add_hosts,
        process::command,
        *,
    },
    take_over::upgrade,
};

const BROKERS: [&str; 3] = ["10.244.0.10", "10.244.0.11", "10.244.0.12"];
const ADDED_BROKER: &str = "10.244.0.13";

/// Also points every name at the gateway.
fn launch() -> Launch {
    let mut launch = Launch::new().args("--listen=127.0.0.1:443");
    for security in Security::ALL {
        let (bootstrap, port) = (security.bootstrap_name(), security.port());
        add_hosts("127.0.0.1", &[&bootstrap]);
        (0..=BROKERS.len()).for_each(|id| add_hosts("127.0.0.1", &[&security.broker_name(id)]));
        launch = launch.route(&bootstrap, BROKERS.map(|address| format!("{address}:{port}")).join(","));
        launch = launch.route(&security.broker_name("{id}"), format!("10.244.0.1{{id}}:{port}"));
    }
    launch
}

fn has_clients_of(gateway: &Gateway, endpoint: &str) -> bool {
    gateway.connections().iter().any(|connection| connection["endpoint"] == endpoint)
}

#[test]
fn groups_and_transactions_work_over_tls_mutual_tls_and_sasl_and_see_no_disconnect_across_upgrades() {
    isolated(|| {
        let (kafka, mut gateway) = (Kafka::start(&BROKERS, 443), launch().args("--take-over").start());
        for library in [Library::Java, Library::Librdkafka] {
            let mut clients =
                kafka.clients(Security::ALL.map(|security| Workload { library, security, is_transactional: true }));
            for (address, security) in BROKERS.iter().flat_map(|address| Security::ALL.map(|kind| (address, kind))) {
                assert!(has_clients_of(&gateway, &format!("{address}:{}", security.port())), "{address}, {security:?}");
            }
            for _ in 0..3 {
                upgrade(&mut gateway);
                clients.iter_mut().for_each(Client::wait_for_progress);
            }
            for report in clients.map(Client::finish) {
                assert!(report.aborted > 0 && report.disconnects == 0, "{library:?}: {report:?}");
            }
        }

        // It is the broker that checks credentials, and its verdict reaches the client.
        let refusal = |security, setting: &str| {
            let mut client = Process::start(kafka.client_command(Workload { security, ..Workload::JAVA }).arg(setting));
            assert_eq!(client.wait(), Some(1));
            client.output()
        };
        assert_says(refusal(Security::Sasl, &java_login("wrong")), &["SaslAuthenticationException"]);
        let without_certificate = format!("bootstrap.servers={}:443", Security::MutualTls.bootstrap_name());
        assert_says(refusal(Security::Tls, &without_certificate), &["SslAuthenticationException"]);
    });
}

#[test]
fn no_acknowledged_record_is_lost_through_a_drain_a_new_broker_and_a_rolling_restart() {
    isolated(|| {
        let mut kafka = Kafka::start(&BROKERS, 443);
        let mut draining = launch().config("drain: {delay: 200ms, over: 2s}").start();
        let clients = kafka.clients([Workload::JAVA, Workload::LIBRDKAFKA]);
        draining.process.signal(Signal::TERM);
        eventually("the port is free", || std::net::TcpStream::connect(draining.address).is_err());
        let gateway = launch().start();
        assert_eq!(draining.process.wait(), Some(0));
        for report in clients.map(Client::finish) {
            assert!(report.disconnects > 0, "the client never had to reconnect");
        }

        let transactions = Workload { is_transactional: true, ..Workload::JAVA };
        let mut clients = kafka.clients([Workload::JAVA, Workload::LIBRDKAFKA, transactions]);
        kafka.add_brokers(&[ADDED_BROKER]);
        kafka.give_partitions_to(3);
        clients.iter_mut().for_each(Client::wait_for_progress);
        eventually("the new broker has clients", || has_clients_of(&gateway, &format!("{ADDED_BROKER}:9095")));

        for id in 0..BROKERS.len() {
            kafka.stop(id);
            clients.iter_mut().for_each(Client::wait_for_progress);
            kafka.start_again(id);
            kafka.settle();
        }
        for client in clients {
            client.finish();
        }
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
