//! The headless Service of Pulsar's chart, and Pulsar's own client.

use crate::rig::{kubernetes::Cluster, namespace::add_hosts, process::command, *};

const DOMAIN: &str = "pulsar-broker-headless.pulsar.svc.cluster.local";

fn gateway(cluster: &Cluster) -> Gateway {
    cluster.apply_sample("pulsar-headless.yaml", |_| true);
    let launch = cluster.launch().route("pulsar.example.com", "k8s://pulsar/pulsar-broker-headless:pulsarssl");
    let own_endpoint = "k8s://pulsar/pulsar-broker-headless/pulsar-broker-{id}:6651";
    launch.route(&format!("pulsar-broker-{{id}}.{DOMAIN}"), own_endpoint).args("--access-log").start()
}

#[test]
fn each_brokers_name_reaches_that_broker_alone_and_the_lookup_name_a_ready_one() {
    isolated(|| {
        let cluster = Cluster::start("pulsar");
        let mut brokers =
            Vec::from([0, 1, 2].map(|id| Backend::at(&format!("10.244.{0}.2{0}:6651", id + 1), &id.to_string())));
        let gateway = gateway(&cluster);
        let reached = || [0, 1, 2, 3].map(|id| gateway.reach(&format!("pulsar-broker-{id}.{DOMAIN}")));
        assert_eq!(reached(), ["0", "1", "2", "refused"]);
        let lookups = [(); 8].map(|()| gateway.connect("pulsar.example.com"));
        assert!(lookups.iter().all(|lookup| lookup.backend != "2"), "broker 2 is still starting");

        brokers.remove(0);
        assert_eq!(reached(), ["refused", "1", "2", "refused"]);
    });
}

#[test]
fn the_hello_of_pulsars_client_is_routed() {
    isolated(|| {
        let (cluster, name) = (Cluster::start("pulsar"), format!("pulsar-broker-1.{DOMAIN}"));
        add_hosts("127.0.0.1", &[&name]);
        let (certificate, gateway) = (Certificate::covering(&[&name]), gateway(&cluster));
        let broker = certificate.serve("10.244.2.22:6651");
        let url = format!("pulsar+ssl://{name}:{}", gateway.address.port());
        let _client = Process::start(
            command("python3").arg(repository("tests/clients/pulsar_client.py")).args([&url, &certificate.path]),
        );
        let ended = gateway.logged("connection ended");
        assert_eq!([&ended["route"], &ended["endpoint"]], [&name, &broker.to_string()]);
        assert!(ended["to_client_bytes"].as_u64() > Some(300), "the broker did not answer the hello");
    });
}
