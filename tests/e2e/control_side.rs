//! Probes, scrapes, reloads and commands go on whatever stalls or fails around them.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    process::Command,
    thread,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::Value;

use crate::rig::{client::dial, *};

fn route_to(backend: &Backend) -> String {
    format!("routes: [{{host: a.example, to: '{}'}}]", backend.address)
}

/// For long answers.
fn many_routes(count: usize) -> String {
    let routes: String = (0..count).map(|id| format!("- {{host: b{id}.example, to: '10.0.0.1:1'}}\n")).collect();
    format!("routes:\n{routes}")
}

/// A gateway whose standard error is a pipe that has been read up to `started`, and is not read any further.
fn with_unread_log(config: &str) -> (Gateway, BufReader<File>) {
    let launch = Launch::new().config(config).args("--access-log");
    let (pipe, wrapper) = (launch.path("log"), launch.path("redirect"));
    run(Command::new("mkfifo").arg(&pipe)).success();
    fs::write(&wrapper, format!("exec \"$@\" 2>{}", pipe.display())).unwrap();
    let process = launch.clone().under(&format!("sh {}", wrapper.display())).spawn();
    let mut log = BufReader::new(File::open(pipe).unwrap());
    let started = next_line(&mut log, "started");
    let [address, admin] = ["listen", "admin"].map(|field| started[field].as_str().unwrap().parse().unwrap());
    next_line(&mut log, "ready");
    (Gateway { process, listeners: vec![address], address, admin, launch }, log)
}

fn next_line(log: &mut impl BufRead, message: &str) -> Value {
    let mut lines = log.lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    lines.find(|line| line["message"].as_str().unwrap().starts_with(message)).unwrap()
}

/// A name that makes for long lines in the access log.
fn long_name() -> String {
    format!("{0}.{0}.{0}.example", "x".repeat(63))
}

fn overflow_the_log(gateway: &Gateway) {
    eventually("log lines are dropped", || {
        (0..500).for_each(|_| client::reset(gateway.connect(&long_name()).stream));
        gateway.metric("snigate_log_lines_dropped_total") > 0
    });
}

#[test]
fn nothing_waits_for_a_log_that_nobody_reads() {
    let (first, second) = (Backend::named("first"), Backend::named("second"));
    let (mut gateway, _log) = with_unread_log(&route_to(&first).replace("a.example", &long_name()));
    overflow_the_log(&gateway);

    gateway.replace_config(&route_to(&second));
    gateway.comes_to_reach("a.example", "second");
    gateway.replace_config("misspelt: 1");
    becomes(|| gateway.metric("snigate_source_synced source=file"), 0);
    assert_eq!((gateway.get("/readyz").0, gateway.command("ready").status), (200, 0));
    gateway.process.signal(Signal::TERM);
    assert_eq!(gateway.process.wait(), Some(0));
}

#[test]
fn a_reader_that_comes_back_gets_the_gateways_own_lines_and_the_count_of_the_lost_ones() {
    let backend = Backend::named("b");
    let (gateway, mut log) = with_unread_log(&route_to(&backend).replace("a.example", &long_name()));
    overflow_the_log(&gateway);
    gateway.replace_config(&route_to(&backend));
    becomes(|| gateway.metric("snigate_config_reloads_total"), 1);

    assert_eq!(next_line(&mut log, "config reloaded")["routes"], 1);
    assert!(next_line(&mut log, "the log could not keep up")["lines"].as_u64().unwrap() > 0);
}

#[test]
fn sixty_four_probes_at_once_are_all_answered_also_behind_stalled_clients() {
    let gateway = Gateway::with_config(&many_routes(300));
    for stalled_clients in [0, 300] {
        let _stalled: Vec<_> = (0..stalled_clients).map(|_| dial(gateway.admin)).collect();
        let probes: Vec<_> = (0..64).map(|_| dial(gateway.admin)).collect();
        for (mut probe, path) in probes.iter().zip(["/readyz", "/healthz", "/metrics"].iter().cycle()) {
            probe.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        }
        for mut probe in &probes {
            let mut response = String::new();
            probe.read_to_string(&mut response).unwrap();
            assert_says(response, &["200 OK"]);
        }
    }
}

#[test]
fn control_clients_that_do_not_ask_or_do_not_read_keep_nobody_out() {
    let gateway = Launch::new().config(&many_routes(1500)).under("prlimit --nofile=256").start();
    for request in ["", "{\"command\":", "{\"command\":\"routes\"}\n"] {
        let stall = |_| {
            let mut stream = UnixStream::connect(gateway.launch.path("control")).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            stream
        };
        let _stalled: Vec<_> = (0..if request.ends_with('\n') { 16 } else { 64 }).map(stall).collect();
        gateway.command("ready").success();
    }
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| gateway.command("ready").success());
        }
    });
}

#[test]
fn reloads_scrapes_and_commands_go_on_when_no_thread_can_be_started() {
    // Root is exempt from a limit on processes, so here a thread fails to start for want of room for its stack.
    const STACK: u64 = 256 << 20;
    let (first, second) = (Backend::named("first"), Backend::named("second"));
    let launch = Launch::new().config(&route_to(&first)).env("RUST_MIN_STACK", STACK.to_string());
    let gateway = launch.env("MALLOC_ARENA_MAX", "1").start();
    let limit_address_space = |current| {
        let pid = Pid::from_raw(gateway.process.id() as i32);
        prlimit(pid, Resource::As, Rlimit { current, maximum: None }).unwrap();
    };
    limit_address_space(Some(gateway.memory("VmSize") as u64 + STACK / 2));
    let threads = gateway.metric("process_threads");

    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(gateway.get("/metrics").0, 200));
            scope.spawn(|| assert_says(gateway.command("routes").success(), &["a.example"]));
        }
        gateway.reload(&route_to(&second));
    });
    assert_eq!((gateway.reach("a.example"), gateway.metric("process_threads")), ("second".into(), threads));
    limit_address_space(None);
    gateway.reload(&route_to(&first));
    assert_eq!((gateway.reach("a.example"), gateway.log("panicked").len()), ("first".into(), 0));
}

/// Makes the named tasks of a debug build panic.
#[cfg(debug_assertions)]
pub struct Panics(std::path::PathBuf);

#[cfg(debug_assertions)]
impl Panics {
    pub fn allow(launch: Launch) -> (Launch, Self) {
        let file = launch.path("panics");
        (launch.env("SNIGATE_TEST_PANICS", &file), Self(file))
    }

    /// Until each has panicked often enough to make the gateway unready.
    pub fn break_for_a_while(&self, gateway: &Gateway, tasks: &[&str]) {
        fs::write(&self.0, tasks.join("\n")).unwrap();
        for task in tasks {
            let is_broken = || gateway.log("a task keeps panicking").iter().any(|line| line["task"] == *task);
            eventually(&format!("{task} has broken down"), is_broken);
        }
        fs::remove_file(&self.0).unwrap();
    }
}

#[cfg(debug_assertions)]
#[test]
fn tasks_that_panic_are_restarted_and_the_gateway_is_unready_while_they_keep_panicking() {
    let (first, second) = (Backend::named("first"), Backend::named("second"));
    let (launch, panics) = Panics::allow(Launch::new().config(&route_to(&first)));
    let gateway = launch.start();
    let connection = gateway.connect("a.example");

    let tasks = ["the config reloader", "the DNS refresher", "housekeeping", "the admin port", "the control socket"];
    panics.break_for_a_while(&gateway, &tasks);
    let (status, notes) = gateway.get("/readyz");
    assert_eq!((status, gateway.get("/healthz").0), (503, 200));
    assert_says(notes, &["keeps panicking"]);
    assert_says(gateway.logged("panicked").to_string(), &["ERROR", "a test asked for this panic", "supervisor.rs"]);

    gateway.replace_config(&route_to(&second));
    gateway.comes_to_reach("a.example", "second");
    becomes(|| gateway.command("ready").status, 0);
    assert!(gateway.metric("snigate_task_restarts_total") >= 15 && connection.is_alive());
    assert!(gateway.process.output().lines().all(|line| line.parse::<Value>().is_ok()));
}
