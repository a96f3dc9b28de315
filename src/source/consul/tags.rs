//! The routes that one instance's tags ask for: ours, Fabio's and Traefik's.
//!
//! Another proxy's route is not taken if it has an access rule that we cannot follow. Its port is ignored.

use crate::model::{
    host::HostPattern,
    parse,
    policy::{Key, PolicyOverrides},
    problem::Problem,
    text::{list_items, quoted},
};

const OURS: &str = "snigate.";
const FABIO: &str = "urlprefix-";
const TRAEFIK_ROUTER: &str = "traefik.tcp.routers.";
const TRAEFIK_SERVICE: &str = "traefik.tcp.services.";

#[derive(Debug, Default)]
pub struct TagRoutes {
    pub routes: Vec<(HostPattern, PolicyOverrides)>,
    /// The host concerned, if any, and what is wrong.
    pub problems: Vec<(String, Problem)>,
}

/// Tags as `key=value`, with keys in lower case.
struct Tags<'a>(Vec<(String, &'a str)>);

impl<'a> Tags<'a> {
    fn under(&self, prefix: &'static str) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, *value)))
    }

    fn get(&self, wanted: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| key == wanted).map(|(_, value)| *value)
    }
}

pub fn may_ask_for_a_route(tag: &str) -> bool {
    let tag = tag.trim().to_ascii_lowercase();
    tag.starts_with(OURS) || tag.starts_with(TRAEFIK_ROUTER) || (tag.starts_with(FABIO) && tag.contains("proto=tcp"))
}

pub fn read(raw: &[String], port: u16, group: &str) -> TagRoutes {
    let pairs = raw.iter().filter_map(|tag| tag.split_once('='));
    let tags = Tags(pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim())).collect());
    let mut tagged = TagRoutes::default();
    if !tags.get("snigate.group").unwrap_or("default").eq_ignore_ascii_case(group) {
        return tagged;
    }
    let mut overrides = PolicyOverrides::default();
    for (name, value) in tags.under(OURS).filter(|(name, _)| !["host", "group"].contains(name)) {
        if let Err(why) = overrides.set_named(name, value, &["host", "group"]) {
            tagged.problems.push((String::new(), bad_tag(why).about(format!("tag {OURS}{name}"))));
        }
    }
    for host in tags.under(OURS).filter(|(name, _)| *name == "host").flat_map(|(_, hosts)| list_items(hosts)) {
        tagged.add(host, Ok(overrides.clone()));
    }
    // An `allow` of ours stands in for an access rule of theirs that we cannot follow.
    let has_allow = tags.get("snigate.allow").is_some();
    for (host, theirs) in raw.iter().filter_map(|tag| fabio(tag, has_allow)).chain(traefik(&tags, port, has_allow)) {
        tagged.add(&host, theirs.map(|theirs| overrides.or(&theirs)));
    }
    tagged
}

fn bad_tag(why: String) -> Problem {
    Problem::new(why, "correct the tag")
}

impl TagRoutes {
    fn add(&mut self, host: &str, overrides: Result<PolicyOverrides, Problem>) {
        match (overrides, parse::host(host)) {
            (Ok(overrides), Ok(host)) => self.routes.push((host, overrides)),
            (Err(problem), _) => self.problems.push((host.into(), problem)),
            (_, Err(why)) => self.problems.push((host.into(), bad_tag(why))),
        }
    }
}

/// A host that another proxy's tags ask for, and its policy or why it cannot be served.
type ForeignRoute = (String, Result<PolicyOverrides, Problem>);

/// `urlprefix-HOST/ proto=tcp+sni`. Fabio's own docs write `proto=tcp` for the same.
fn fabio(tag: &str, has_allow: bool) -> Option<ForeignRoute> {
    let tag = tag.to_ascii_lowercase();
    let mut words = tag.split_whitespace();
    let prefix = words.next()?.strip_prefix(FABIO)?;
    let host = prefix.split(['/', ':']).next()?;
    let options: Vec<(&str, &str)> = words.filter_map(|option| option.split_once('=')).collect();
    let is_passthrough = options.iter().any(|option| matches!(option, ("proto", "tcp" | "tcp+sni")));
    if host.is_empty() || !is_passthrough {
        return None;
    }
    Some((host.into(), fabio_policy(host, &options, has_allow)))
}

fn fabio_policy(host: &str, options: &[(&str, &str)], has_allow: bool) -> Result<PolicyOverrides, Problem> {
    let mut overrides = PolicyOverrides::default();
    for option in options {
        match option {
            ("pxyproto", "true") => overrides.set(Key::SendProxyProtocol, "v1").map_err(bad_tag)?,
            ("allow", networks) => overrides.set(Key::Allow, &networks.replace("ip:", "")).map_err(bad_tag)?,
            ("deny", _) if !has_allow => {
                let cause = format!("Fabio's `deny` on {} is not read", quoted(host));
                return Err(Problem::new(cause, "add a tag snigate.allow=CIDRS"));
            }
            _ => {}
        }
    }
    Ok(overrides)
}

/// Routers with `tls.passthrough=true` and a rule of `HostSNI` matchers.
fn traefik(tags: &Tags, port: u16, has_allow: bool) -> Vec<ForeignRoute> {
    let is = |key: &str, word: &str| tags.get(key).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let mut routes = Vec::new();
    for (key, rule) in tags.under(TRAEFIK_ROUTER) {
        let Some(router) = key.strip_suffix(".rule") else { continue };
        if is("traefik.enable", "false") || !is(&format!("{TRAEFIK_ROUTER}{router}.tls.passthrough"), "true") {
            continue;
        }
        if let Some(hosts) = sni_hosts(rule) {
            let policy = traefik_policy(tags, router, port, has_allow);
            routes.extend(hosts.into_iter().map(|host| (host.into(), policy.clone())));
        } else {
            let cause = format!("the Traefik rule {} is not only HostSNI(...) joined by ||", quoted(rule));
            routes.push((String::new(), Err(Problem::new(cause, "add a tag snigate.host=HOST"))));
        }
    }
    routes
}

fn traefik_policy(tags: &Tags, router: &str, port: u16, has_allow: bool) -> Result<PolicyOverrides, Problem> {
    let of_service =
        |ending: &str| tags.under(TRAEFIK_SERVICE).find(|(key, _)| key.ends_with(ending)).map(|(_, value)| value);
    if tags.get(&format!("{TRAEFIK_ROUTER}{router}.middlewares")).is_some() && !has_allow {
        let cause = format!("Traefik router {} has middlewares, which may limit access", quoted(router));
        return Err(Problem::new(cause, "add a tag snigate.allow=CIDRS"));
    }
    if of_service(".loadbalancer.server.port").is_some_and(|other| other.parse() != Ok(port)) {
        let cause = format!("Traefik router {} dials another port than the registered one", quoted(router));
        return Err(Problem::new(cause, "register the service on that port"));
    }
    let mut overrides = PolicyOverrides::default();
    if let Some(version) = of_service(".proxyprotocol.version") {
        overrides.set(Key::SendProxyProtocol, &format!("v{version}")).map_err(bad_tag)?;
    }
    Ok(overrides)
}

fn sni_hosts(rule: &str) -> Option<Vec<&str>> {
    let mut hosts = Vec::new();
    for matcher in rule.split("||") {
        let (name, arguments) = matcher.trim().strip_suffix(')')?.split_once('(')?;
        if !name.trim().eq_ignore_ascii_case("HostSNI") || arguments.contains(['(', ')']) {
            return None;
        }
        hosts.extend(list_items(arguments).map(|host| host.trim_matches(['`', '"'])));
    }
    Some(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(tags: &[&str]) -> (Vec<String>, usize) {
        let tagged = read(&tags.iter().map(|tag| (*tag).into()).collect::<Vec<_>>(), 6379, "default");
        let describe = |(host, overrides): &(HostPattern, PolicyOverrides)| {
            let changed = overrides.overriding(&PolicyOverrides::default()).describe();
            let usual = PolicyOverrides::default().overriding(&PolicyOverrides::default()).describe();
            changed
                .iter()
                .filter(|pair| !usual.contains(pair))
                .fold(host.to_string(), |line, (key, value)| format!("{line} {key}={value}"))
        };
        (tagged.routes.iter().map(describe).collect(), tagged.problems.len())
    }

    #[test]
    fn our_tags_give_hosts_a_policy_and_a_group() {
        assert_eq!(
            tagged(&[" Snigate.Host = A.x, b.x", "snigate.max-connections=5"]).0,
            ["a.x maxConnections=5", "b.x maxConnections=5"]
        );
        assert_eq!(tagged(&["snigate.host=a.x", "snigate.group=other"]), (vec![], 0));
        assert_eq!(tagged(&["snigate.host=a.x", "snigate.allow=oops"]), (vec!["a.x allow=[]".into()], 1));
    }

    #[test]
    fn only_fabios_passthrough_tags_count() {
        assert_eq!(tagged(&["urlprefix-a.x/ proto=tcp+sni", "urlprefix-b.x/", "urlprefix-:1234 proto=tcp"]).0, ["a.x"]);
        assert_eq!(
            tagged(&["urlprefix-a.x:443/ proto=tcp allow=ip:10.0.0.0/8 pxyproto=true"]).0,
            ["a.x allow=[10.0.0.0/8] sendProxyProtocol=v1"]
        );
        assert_eq!(tagged(&["urlprefix-a.x/ proto=tcp+sni deny=ip:10.0.0.0/8"]), (vec![], 1));
    }

    #[test]
    fn only_traefiks_passthrough_routers_count_and_none_is_widened() {
        let passthrough = "traefik.tcp.routers.r.tls.passthrough=true";
        let rule = "traefik.tcp.routers.r.rule=HostSNI(`a.x`, `b.x`) || HostSNI(`c.x`)";
        assert_eq!(tagged(&[rule, passthrough]).0, ["a.x", "b.x", "c.x"]);
        assert_eq!(tagged(&[rule]), (vec![], 0));
        assert_eq!(tagged(&[rule, passthrough, "traefik.enable=false"]), (vec![], 0));
        assert_eq!(tagged(&[rule, passthrough, "traefik.tcp.routers.r.middlewares=office"]), (vec![], 3));
        assert_eq!(
            tagged(&["traefik.tcp.routers.r.rule=HostSNI(`a.x`) && ClientIP(`10.0.0.0/8`)", passthrough]),
            (vec![], 1)
        );
    }
}
