use super::*;

const SAMPLE: &str = r#"
listeners:
  - address: "[::]:9443"
    publicPort: 443
    proxyProtocol: { from: [10.0.8.0/24] }
  - address: "[::]:6379"
    host: redis.example.com
limits: { maxConnections: auto, helloTimeout: 2s }
drain: { delay: 0s, over: 1m }
claims:
  "*.kafka.example.com": [kafka]
defaults:
  maxConnectionsPerClient: 2000
routes:
  - host: b{id}.kafka.example.com
    to: k8s://kafka/cluster-broker-externaltls-{id}:9095
  - host: redis.example.com
    to: [10.0.1.5:6379, {address: 10.0.2.5:6379, zone: b}]
    balance: source-ip
"#;

fn parse(text: impl AsRef<[u8]>) -> Config {
    Config::parse(text.as_ref(), "f").unwrap().unwrap()
}

fn fault(text: &str) -> String {
    Config::parse(text.as_bytes(), "f").unwrap_err().to_string()
}

#[test]
fn every_key_is_read() {
    let config = parse(SAMPLE);
    assert_eq!(config.listeners.iter().map(|listener| listener.public_port).collect::<Vec<_>>(), [443, 6379]);
    assert!(config.listeners[0].proxy_protocol.as_ref().unwrap().trusts([10, 0, 8, 1].into()));
    assert_eq!((config.hello_timeout.as_secs(), config.drain.over.as_secs()), (2, 60));
    assert_eq!(config.owners[0].owners, ["kafka".into()]);
    assert_eq!(config.routes[1].targets().map(|target| target.zone.as_deref()).collect::<Vec<_>>(), [None, Some("b")]);
    assert_eq!(config.routes[1].origin.to_string(), "file f:17");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(utf16), parse(SAMPLE));
    for messy in [
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "  \n"),
        SAMPLE.to_uppercase().replace("ZONE: B", "zone: b"),
        SAMPLE.replace("redis.example.com", "' Redis.Example.com. '"),
        format!("---{SAMPLE}---\n"),
    ] {
        assert_eq!(parse(&messy), parse(SAMPLE), "{messy}");
    }
}

#[test]
fn a_file_of_comments_is_empty() {
    assert_eq!(Config::parse(b"# nothing yet\n\n", "f"), Ok(None));
}

#[test]
fn merges_and_aliases_work() {
    let merged =
        parse("defaults: &d {idleTimeout: 1m, zone: ignore}\nroutes:\n- {<<: *d, zone: require, host: a, to: 'b:1'}");
    let plain = parse("routes:\n- {idleTimeout: 1m, zone: require, host: a, to: 'b:1'}");
    assert_eq!(merged.routes[0].overrides, plain.routes[0].overrides);
}

#[test]
fn a_fault_names_the_line_the_key_and_the_fix() {
    for (text, expected) in [
        (
            "routes:\n- host: a\n  to: b:1\n  maxConection: 1",
            "4:3: routes[0]: unknown key \"maxConection\"; did you mean `maxConnections`?",
        ),
        ("routes:\n- host: a\n", "2:3: routes[0]: `to` is missing"),
        ("routes:\n- host: a\n  to: b\n", "3:7: routes[0].to: \"b\" is not a target: the port is missing"),
        ("routes:\n- {host: a, to: 'b:1'}\n- {host: A., to: 'c:1'}", "3:10: routes[1].host: a is already on line 2"),
        ("limits:\n  helloTimeout: 5", "2:17: limits.helloTimeout: \"5\" is not a duration"),
        ("drain: {}\ndrain: {}", "2:1: `drain` is already set"),
        ("routes:\n- host: *.example.com\n", "needs quotes"),
        ("listeners:\n- address: [::]:9443\n", "needs quotes"),
        ("routes:\n\t- host: a\n", "not tabs"),
        ("drain:\n  delay:\u{a0}1s\n  over: 2s", "Line 2 has a no-break space"),
        ("drain:\n\u{a0}\u{a0}delay: 1s", "Line 2 has a no-break space"),
        ("```yaml\nroutes: []\n```", "take out the ``` lines"),
        ("drain: {}\n---\nroutes: []", "second YAML document"),
        ("drain: {}\n\0routes: []", "2:1: this is not UTF-8"),
        ("\"\\e[2J\": 1", r#"unknown key "\u{1b}[2J""#),
    ] {
        assert!(fault(text).contains(expected), "{text:?} gave {}", fault(text));
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let levels = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    assert!(fault(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases expanded"));
    assert!(fault(&"- ".repeat(100_000)).contains("nested at most"));
    assert!(fault(&"[".repeat(100_000)).starts_with("1:"));
    assert!(fault(&format!("routes: {}", "x".repeat(5000))).contains("at most 4096"));
}

#[test]
fn flags_win_over_the_file() {
    let flags = Flags {
        listen: vec!["[::]:9443".parse().unwrap(), "127.0.0.1:1".parse().unwrap()],
        routes: vec![route_flag("redis.example.com=10.0.0.9:1").unwrap()],
    };
    let config = parse(SAMPLE).with_flags(&flags).unwrap();
    assert_eq!(config.listeners.iter().map(|listener| listener.public_port).collect::<Vec<_>>(), [443, 1]);
    assert!(config.routes[0].origin < config.routes[2].origin);
}

#[test]
fn a_route_that_would_loop_on_any_host_is_refused() {
    for (listener, target) in
        [(":9443", "127.0.0.1:9443"), ("0.0.0.0:9443", "0.0.0.0:9443"), ("192.0.2.1:1", "192.0.2.1:1")]
    {
        let config = parse(format!("listeners: {{address: '{listener}'}}\nroutes: {{host: a, to: '{target}'}}"));
        let error = config.with_flags(&Flags::default()).unwrap_err();
        assert!(error.to_string().contains("own listener"), "{error}");
    }
}

#[test]
fn a_list_of_cidrs_keeps_each_once_however_often_aliases_repeat_it() {
    let aliased = parse("defaults: {allow: [&a '10.0.0.0/8, ::1', *a, 192.0.2.1, *a, '::1']}");
    assert_eq!(aliased.defaults, parse("defaults: {allow: [10.0.0.0/8, '::1', 192.0.2.1]}").defaults);
}

#[test]
fn aliases_that_multiply_long_texts_are_refused() {
    let zone = format!("&z {}", "z".repeat(4000));
    let zones = format!("routes: {{host: a, to: [&t {{address: 'b:1', zone: {zone}}}, {}]}}", "*t,".repeat(100_000));
    assert!(fault(&zones).contains("with its aliases expanded, the file would take more than"));

    let name = ["x".repeat(60).as_str(); 4].join(".");
    let hosts: String = (0..900).map(|id| format!("  h{id}: *all\n")).collect();
    let owners = format!("claims:\n  a: &all [&n {name}, {}]\n{hosts}", "*n,".repeat(2000));
    assert!(fault(&owners).contains("the file would take more than"));
}
