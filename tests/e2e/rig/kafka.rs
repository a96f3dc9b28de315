//! A Kafka cluster for an isolated test: librdkafka's mock brokers, each behind TLS of its own.

use std::{fs, net::TcpStream, process::Command};

use serde_json::Value;

use super::{Certificate, Process, eventually, namespace::add_hosts, process::command, repository, wait_for};

pub const BOOTSTRAP: &str = "bootstrap.kafka.example.com";
pub const BROKERS: [&str; 3] = ["b0.kafka.example.com", "b1.kafka.example.com", "b2.kafka.example.com"];

pub fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python.arg(repository("tests/clients").join(script));
    python
}

/// Broker N listens on 10.244.0.1N:9095, and every name leads to 127.0.0.1.
pub struct Kafka {
    /// Of all the brokers' certificates.
    pub authorities: String,
    _certificates: Vec<Certificate>,
    _processes: [Process; 2],
}

impl Kafka {
    pub fn start() -> Self {
        add_hosts("127.0.0.1", &[&[BOOTSTRAP], &BROKERS[..]].concat());
        let brokers = Process::start(&mut python("kafka_brokers.py"));
        let addresses = wait_for("the brokers are up", || {
            brokers.output().lines().find_map(|line| line.strip_prefix("brokers ").map(String::from))
        });

        // Each certificate is for its own broker alone, so a wrong turn fails the handshake.
        let certificates = Vec::from(BROKERS.map(|name| Certificate::covering(&[name, BOOTSTRAP])));
        let mut config =
            "defaults\n mode tcp\n timeout connect 9s\n timeout client 9m\n timeout server 9m\n".to_owned();
        for (id, (Certificate { path, .. }, address)) in certificates.iter().zip(addresses.split(',')).enumerate() {
            config += &format!("listen b{id}\n bind 10.244.0.1{id}:9095 ssl crt {path}\n server mock {address}\n");
        }
        let [config_path, authorities] = ["haproxy.cfg", "authorities.pem"].map(|name| std::env::temp_dir().join(name));
        fs::write(&config_path, config).unwrap();
        let read = |certificate: &Certificate| fs::read_to_string(&certificate.path).unwrap();
        fs::write(&authorities, String::from_iter(certificates.iter().map(read))).unwrap();
        let terminators = Process::start(command("haproxy -db -n 100 -f").arg(config_path));
        eventually("the brokers speak TLS", || TcpStream::connect("10.244.0.12:9095").is_ok());
        Self {
            authorities: authorities.display().to_string(),
            _certificates: certificates,
            _processes: [brokers, terminators],
        }
    }

    /// A producer and a consumer, at work on all three brokers.
    pub fn client(&self) -> Client {
        let client = Client(Process::start(python("kafka_client.py").arg(&self.authorities)));
        client.wait_for_progress();
        client
    }
}

pub struct Client(Process);

impl Client {
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let marks = || self.0.output().lines().filter(|line| line.starts_with("read ")).count();
        let before = marks();
        eventually("more records are read", || marks() > before + 1);
    }

    /// Checks that every record was acknowledged and read back, and returns how often a broker was lost.
    #[track_caller]
    pub fn finish(mut self) -> u64 {
        self.wait_for_progress();
        self.0.close_input();
        assert_eq!(self.0.wait(), Some(0));
        let mut report: Value = self.0.output().lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap();
        let disconnects = report.as_object_mut().unwrap().remove("disconnects").unwrap();
        assert_eq!(
            report,
            serde_json::json!({"unacknowledged": 0, "missing": 0, "failures": [], "partitions": [0, 1, 2]})
        );
        disconnects.as_u64().unwrap()
    }
}
