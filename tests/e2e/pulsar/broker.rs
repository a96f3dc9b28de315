//! A standalone Apache Pulsar broker, with its bookie and its metadata store in the same process.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::rig::{
    Certificate, Process, certificate::Authority, eventually, http, java::Java, process::command, repository,
};

/// Pulsar reaches into these parts of the JDK, and its own start script opens them too.
const OPENS: &str = "--add-opens=java.base/java.io=ALL-UNNAMED --add-opens=java.base/java.nio=ALL-UNNAMED \
    --add-opens=java.base/sun.net=ALL-UNNAMED --add-opens=java.base/sun.nio.ch=ALL-UNNAMED \
    --add-opens=java.base/jdk.internal.misc=ALL-UNNAMED --add-opens=java.base/java.util.zip=ALL-UNNAMED";

pub struct Pulsar {
    _broker: Process,
    authority: Authority,
    java: Java,
    _certificate: Certificate,
    _directory: TempDir,
}

impl Pulsar {
    /// It speaks TLS on port 6651 of `address`, and advertises `name`, which only the broker itself can resolve.
    pub fn start(address: &str, name: &str, lookup_name: &str) -> Self {
        let (java, directory, authority) = (Java::compile("pulsar"), tempfile::tempdir().unwrap(), Authority::new());
        let certificate = authority.issue(&[name, lookup_name]);
        let Certificate { path, key_path, .. } = &certificate;
        let config = format!(
            "clusterName=standalone
            bindAddress={address}
            advertisedAddress={name}
            brokerServicePort=6650
            brokerServicePortTls=6651
            webServicePort=8080
            tlsCertificateFilePath={path}
            tlsKeyFilePath={key_path}
            managedLedgerDefaultEnsembleSize=1
            managedLedgerDefaultWriteQuorum=1
            managedLedgerDefaultAckQuorum=1
            allowLoopback=true
            journalSyncData=false
            journalPreAllocSizeMB=1
            diskUsageWarnThreshold=0.998
            diskUsageThreshold=0.999"
        );
        let host_name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        fs::write(directory.path().join("standalone.conf"), config).unwrap();
        fs::write(directory.path().join("hosts"), format!("{address} {name}\n127.0.0.1 localhost {host_name}"))
            .unwrap();

        let flags = "-c standalone.conf --no-functions-worker --no-stream-storage";
        let starter = java.command(&format!("{OPENS} org.apache.pulsar.PulsarStandaloneStarter {flags}"));
        let mut with_own_hosts = command("unshare --mount sh -c");
        with_own_hosts.args([r#"mount --bind hosts /etc/hosts && exec "$@""#, "sh", "java"]).args(starter.get_args());
        let mut broker = Process::start(with_own_hosts.current_dir(&directory));
        eventually("the default namespace is there", || {
            assert_eq!(broker.exit(), None);
            let answer = http::request(format!("{address}:8080"), "GET /admin/v2/namespaces/public", "");
            answer.is_ok_and(|(_, namespaces)| namespaces.contains("public/default"))
        });
        Self { _broker: broker, authority, java, _certificate: certificate, _directory: directory }
    }

    /// In SNI-proxy mode. Each further argument is a message to send and receive.
    pub fn java_client(&self, service_url: &str, proxy_url: &str) -> Command {
        let authority = &self.authority.certificate.path;
        self.java.command(&format!("{OPENS} Client {service_url} {proxy_url} {authority}"))
    }

    /// It has no such mode, and dials each name itself.
    pub fn python_client(&self, service_url: &str) -> Command {
        let mut python = Command::new("python3");
        python.arg(repository("tests/clients/pulsar/client.py")).args([service_url, &self.authority.certificate.path]);
        python
    }
}
