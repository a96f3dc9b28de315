//! A gateway that RBAC denies something.

use serde_json::json;

use super::{assert_each_sample_name_is_routed, sample_brokers};
use crate::rig::{kubernetes::Cluster, *};

fn launch_as_service_account(cluster: &Cluster) -> Launch {
    cluster.kubectl("-n kafka create serviceaccount gateway");
    cluster.launch().env("KUBECONFIG", cluster.kubeconfig(cluster.kubectl("-n kafka create token gateway").trim()))
}

fn grant(cluster: &Cluster, role: &str, resources: &str) {
    cluster.kubectl(&format!("-n kafka create {role} reader --verb=list,watch --resource={resources}"));
    cluster.kubectl(&format!("-n kafka create {role}binding reader --{role}=reader --serviceaccount=kafka:gateway"));
}

#[test]
fn a_403_names_the_rule_to_add_and_adding_it_makes_the_gateway_ready() {
    isolated(|| {
        let cluster = Cluster::start("kafka");
        let _backend = cluster.serve("kafka/x", json!({}));
        let gateway = launch_as_service_account(&cluster).route("x.example", "k8s://kafka/x:9095").start_unready();
        let rule = r#"{apiGroups: ["discovery.k8s.io"], resources: [endpointslices], verbs: [list, watch]}"#;
        eventually("/readyz names the rule", || gateway.get("/readyz").1.contains(rule));
        assert_eq!(gateway.get("/readyz").0, 503);
        assert_says(
            gateway.logged("Kubernetes endpointslices")["message"].as_str().unwrap(),
            &[rule, "Role in namespace kafka"],
        );

        grant(&cluster, "role", "services,endpointslices");
        gateway.logged("ready");
        assert_eq!(gateway.reach("x.example"), "kafka/x");
    });
}

#[test]
fn under_namespaced_rbac_it_says_what_it_lacks_and_a_right_that_is_taken_away_costs_no_route() {
    isolated(|| {
        let mut cluster = Cluster::start("kafka other");
        cluster.apply_sample("strimzi-ingress.yaml", |_| true);
        let _brokers = sample_brokers(&cluster);
        let _backends = ["kafka", "other"]
            .map(|team| cluster.serve(&format!("{team}/x"), json!({"snigate.io/host": format!("{team}.example")})));
        let launch = launch_as_service_account(&cluster).args("--kubernetes=service,ingress --watch-namespace=kafka");
        grant(&cluster, "role", "services,endpointslices,ingresses");
        let gateway = launch.start();
        assert_eq!(["kafka.example", "other.example"].map(|name| gateway.reach(name)), ["kafka/x", "refused"]);
        assert_says(gateway.logged("cannot read ingressclasses").to_string(), &["no Ingress is served"]);

        grant(&cluster, "clusterrole", "ingressclasses");
        assert_each_sample_name_is_routed(&gateway);

        cluster.kubectl("delete clusterrolebinding reader");
        cluster.restart();
        let denials = || cluster.requests(|request| request == "list ingressclasses");
        let before = denials();
        eventually("it has been denied for a good while", || denials() > before + 5);
        assert_says(gateway.get("/readyz").1, &["ready\n", "ingressclasses: forbidden (403)"]);
        assert_eq!(gateway.reach("b0.kafka.example.com"), "b0");
    });
}
