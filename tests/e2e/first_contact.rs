//! What a newcomer tries first.

use std::process::Command;

use rustix::process::Signal;

use crate::rig::{backend::refusing, *};

fn snigate(words: &str) -> Command {
    let mut command = Command::new(SNIGATE);
    command.args(words.split_whitespace()).env_clear().current_dir("/");
    command
}

#[test]
fn the_demo_shows_each_name_reaching_its_own_server() {
    let shown = run(&mut snigate("demo --once")).success();
    assert_says(
        shown,
        &["b1.kafka.localhost     -> broker 1", "b3.kafka.localhost     -> broker 3", "refused: no route"],
    );
}

#[test]
fn the_demo_stays_up_for_the_commands_that_it_suggests() {
    let mut demo = Process::start(&mut snigate("demo"));
    demo.wait_until_it_says("explain b2.kakfa.localhost");
    let output = demo.output();
    let control = output.lines().find_map(|line| line.trim().strip_prefix("export SNIGATE_CONTROL=")).unwrap();
    let explain = |name: &str| run(snigate("explain").arg(name).env("SNIGATE_CONTROL", control));
    assert_says(explain("b2.kafka.localhost").success(), &["the certificate covers b2.kafka.localhost"]);
    assert_says(explain("b2.kakfa.localhost").out, &["did you mean b{id}.kafka.localhost"]);

    demo.signal(Signal::INT);
    assert_eq!(demo.wait(), Some(0));
    assert!(!std::path::Path::new(control).parent().unwrap().exists());
}

#[test]
fn bad_usage_exits_2_and_names_the_fix() {
    for (words, fix) in [
        ("run --route a.example", "write HOST=TARGET"),
        ("run --route {name}.example={name}:443", "client"),
        ("run --take-over", "--control"),
        ("run --kubernetes=strimzy", "strimzi"),
        ("routes", "--control"),
    ] {
        let finished = run(&mut snigate(words));
        assert_eq!(finished.status, 2, "{words}");
        assert_says(finished.err, &[fix]);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let (address, socket) = refusing();
    socket.listen(1).unwrap();
    let (status, said) = Launch::new().args(&format!("--listen={address}")).fail();
    assert_eq!(status, 1);
    assert_says(said, &[&format!("cannot listen on {address}"), "--listen"]);
}

#[test]
fn variables_that_kubernetes_injects_are_ignored() {
    let gateway =
        Launch::new().env("SNIGATE_PORT", "tcp://10.96.0.9:443").env("SNIGATE_SERVICE_HOST", "10.96.0.9").start();
    assert_eq!(gateway.get("/readyz").0, 200);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert_says(run(snigate("completions").arg(shell)).success(), &["explain", "take-over"]);
    }
}
