//! A real redis-server in each of two zones, and a real redis-cli.

use crate::rig::{process::command, *};

fn replica(address: &str, certificate: &Certificate) -> Process {
    let Certificate { path, key_path, .. } = certificate;
    let tls = format!("--tls-port 6380 --tls-cert-file {path} --tls-key-file {key_path} --tls-auth-clients no");
    let server =
        Process::start(command(&format!("redis-server --bind {address} --protected-mode no {tls} --save")).arg(""));
    server.wait_until_it_says("Ready to accept connections");
    server
}

#[test]
fn clients_stay_in_their_zone_fail_over_and_come_back_with_and_without_tls() {
    isolated(|| {
        let certificate = Certificate::covering(&["redis.example.com"]);
        let (near, _far) = (replica("10.244.1.5", &certificate), replica("10.244.2.5", &certificate));
        let gateway = Launch::new().args("--zone=a").config(
            "listeners:
  - address: 127.0.0.1:9443
  - {address: '127.0.0.1:7379', host: plain.example.com}
routes:
  - host: redis.example.com
    to: [{address: '10.244.1.5:6380', zone: a}, {address: '10.244.2.5:6380', zone: b}]
  - host: plain.example.com
    to: [{address: '10.244.1.5:6379', zone: a}, {address: '10.244.2.5:6379', zone: b}]",
        );
        let gateway = gateway.start();
        let ways = ["-p 7379".into(), format!("-p 9443 --tls --cacert {} --sni redis.example.com", certificate.path)];
        let ask = |way: &String| run(&mut command(&format!("redis-cli {way} config get bind"))).success();
        let replicas = || ways.each_ref().map(|way| ask(way).lines().last().unwrap().to_owned());

        (0..5).for_each(|_| assert_eq!(replicas(), ["10.244.1.5"; 2]));
        assert_eq!(gateway.metric("snigate_cross_zone_bytes_total"), 0);

        drop(near);
        assert_eq!(replicas(), ["10.244.2.5"; 2]);
        assert!(gateway.metric("snigate_cross_zone_bytes_total route=redis.example.com") > 0);

        let _near = replica("10.244.1.5", &certificate);
        becomes(replicas, ["10.244.1.5"; 2]);
    });
}
