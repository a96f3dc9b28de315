//! Targets and tags, against a real Consul agent.

use std::fs;

use serde_json::json;

use crate::{
    explain::assert_fails,
    rig::{
        consul::{Consul, MASTER_TOKEN, instance},
        *,
    },
};

const HOST: &str = "redis.example";
const TAGS: &[&str] = &["snigate.host=redis.example"];

#[test]
fn services_register_fail_move_and_leave_through_an_agent_restart() {
    isolated(|| {
        let mut consul = Consul::start();
        let gateway = consul.launch().start();
        let (first, moved) = (Backend::named("first"), Backend::named("moved"));
        consul.register("redis", &first, TAGS);
        gateway.comes_to_reach(HOST, "first");
        let connection = gateway.connect(HOST);

        consul.set_check("redis", "fail");
        gateway.comes_to_reach(HOST, "refused");
        assert_fails(&gateway, HOST, "endpoints", "no passing instance of redis", "health checks");
        consul.set_check("redis", "pass");
        gateway.comes_to_reach(HOST, "first");
        consul.register("redis", &moved, TAGS);
        gateway.comes_to_reach(HOST, "moved");

        consul.agent.kill();
        becomes(|| gateway.metric("snigate_source_synced source=consul"), 0);
        assert_eq!((gateway.reach(HOST), gateway.get("/readyz").0), ("moved".into(), 200));
        let newcomer = consul.launch().start_unready();
        assert_eq!(newcomer.get("/readyz").0, 503);
        consul.restart();
        becomes(|| gateway.metric("snigate_source_synced source=consul"), 1);
        newcomer.logged("ready");

        consul.deregister("redis");
        becomes(|| gateway.metric("snigate_routes source=consul"), 0);
        assert_eq!(gateway.reach(HOST), "refused");
        assert!(connection.is_alive());
    });
}

#[test]
fn a_target_uses_the_nodes_address_and_zone_where_the_service_has_none() {
    isolated(|| {
        let consul = Consul::start();
        let (on_node, elsewhere) = (Backend::at("10.244.0.1:0", "on node"), Backend::named("elsewhere"));
        let [mut bare, mut zoned] =
            [("redis_1", &on_node), ("redis_2", &elsewhere)].map(|(id, backend)| instance(id, backend, TAGS));
        (bare["Address"], zoned["Meta"]) = (json!(""), json!({"zone": "of-service"}));
        [bare, zoned].iter().for_each(|instance| consul.put("agent/service/register", instance));
        for (zone, backend) in [("of-node", "on node"), ("of-service", "elsewhere")] {
            let gateway = Launch::new().args(&format!("--zone={zone}")).route("x.example", "consul://redis").start();
            assert!(
                [(); 3].map(|()| gateway.connect("x.example")).iter().all(|connection| connection.backend == backend)
            );
            assert_eq!(gateway.reach(HOST), "refused", "tags are read only with --consul");
        }
    });
}

#[test]
fn a_target_that_comes_back_has_no_stale_endpoint() {
    isolated(|| {
        let (consul, backend) = (Consul::start(), Backend::named("gone"));
        consul.register("redis", &backend, &[]);
        let route = "routes: [{host: redis.example, to: 'consul://redis'}]";
        let gateway = Gateway::with_config(route);
        assert_eq!(gateway.reach(HOST), "gone");
        gateway.reload("routes: []");
        consul.deregister("redis");
        gateway.reload(route);
        assert_eq!(gateway.reach(HOST), "refused");
    });
}

#[test]
fn our_tags_and_those_of_fabio_and_traefik_give_routes() {
    isolated(|| {
        let (consul, backend) = (Consul::start(), Backend::named("b"));
        let traefik =
            ["traefik.tcp.routers.r.rule=HostSNI(`traefik.example`)", "traefik.tcp.routers.r.tls.passthrough=true"];
        consul.register("traefik", &backend, &traefik);
        consul.register("fabio", &backend, &["urlprefix-fabio.example/ proto=tcp+sni", "urlprefix-http.example/"]);
        consul.register("closed", &backend, &["snigate.host=closed.example", "snigate.allow=10.0.0.0/8"]);
        consul.register("internal", &backend, &["snigate.host=internal.example", "snigate.group=internal"]);
        let gateway = consul.launch().start();
        let reached =
            ["traefik", "fabio", "http", "closed", "internal"].map(|name| gateway.reach(&format!("{name}.example")));
        assert_eq!(reached, ["b", "b", "refused", "refused", "refused"]);
        assert_eq!((gateway.refused("denied"), gateway.refused("no_route")), (1, 2));
    });
}

#[test]
fn the_older_service_keeps_a_host_through_a_redeploy_until_it_leaves() {
    isolated(|| {
        let consul = Consul::start();
        let [old, rival, redeployed] = ["old", "rival", "redeployed"].map(Backend::named);
        consul.register("zebra_1", &old, TAGS);
        consul.register("aardvark", &rival, TAGS);
        let gateway = consul.launch().start();
        assert_eq!(gateway.reach(HOST), "old");
        assert_says(gateway.command("routes").success(), &["already served by Consul service zebra"]);

        consul.register("zebra_2", &redeployed, TAGS);
        consul.deregister("zebra_1");
        eventually("the old instance is gone", || !gateway.command("routes").out.contains(&old.address.to_string()));
        assert_eq!(gateway.reach(HOST), "redeployed");
        consul.deregister("zebra_2");
        gateway.comes_to_reach(HOST, "rival");
    });
}

#[test]
fn an_agent_with_tls_and_acls_needs_its_authority_and_a_token() {
    isolated(|| {
        let certificate = Certificate::covering(&["localhost"]);
        let consul = Consul::with(json!({
            "cert_file": certificate.path, "key_file": certificate.key_path, "ports": {"https": 8501},
            "primary_datacenter": "dc1",
            "acl": {"enabled": true, "default_policy": "deny", "tokens": {"master": MASTER_TOKEN, "agent": MASTER_TOKEN}},
        }));
        let backend = Backend::named("b");
        consul.register("redis", &backend, TAGS);
        let launch = |authority: &Certificate, token: &str| {
            let launch = Launch::new().args("--consul=https://localhost:8501");
            launch.env("CONSUL_CACERT", &authority.path).env("CONSUL_HTTP_TOKEN", token)
        };
        assert_eq!(launch(&certificate, MASTER_TOKEN).start().reach(HOST), "b");

        let other = Certificate::covering(&["other"]);
        for (authority, token, problem) in [
            (&other, MASTER_TOKEN, "certificate"),
            (&certificate, "wrong", "CONSUL_HTTP_TOKEN"),
            (&certificate, "", "CONSUL_HTTP_TOKEN"),
        ] {
            let gateway = launch(authority, token).start_unready();
            eventually(&format!("it names {problem}"), || gateway.process.output().contains(problem));
        }
    });
}

fn connections_to_the_agent() -> usize {
    let is_to_agent =
        |line: &&str| matches!(line.split_whitespace().collect::<Vec<_>>()[2..4], ["0100007F:2134", "01"]);
    fs::read_to_string("/proc/net/tcp").unwrap().lines().filter(is_to_agent).count()
}

#[test]
fn a_thousand_services_stay_within_the_agents_connection_limit_and_each_is_followed() {
    isolated(|| {
        let consul = Consul::start();
        let (first, moved) = (Backend::named("first"), Backend::named("moved"));
        let register =
            |id: usize, backend| consul.register(&format!("s{id}"), backend, &[&format!("snigate.host=s{id}.example")]);
        (0..1000).for_each(|id| register(id, &first));
        let mut gateway = consul.launch().args("--take-over").start();
        crate::take_over::upgrade(&mut gateway);
        assert_eq!(gateway.metric("snigate_routes source=consul"), 1000);

        for id in [0, 500, 999] {
            let (name, began) = (format!("s{id}.example"), std::time::Instant::now());
            register(id, &moved);
            gateway.comes_to_reach(&name, "moved");
            let took = began.elapsed();
            consul.set_check(&format!("s{id}"), "fail");
            gateway.comes_to_reach(&name, "refused");
            eprintln!("s{id}: moved in {took:?}, failed in {:?}", began.elapsed() - took);
            assert!((1..100).contains(&connections_to_the_agent()));
        }
        assert_eq!(gateway.metric("snigate_source_errors_total source=consul"), 0);
    });
}

#[cfg(debug_assertions)]
#[test]
fn routes_keep_serving_and_then_catch_up_when_the_tasks_that_follow_consul_panic() {
    isolated(|| {
        let (consul, first, moved) = (Consul::start(), Backend::named("first"), Backend::named("moved"));
        consul.register("redis", &first, TAGS);
        let (launch, panics) = crate::control_side::Panics::allow(consul.launch());
        let gateway = launch.start();
        panics.break_for_a_while(&gateway, &["Consul's /v1/catalog/services", "Consul service redis"]);
        panics.break_for_a_while(&gateway, &["Consul"]);
        assert_eq!((gateway.reach(HOST), gateway.get("/readyz").0), ("first".into(), 503));

        consul.register("redis", &moved, TAGS);
        gateway.comes_to_reach(HOST, "moved");
        becomes(|| (gateway.get("/readyz").0, gateway.metric("snigate_source_synced source=consul")), (200, 1));
    });
}
