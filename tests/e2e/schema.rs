//! The JSON Schema of the config file passes what the binary takes, and catches misspellings. Helm is the validator.

use std::{fs, process::Command};

use crate::rig::{process::Finished, *};

/// As people write them. The chart takes these too.
const VALID: &[&str] = &[
    "routes: [{host: a.example, to: 'b:1'}]",
    "Routes: [{HOST: a.example, To: 'b:1', MAXCONNECTIONS: 5, Balance: Source-IP}]",
    "routes: {host: 123, to: {Address: 'b:1', zone: 1}, ' port ': ' 9443 ', allow: '10.0.0.0/8, ::1'}",
    "routes: [{host: a, to: ['b:1', {address: 'c:1'}], maxConnections: '+07', idleTimeout: ' NONE ', allow: null}]",
    "routes: [&first {host: a, to: 'b:1', connectTimeout: 1m 30s}, {<<: *first, host: b}]",
    "routes: [{host: a, '<<': {to: 'b:1'}, maxConnections: 4294967295, deny: [], sendProxyProtocol: V2}]",
    "routes: null\ndefaults: null\nlimits: null\nclaims: null",
    "limits: {maxConnections: AUTO, helloTimeout: 1.5S, socketMemory: 256MiB}",
    "limits: {maxconnections: '5000', socketMemory: 268435456}",
    "claims: {'*.a.example': kafka, b.example: [kafka, 'consul://redis', 7], c.example: null}",
    "defaults: {zone: require, deadBackendTimeout: none, maxConnectionRatePerClient: 5, halfCloseTimeout: 2 hours}",
];

/// Each with the word that the refusal must name.
const INVALID: &[(&str, &str)] = &[
    ("rotues: []", "rotues"),
    ("routes: [{host: a, to: 'b:1', maxConections: 5}]", "maxConections"),
    ("Routes: {Host: a, to: 'b:1', alow: []}", "alow"),
    ("routes: [{host: a, to: [{adress: 'b:1'}]}]", "adress"),
    ("routes: [{host: a}]", "to"),
    ("routes: [{host: a, to: []}]", "to"),
    ("routes: [{host: a, to: 'b:1', balance: round-robin}]", "balance"),
    ("routes: [{host: a, to: 'b:1', port: 70000}]", "port"),
    ("defaults: {idleTimout: 5m}", "idleTimout"),
    ("defaults: {connectTimeout: 5}", "connectTimeout"),
    ("defaults: {maxConnections: many}", "maxConnections"),
    ("limits: {helloTimout: 5s}", "helloTimout"),
];

fn binary_takes(config: &str) -> bool {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("config.yaml"), config).unwrap();
    run(Command::new(SNIGATE).args(["check", "config.yaml"]).current_dir(&directory)).status == 0
}

fn render(chart: &std::path::Path, values: &str) -> Finished {
    let mut helm = process::command("helm template snigate --kube-version 1.34.0 --values -");
    process::run_with_input(helm.arg(chart), values)
}

fn assert_agrees_with_the_binary(validate: impl Fn(&str) -> Finished, valid: &[&str], invalid: &[(&str, &str)]) {
    for config in valid {
        let verdict = validate(config);
        assert!(binary_takes(config) && verdict.status == 0, "{config}\n{}", verdict.err);
    }
    for (config, word) in invalid {
        let verdict = validate(config);
        assert!(!binary_takes(config) && verdict.status != 0, "{config}");
        assert_says(verdict.err, &["schema", word]);
    }
}

#[test]
fn the_chart_refuses_a_misspelt_key_and_takes_what_the_binary_takes() {
    let under_config = |config: &str| format!("config:\n  {}", config.replace('\n', "\n  "));
    let validate = |config: &str| render(&repository("deploy/helm/snigate"), &under_config(config));
    assert_agrees_with_the_binary(validate, VALID, INVALID);
}

#[test]
fn the_published_schema_does_the_same_for_a_whole_file() {
    let chart = tempfile::tempdir().unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: config, version: 1.0.0}").unwrap();
    fs::copy(repository("deploy/config.schema.json"), chart.path().join("values.schema.json")).unwrap();
    let every_key = fs::read_to_string(repository("fuzz/seeds/config/every-key.yaml")).unwrap();
    let listeners =
        "listeners: {Address: ':9443', publicport: '443', proxyProtocol: {from: 10.0.0.0/8, optional: 'No'}}";
    let valid = [VALID, &[&every_key, listeners, "drain: {Delay: 0, over: '0'}"]].concat();
    let invalid = [INVALID, &[("listeners: [{address: ':1', proxyProtocol: {form: []}}]", "form")]].concat();
    assert_agrees_with_the_binary(|config| render(chart.path(), config), &valid, &invalid);
}
