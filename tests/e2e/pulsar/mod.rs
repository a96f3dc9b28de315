//! The headless Service of Pulsar's chart, and Apache Pulsar's own broker and clients.

mod broker;

use std::process::Command;

use self::broker::Pulsar;
use crate::rig::{kubernetes::Cluster, namespace::add_hosts, *};

const DOMAIN: &str = "pulsar-broker-headless.pulsar.svc.cluster.local";

fn gateway(cluster: &Cluster) -> Gateway {
    cluster.apply_sample("pulsar-headless.yaml", |_| true);
    let launch = cluster.launch().config("listeners: [{address: '127.0.0.1:443'}, {address: '127.0.0.1:6651'}]");
    let launch = launch.route(DOMAIN, "k8s://pulsar/pulsar-broker-headless:pulsarssl");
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
        let lookups = [(); 8].map(|()| gateway.connect(DOMAIN));
        assert!(lookups.iter().all(|lookup| lookup.backend != "2"), "broker 2 is still starting");

        brokers.remove(0);
        assert_eq!(reached(), ["refused", "1", "2", "refused"]);
    });
}

#[test]
fn a_real_broker_serves_the_java_client_in_sni_mode_and_the_python_client_by_its_names() {
    isolated(|| {
        let (name, endpoint) = (format!("pulsar-broker-1.{DOMAIN}"), "10.244.2.22:6651");
        let pulsar = Pulsar::start("10.244.2.22", &name, DOMAIN);
        let cluster = Cluster::start("pulsar");
        let gateway = gateway(&cluster);
        let service_url = format!("pulsar+ssl://{DOMAIN}:6651");

        let exchange = |mut client: Command| {
            let before = gateway.log("connection ended").len();
            let mut client = Process::start(client.args(["one", "two", "three"]));
            assert_eq!(client.wait(), Some(0));
            let output = client.output();
            let received = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("received ")));
            assert_eq!(received, ["one", "two", "three"]);
            for route in [DOMAIN, &name] {
                eventually(&format!("a connection to {route} is logged"), || {
                    let ended = gateway.log("connection ended");
                    ended[before..].iter().any(|line| line["route"] == route && line["endpoint"] == endpoint)
                });
            }
        };

        // So far the client can resolve none of the cluster's names.
        add_hosts("127.0.0.1", &["gateway.example.com"]);
        exchange(pulsar.java_client(&service_url, "pulsar+ssl://gateway.example.com:443"));
        add_hosts("127.0.0.1", &[DOMAIN, &name]);
        exchange(pulsar.python_client(&service_url));
    });
}
