//! `snigate.io/pod-host` on a Service.

use serde_json::{Value, json};

use crate::rig::{
    kafka::{Client, Kafka, Security, Workload},
    kubernetes::{Cluster, annotated, service},
    namespace::add_hosts,
    *,
};

/// The slice of the Service `kafka/brokers`, from each pod's name and address.
fn slice(pods: &[(&str, &str)]) -> Value {
    let endpoint = |(name, ip): &(&str, &str)| json!({"addresses": [ip], "targetRef": {"kind": "Pod", "name": name}});
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"namespace": "kafka", "name": "brokers", "labels": {"kubernetes.io/service-name": "brokers"}},
        "addressType": "IPv4", "ports": [{"name": "tcp", "port": 9095}],
        "endpoints": Vec::from_iter(pods.iter().map(endpoint)),
    })
}

const PODS: [(&str, &str); 4] =
    [("kafka-0", "10.244.0.10"), ("kafka-1", "10.244.0.11"), ("kafka-2", "10.244.0.12"), ("kafka-3", "10.244.0.13")];

#[test]
fn each_pod_has_its_name_as_pods_come_and_go_and_two_pods_never_share_one() {
    isolated(|| {
        let cluster = Cluster::start("kafka");
        let _backends = PODS.map(|(name, ip)| Backend::at(&format!("{ip}:9095"), name));
        let annotations = json!({"snigate.io/pod-host": "b{id}.example", "snigate.io/host": "*.example"});
        cluster.apply_all([annotated(service("kafka/brokers"), annotations), slice(&PODS[..2])]);
        let gateway = cluster.launch().args("--kubernetes=service").start();
        let reached = || [0, 1, 2].map(|id| gateway.reach(&format!("b{id}.example")));
        assert_eq!(reached(), ["kafka-0", "kafka-1", "refused"]);
        assert!(gateway.reach("bootstrap.example").starts_with("kafka-"));
        let first = gateway.connect("b1.example");

        cluster.apply_all([slice(&PODS[1..3])]);
        becomes(reached, ["refused", "kafka-1", "kafka-2"]);

        cluster.apply_all([slice(&[PODS[1], PODS[2], ("other-1", PODS[3].1)])]);
        becomes(reached, ["refused", "refused", "kafka-2"]);
        assert_says(cluster.event("kafka/brokers", "PodHostConflict"), &["b1.example", "kafka-1, other-1", "{name}"]);
        assert_says(gateway.command("explain b1.example").out, &["kafka-1, other-1"]);

        cluster.apply_all([slice(&PODS)]);
        becomes(reached, ["kafka-0", "kafka-1", "kafka-2"]);
        assert!(first.is_alive());
    });
}

#[test]
fn apache_kafka_behind_one_annotated_service_is_scaled_up_under_traffic() {
    isolated(|| {
        let (bootstrap, addresses) = (Security::Tls.bootstrap_name(), PODS.map(|(_, ip)| ip));
        add_hosts("127.0.0.1", &[&bootstrap]);
        (0..PODS.len()).for_each(|id| add_hosts("127.0.0.1", &[&Security::Tls.broker_name(id)]));
        let (cluster, mut kafka) = (Cluster::start("kafka"), Kafka::start(&addresses[..3], 443));
        let annotations =
            json!({"snigate.io/pod-host": Security::Tls.broker_name("{id}"), "snigate.io/host": bootstrap});
        cluster.apply_all([annotated(service("kafka/brokers"), annotations), slice(&PODS[..3])]);
        let launch = cluster.launch().config("listeners: [{address: '127.0.0.1:443'}]");
        let gateway = launch.args("--kubernetes=service").start();
        let mut clients = kafka.clients([Workload::JAVA, Workload::LIBRDKAFKA]);

        cluster.apply_all([slice(&PODS)]);
        kafka.add_brokers(&addresses[3..]);
        kafka.give_partitions_to(3);
        clients.iter_mut().for_each(Client::wait_for_progress);
        let added = Security::Tls.broker_name(3);
        eventually("the new broker has clients", || gateway.connections().iter().any(|open| open["route"] == added));
        for client in clients {
            client.finish();
        }
    });
}
