use super::{
    ingress::{ingress, our_class},
    strimzi::{kafka, listener},
    *,
};

const WHITELIST: &str = "nginx.ingress.kubernetes.io/whitelist-source-range";
const ALLOWLIST: &str = "nginx.ingress.kubernetes.io/allowlist-source-range";
const DENYLIST: &str = "nginx.ingress.kubernetes.io/denylist-source-range";

/// Which of the clients a (10.1.0.1), b (10.2.0.1), c (192.0.2.1) and d (fd00::1) are let in.
fn admitted(world: &World, name: &str) -> String {
    let (table, name) = (world.routing().table.load(), HostName::parse(name).unwrap());
    let policy = &table.lookup(443, Some(&name)).unwrap().route.policy;
    let clients = [('a', "10.1.0.1"), ('b', "10.2.0.1"), ('c', "192.0.2.1"), ('d', "fd00::1")];
    clients.into_iter().filter(|(_, ip)| policy.allows(ip.parse().unwrap())).map(|(client, _)| client).collect()
}

fn with_ingress(annotations: &Value) -> World {
    World::of([our_class(), service("shop/a"), annotated(ingress("shop/web", "a.x", "a"), annotations.clone())])
}

#[test]
fn each_controllers_spelling_is_honoured() {
    for (name, expected) in [
        (WHITELIST, "ab"),
        (ALLOWLIST, "ab"),
        ("ingress.kubernetes.io/whitelist-source-range", "ab"),
        ("haproxy-ingress.github.io/allowlist-source-range", "ab"),
        ("haproxy.org/allow-list", "ab"),
        ("haproxy.org/whitelist", "ab"),
        ("haproxy.router.openshift.io/ip_allowlist", "ab"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", "ab"),
        (DENYLIST, "cd"),
        ("k8s.apisix.apache.org/blocklist-source-range", "cd"),
        ("haproxy.org/deny-list", "cd"),
        ("haproxy.org/blacklist", "cd"),
        ("example.com/whitelist", "abcd"),
    ] {
        let world = with_ingress(&json!({name: "10.0.0.0/8"}));
        assert_eq!((&*admitted(&world, "a.x"), world.events()), (expected, vec![]), "{name}");
    }
}

#[test]
fn restrictions_combine_and_one_that_is_wrong_lets_nobody_in() {
    for (annotations, expected) in [
        (json!({WHITELIST: " 10.1.0.1 ,\r\n fd00::/8 192.0.2.0/24,"}), "acd"),
        (json!({WHITELIST: " "}), "abcd"),
        (json!({WHITELIST: "fd00::1, 192.0.2.1, 10.0.0.0/8", ALLOWLIST: "::/0, 10.2.0.0/16, 9.0.0.0/8"}), "bd"),
        (json!({WHITELIST: "10.0.0.0/8", DENYLIST: "10.1.0.0/16"}), "b"),
        (json!({WHITELIST: "10.0.0.0/8", "snigate.io/allow": "192.0.2.1"}), "c"),
        (json!({WHITELIST: "oops", "snigate.io/allow": "192.0.2.1"}), "c"),
        (json!({DENYLIST: "10.1.0.1", "snigate.io/allow": "0.0.0.0/0", "snigate.io/deny": "10.2.0.1"}), "c"),
        (json!({WHITELIST: "10.0.0.0/8, 10.0.0.0/33"}), ""),
        (json!({WHITELIST: ","}), ""),
        (json!({WHITELIST: "10.0.0.0/8", ALLOWLIST: "192.0.2.1"}), ""),
        (json!({WHITELIST: "10.0.0.0/8", ALLOWLIST: "oops"}), ""),
        (json!({"haproxy.org/deny-list": "patterns/ips", "snigate.io/allow": "10.0.0.0/8"}), ""),
    ] {
        let world = with_ingress(&annotations);
        assert_eq!(admitted(&world, "a.x"), expected, "{annotations}");
        let event = expected.is_empty().then_some("web InvalidSourceRange");
        assert_eq!(world.events(), Vec::from_iter(event), "{annotations}");
    }
}

#[test]
fn an_annotated_service_keeps_the_ranges_of_its_load_balancer() {
    let open = annotated(service("shop/db"), json!({"snigate.io/host": "db.x"}));
    let by_field = with(open.clone(), "spec.loadBalancerSourceRanges", json!([" 10.1.0.0/16"]));
    let mut by_annotation = open.clone();
    by_annotation["metadata"]["annotations"]["service.beta.kubernetes.io/load-balancer-source-ranges"] =
        json!("10.2.0.0/16");
    assert_eq!(
        [open, by_field, by_annotation].map(|service| admitted(&World::of([service]), "db.x")),
        ["abcd", "a", "b"]
    );
}

#[test]
fn a_strimzi_listener_keeps_its_ranges_wherever_they_are_written() {
    let (only_a, all) = (json!({WHITELIST: "10.1.0.0/16"}), "abcd");
    let public = with(listener("public", "x"), "type", json!("ingress"));
    let configured = |key: &str, value| {
        kafka("k", &[with(public.clone(), &format!("configuration.{key}"), value), listener("private", "y")])
    };
    let changed = |mut objects: [Value; 3], path, value| {
        objects[0] = with(objects[0].clone(), path, value);
        objects
    };
    let ranges = configured("loadBalancerSourceRanges", json!(["10.0.0.0/8"]));
    let replaced = json!({"snigate.io/listeners": "public, private", "snigate.io/allow.public": "192.0.2.1"});
    let unrestricted = configured("loadBalancerSourceRanges", json!([]));
    for (objects, expected) in [
        (ranges.clone(), ["ab", "ab"]),
        (changed(ranges, "metadata.annotations", replaced), ["c", "c"]),
        (configured("loadBalancerSourceRanges", json!(["office"])), ["", ""]),
        (configured("bootstrap.annotations", only_a.clone()), ["a", all]),
        (configured("brokers", json!([{"broker": 3, "annotations": only_a}])), [all, "a"]),
        (configured("perBrokerAnnotationsTemplate", only_a.clone()), [all, "a"]),
        (changed(unrestricted, "spec.kafka.template.perPodIngress.metadata.annotations", only_a), [all, "a"]),
    ] {
        let (kafka, world) = (objects[0].clone(), World::of(objects));
        assert_eq!(["bootstrap.x", "b3.x"].map(|name| admitted(&world, name)), expected, "{kafka}");
        assert_eq!(admitted(&world, "b3.y"), all, "{kafka}");
        assert_eq!(world.events(), Vec::from_iter(expected[0].is_empty().then_some("main InvalidSourceRange")));
    }
}
