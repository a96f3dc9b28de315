//! Tasks that panic.

use std::fs;

use serde_json::json;

use crate::rig::{
    kubernetes::{Cluster, object},
    *,
};

const TASKS: [&str; 7] = [
    "the watch of Kubernetes services",
    "the watch of Kubernetes endpointslices",
    "the translation of Kubernetes objects",
    "the Lease",
    "the status writer",
    "the published address",
    "the zone of this Node",
];

#[test]
fn each_task_is_restarted_and_catches_up_and_the_gateway_is_unready_meanwhile() {
    isolated(|| {
        let cluster = Cluster::start("a");
        cluster.apply_all([object("v1", "Node", "node", json!({}))]);
        let _before = cluster.serve("a/before", json!({"snigate.io/host": "before.example"}));
        let launch = cluster.launch().args("--kubernetes=service --publish-service=a/before").env("NODE_NAME", "node");
        let panics = launch.path("panics");
        let gateway = launch.env("SNIGATE_TEST_PANICS", &panics).start();
        let connection = gateway.connect("before.example");

        fs::write(&panics, TASKS.join("\n")).unwrap();
        becomes(|| gateway.log("a task keeps panicking").len(), TASKS.len());
        assert_eq!(gateway.get("/readyz").0, 503);
        let _meanwhile = cluster.serve("a/meanwhile", json!({"snigate.io/host": "meanwhile.example, not a host"}));

        fs::remove_file(&panics).unwrap();
        gateway.comes_to_reach("meanwhile.example", "a/meanwhile");
        cluster.event("a/meanwhile", "Invalid");
        becomes(|| gateway.get("/readyz").0, 200);
        assert!(connection.is_alive());
    });
}
