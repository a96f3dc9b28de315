//! What needs a network of its own: DNS, both address families, partitions, and scarce ports.

use std::net::SocketAddr;

use crate::{
    explain::assert_fails,
    rig::{
        client::{dial, dial_from},
        namespace::{add_hosts, pretend_memory_limit, set_sysctl},
        *,
    },
    take_over::first_gateway,
};

#[test]
fn a_dns_target_is_followed_as_it_expires_and_outlasts_its_server() {
    isolated(|| {
        let zone = dns::serve();
        let _backends =
            [("10.244.0.2:9095", "first"), ("10.244.0.3:9095", "moved")].map(|(at, name)| Backend::at(at, name));
        zone.lock().set("kafka-1.internal", "10.244.0.2");
        add_hosts("10.244.0.3", &["listed.internal"]);
        let launch = Launch::new().route("b{id}.example", "kafka-{id}.internal:9095");
        let gateway = launch.route("listed.example", "listed.internal:9095").start();
        let names = ["b1.example", "b2.example", "listed.example"];
        assert_eq!(names.map(|name| gateway.reach(name)), ["first", "refused", "moved"]);
        assert_fails(&gateway, "b2.example", "endpoints", "kafka-2.internal: DNS knows no address", "check the name");

        zone.lock().set("kafka-1.internal", "10.244.0.3");
        gateway.comes_to_reach("b1.example", "moved");
        zone.lock().failures = Some(0);
        eventually("several refreshes have failed", || zone.lock().failures > Some(8));
        assert_eq!(gateway.reach("b1.example"), "moved");
    });
}

#[test]
fn clients_cannot_cause_unbounded_lookups_or_crowd_out_a_known_name() {
    isolated(|| {
        let (zone, _backend) = (dns::serve(), Backend::at("10.244.0.2:9095", "known"));
        zone.lock().set("kafka-0.internal", "10.244.0.2");
        let gateway = Launch::new().route("b{id}.example", "kafka-{id}.internal:9095").start();
        assert_eq!(gateway.reach("b0.example"), "known");
        let began = std::time::Instant::now();
        assert!((1..3000).all(|id| gateway.reach(&format!("b{id}.example")) == "refused"));
        let allowed = 256 + 20 * (began.elapsed().as_secs() as usize + 2);
        assert!(zone.lock().asked.len() <= allowed);
        assert_eq!(gateway.reach("b0.example"), "known");
    });
}

#[test]
fn explain_compares_dns_with_the_published_address() {
    isolated(|| {
        let zone = dns::serve();
        zone.lock().set("right.example", "203.0.113.1");
        zone.lock().set("wrong.example", "203.0.113.2");
        let backend =
            Certificate::covering(&["right.example", "wrong.example", "unknown.example"]).serve("127.0.0.1:0");
        let gateway = Launch::new().route("*.example", backend).args("--publish-address=203.0.113.1").start();
        assert_says(gateway.command("explain right.example").success(), &["points at 203.0.113.1, the published"]);
        assert_says(gateway.command("explain unknown.example").success(), &["warn  dns"]);
        assert_fails(&gateway, "wrong.example", "dns", "points at 203.0.113.2", "point wrong.example at 203.0.113.1");
    });
}

#[test]
fn the_default_listener_takes_both_families_and_sees_ipv4_as_ipv4() {
    isolated(|| {
        let backend = Backend::at("[::1]:0", "b");
        let config = format!(
            "listeners: []\nroutes: [{{host: a.example, to: '{}', allow: [10.244.0.0/16, '::1']}}]",
            backend.address
        );
        let gateway = Gateway::with_config(&config);
        let [v4, v6]: [SocketAddr; 2] = ["127.0.0.1:9443", "[::1]:9443"].map(|address| address.parse().unwrap());
        let attempts = [dial_from("10.244.0.7", v4), dial(v6), dial(v4)]
            .map(|stream| Connection::open(stream, &hello("a.example")));
        assert_eq!(attempts.each_ref().map(Option::is_some), [true, true, false]);
        assert_says(gateway.command("connections").success(), &["\n10.244.0.7:", "\n[::1]:"]);
    });
}

#[test]
fn running_out_of_local_ports_has_its_own_message_and_is_not_the_endpoints_fault() {
    isolated(|| {
        let backend = Backend::at("10.244.0.2:9095", "b");
        let gateway = Launch::new().route("a.example", backend.address).args("--listen=127.0.0.1:9443").start();
        let waiting: Vec<_> = (0..8).map(|_| gateway.dial()).collect();
        set_sysctl("net.ipv4.ip_local_port_range", "20000 20003");
        let served: Vec<_> =
            waiting.into_iter().filter_map(|stream| Connection::open(stream, &hello("a.example"))).collect();
        assert_eq!(served.len(), 4);
        assert_says(gateway.logged("refused").to_string(), &["no local port left", "ip_local_port_range"]);
        assert_eq!(gateway.json("routes")["routes"][0]["endpoints"][0]["state"], "ready");
    });
}

#[test]
fn a_take_over_from_another_network_namespace_is_refused() {
    isolated(|| {
        let (gateway, _backend) = first_gateway();
        let (status, said) = gateway.launch.clone().under("unshare --net").fail();
        assert_says(said, &["different network namespaces", "hostNetwork"]);
        assert_eq!((status, gateway.reach("a.example")), (1, "b".into()));
    });
}

#[test]
fn the_connection_limit_follows_the_cgroups_memory_limit() {
    isolated(|| {
        pretend_memory_limit(8 << 20);
        let gateway = Launch::new().start();
        assert_eq!(gateway.logged("connection limit")["from"], "the memory limit");
        assert_eq!(gateway.metric("snigate_connection_limit"), 128);
    });
}

#[test]
fn a_loop_through_this_hosts_own_address_passes_the_offline_check_but_no_start_or_reload() {
    isolated(|| {
        let to =
            |target: &str| format!("listeners: [{{address: ':9443'}}]\nroutes: [{{host: a, to: '{target}:9443'}}]");
        assert_eq!(["10.244.0.1", "127.0.0.1"].map(|target| crate::config::check(&to(target)).status), [0, 2]);
        let (status, said) = Launch::new().config(&to("10.244.0.1")).fail();
        assert_eq!((status, said.contains("own listener")), (2, true), "{said}");

        let gateway = Gateway::with_config(&to("192.0.2.1"));
        gateway.replace_config(&to("10.244.0.1"));
        assert_says(gateway.logged("config file").to_string(), &["own listener"]);
    });
}
