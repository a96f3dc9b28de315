//! `kubectl snigate` over two real gateways. A script stands in for `kubectl exec`; `nodes` has the real one.

use std::{env, fs, process::Command};

use serde_json::Value;

use crate::rig::*;

#[test]
fn the_answers_of_every_pod_are_merged() {
    let backend = Backend::named("b");
    let pods = ["a.example", "b.example"].map(|host| Launch::new().route(host, backend.address).start());
    let [one, two] = pods.each_ref().map(|pod| pod.launch.path("control").display().to_string());
    let kubectl = pods[0].launch.path("kubectl");
    let script = format!(
        r#"#!/bin/sh
[ "$1" = get ] && exec printf 'snigate|%s|snigate|node||true\n' one two
[ "$3" = one ] && export SNIGATE_CONTROL={one} || export SNIGATE_CONTROL={two}
shift 6 && exec {SNIGATE} "$@""#
    );
    fs::write(kubectl.with_extension("sh"), script).unwrap();
    run(Command::new("install").args([&kubectl.with_extension("sh"), &kubectl])).success();
    let path = format!("{}:{}", kubectl.parent().unwrap().display(), env::var("PATH").unwrap());
    let plugin =
        |words: &str| run(Command::new(repository("deploy/kubectl-snigate")).args(words.split(' ')).env("PATH", &path));

    let table = plugin("routes").success();
    assert_says(&table, &["POD  HOST", "\none  a.example", "\ntwo  b.example"]);
    assert_eq!(table.lines().count(), 3);
    let json: Value = serde_json::from_str(&plugin("routes --json").success()).unwrap();
    assert_eq!(json["two"]["routes"][0]["host"], "b.example");
    assert_eq!(plugin("ready").success(), "== each of 2 pods ==\nready\n");

    let explained = plugin("explain a.example");
    assert_eq!(explained.status, 1);
    assert_says(explained.out, &["== one ==", "== two ==", "no route matches"]);
}
