use super::*;

/// An endpoint at the one address that these tests use. An empty name or node is left out.
pub fn pod(name: &str, state: &str, node: &str) -> Value {
    let conditions = match state {
        "ready" => json!({"ready": true}),
        "unready" => json!({"ready": false, "serving": false}),
        "terminating" => json!({"ready": false, "serving": true, "terminating": true}),
        "stopped" => json!({"ready": false, "serving": false, "terminating": true}),
        other => panic!("{other} is no state"),
    };
    json!({
        "addresses": ["10.0.0.7"], "conditions": conditions,
        "targetRef": (!name.is_empty()).then(|| json!({"kind": "Pod", "name": name})),
        "nodeName": (!node.is_empty()).then_some(node),
    })
}

pub fn slice(service: &str, port: u16, endpoint: Value) -> Value {
    let labels = json!({"kubernetes.io/service-name": service.split_once('/').unwrap().1});
    let mut slice = with(object("EndpointSlice", service, json!({})), "metadata.labels", labels);
    slice["ports"] = json!([{"name": "tls", "port": port}]);
    with(slice, "endpoints", json!([endpoint]))
}

fn is_dialled(world: &World, service: &str) -> bool {
    let services = world.routing().endpoints.services();
    let port = &services.get(service).unwrap().ports[0];
    assert_eq!(port.endpoints.len() + port.stale.len(), 1);
    port.stale.is_empty()
}

#[test]
fn an_endpoint_is_not_dialled_while_another_pod_has_its_address() {
    // The first endpoint is on port 9095, and the second on the port given.
    for (case, first, second, port, expected) in [
        ("reused", pod("b0", "terminating", "n1"), pod("b1", "ready", "n1"), 9095, [false, true]),
        ("by a pod that is starting", pod("b0", "terminating", "n1"), pod("b1", "unready", "n1"), 9095, [false, true]),
        (
            "by a pod that stops in turn",
            pod("b0", "stopped", "n1"),
            pod("b1", "terminating", "n1"),
            9095,
            [false, true],
        ),
        ("from a dead Node", pod("b0", "unready", "n1"), pod("b1", "ready", "n2"), 9095, [false, true]),
        ("by a pod with other ports", pod("b0", "unready", "n1"), pod("web", "ready", "n2"), 80, [false, true]),
        ("nobody can tell", pod("b0", "unready", "n1"), pod("b1", "unready", "n1"), 9095, [false, false]),
        ("written by hand", pod("", "terminating", ""), pod("", "ready", ""), 9095, [false, true]),
        ("one pod in two Services", pod("b0", "terminating", "n1"), pod("b0", "ready", "n1"), 9095, [true, true]),
        ("a copy that names no pod", pod("b0", "terminating", "n1"), pod("", "ready", ""), 9095, [true, true]),
        ("the host's network", pod("b0", "terminating", "n1"), pod("b1", "ready", "n1"), 9096, [true, true]),
        ("both ready", pod("b0", "ready", "n1"), pod("b1", "ready", "n1"), 9095, [true, true]),
    ] {
        let slices = [slice("k/first", 9095, first), slice("k/second", port, second)];
        for order in [[0, 1], [1, 0]] {
            let mut world = World::of([service("k/first"), service("k/second")]);
            order.iter().for_each(|&place| world.apply(&slices[place]));
            assert_eq!(["k/first", "k/second"].map(|service| is_dialled(&world, service)), expected, "{case}");
            world.delete(&slices[1]);
            assert!(is_dialled(&world, "k/first"), "{case}");
        }
    }
}
