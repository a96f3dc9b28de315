//! DNS that is silent, half-broken or flooded. How a healthy one is followed is in `network`.

use std::{fs, io::Write};

use crate::{
    rig::{backend::refusing, *},
    take_over::upgrade,
};

fn backends() -> [Backend; 2] {
    [("10.244.0.2:9095", "first"), ("10.244.0.3:9095", "moved")].map(|(at, name)| Backend::at(at, name))
}

fn routes(names: impl Iterator<Item = String>) -> String {
    names.map(|name| format!("- {{host: {name}, to: '{name}:9095'}}\n")).collect()
}

#[test]
fn a_silent_zone_holds_up_neither_the_first_lookup_nor_the_move_of_a_healthy_name() {
    isolated(|| {
        let (zone, _backends) = (dns::serve(), backends());
        zone.lock().silent.push(".sick.internal");
        let sick = || (0..40).map(|id| format!("b{id}.sick.internal"));
        let healthy = || (0..5).map(|id| format!("b{id}.healthy.internal"));
        healthy().for_each(|name| zone.lock().set(&name, "10.244.0.2"));
        let gateway = Gateway::with_config(&format!("routes:\n{}", routes(sick())));
        let ask_for = |name: String| {
            let mut stream = gateway.dial();
            stream.write_all(&hello(&name)).unwrap();
            stream
        };
        let _waiting: Vec<_> = sick().map(ask_for).collect();

        gateway.reload(&format!("routes:\n{}", routes(sick().chain(healthy()))));
        assert_eq!(healthy().map(|name| gateway.reach(&name)).collect::<Vec<_>>(), ["first"; 5]);
        healthy().for_each(|name| zone.lock().set(&name, "10.244.0.3"));
        healthy().for_each(|name| gateway.comes_to_reach(&name, "moved"));

        sick().for_each(|name| zone.lock().set(&name, "10.244.0.2"));
        zone.lock().silent.clear();
        sick().for_each(|name| gateway.comes_to_reach(&name, "first"));
    });
}

#[test]
fn clients_on_many_workers_that_wait_for_the_same_few_names_are_all_served() {
    isolated(|| {
        let (zone, _backends) = (dns::serve(), backends());
        (0..30).for_each(|id| zone.lock().set(&format!("kafka-{id}.internal"), "10.244.0.2"));
        let config = "routes: [{host: 'b{id}.example', to: 'kafka-{id}.internal:9095', connectTimeout: 60s}]";
        let gateway = Launch::new().config(config).args("--workers=32").start();
        let streams: Vec<_> = (0..1200).map(|_| gateway.dial()).collect();
        let hello_of = |index: usize| hello(&format!("b{}.example", index % 30));

        zone.lock().hold();
        for (index, mut stream) in streams.iter().enumerate() {
            stream.write_all(&hello_of(index)).unwrap();
        }
        // Every worker answers this, so each has read its ClientHellos by then.
        gateway.connections();
        zone.lock().release();
        let connections =
            streams.into_iter().enumerate().map(|(index, stream)| Connection::finish(stream, &hello_of(index)));
        assert_eq!(connections.flatten().count(), 1200);
    });
}

#[test]
fn a_flood_of_made_up_names_on_one_route_leaves_another_its_new_names() {
    isolated(|| {
        let (zone, _backends) = (dns::serve(), backends());
        (0..100).for_each(|id| zone.lock().set(&format!("kafka-{id}.internal"), "10.244.0.2"));
        let launch = Launch::new().route("x{id}.example", "other-{id}.internal:9095");
        let gateway = launch.route("b{id}.example", "kafka-{id}.internal:9095").start();
        assert!((0..600).all(|id| gateway.reach(&format!("x{id}.example")) == "refused"));
        assert!((0..100).all(|id| gateway.reach(&format!("b{id}.example")) == "first"));
    });
}

#[test]
fn a_name_is_served_and_followed_where_aaaa_is_never_answered_also_from_the_search_list() {
    isolated(|| {
        let (zone, _backends) = (dns::serve(), backends());
        fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch a.test b.test c.test\noptions ndots:2\n").unwrap();
        zone.lock().ignores_aaaa = true;
        let names = ["kafka.full.internal", "short.c.test"];
        names.iter().for_each(|name| zone.lock().set(name, "10.244.0.2"));
        let launch = Launch::new().route("full.example", "kafka.full.internal:9095");
        let gateway = launch.route("short.example", "short:9095").start();
        assert_eq!([gateway.reach("full.example"), gateway.reach("short.example")], ["first"; 2]);
        gateway.logged("DNS answered only one of A and AAAA");

        names.iter().for_each(|name| zone.lock().set(name, "10.244.0.3"));
        gateway.comes_to_reach("full.example", "moved");
        gateway.comes_to_reach("short.example", "moved");
        zone.lock().records.clear();
        gateway.comes_to_reach("short.example", "refused");
    });
}

#[test]
fn a_name_whose_zone_fails_keeps_its_addresses_although_the_rest_of_the_search_list_denies_it() {
    isolated(|| {
        let (zone, _backends) = (dns::serve(), backends());
        fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch a.test\n").unwrap();
        zone.lock().set("kafka.internal", "10.244.0.2");
        let gateway = Launch::new().route("a.example", "kafka.internal:9095").start();
        assert_eq!(gateway.reach("a.example"), "first");
        zone.lock().failing.push(".internal");
        assert_says(gateway.logged("the DNS lookup failed").to_string(), &["kafka.internal", "keep serving"]);
        assert_eq!(gateway.reach("a.example"), "first");
    });
}

#[test]
fn a_take_over_while_dns_is_down_keeps_every_name_and_the_endpoints_health() {
    isolated(|| {
        let (zone, _backends, (down, _socket)) = (dns::serve(), backends(), refusing());
        (0..400).for_each(|id| zone.lock().set(&format!("kafka-{id}.internal"), "10.244.0.2"));
        let launch = Launch::new().args("--take-over").route("b{id}.example", "kafka-{id}.internal:9095");
        let mut gateway = launch.route("one.example", "kafka-0.internal:9095").route("down.example", down).start();
        let names = || (0..400).map(|id| format!("b{id}.example")).chain(["one.example".into()]);
        names().for_each(|name| gateway.comes_to_reach(&name, "first"));
        assert_eq!(gateway.reach("down.example"), "refused");

        zone.lock().silent.push("");
        upgrade(&mut gateway);
        let routes = gateway.json("routes");
        let route = routes["routes"].as_array().unwrap().iter().find(|route| route["host"] == "down.example");
        assert_eq!(route.unwrap()["endpoints"][0]["state"], "failing");
        assert_eq!(names().filter(|name| gateway.reach(name) == "first").count(), 401);

        zone.lock().set("kafka-399.internal", "10.244.0.3");
        zone.lock().silent.clear();
        gateway.comes_to_reach("b399.example", "moved");
    });
}
