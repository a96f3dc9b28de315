//! The routes that one instance's tags ask for: ours, Fabio's and Traefik's.
//!
//! Another proxy's route is not taken if it has an access rule that we cannot follow. Its port is ignored.

use crate::model::{
    host::HostPattern,
    parse,
    policy::{Key, Rules},
    text::{list_items, quoted},
};

const OURS: &str = "snigate.";
const FABIO: &str = "urlprefix-";
const TRAEFIK_ROUTER: &str = "traefik.tcp.routers.";
const TRAEFIK_SERVICE: &str = "traefik.tcp.services.";

#[derive(Debug, Default)]
pub struct Wishes {
    pub routes: Vec<(HostPattern, Rules)>,
    /// The host concerned, if any, and what is wrong.
    pub problems: Vec<(String, String)>,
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

pub fn read(raw: &[String], port: u16, group: &str) -> Wishes {
    let pairs = raw.iter().filter_map(|tag| tag.split_once('='));
    let tags = Tags(pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim())).collect());
    let mut wishes = Wishes::default();
    if !tags.get("snigate.group").unwrap_or("default").eq_ignore_ascii_case(group) {
        return wishes;
    }
    let mut rules = Rules::default();
    for (name, value) in tags.under(OURS).filter(|(name, _)| !["host", "group"].contains(name)) {
        if let Err(why) = rules.set_named(name, value, &["host", "group"]) {
            wishes.problems.push((String::new(), format!("tag {OURS}{name}: {why}")));
        }
    }
    for host in tags.under(OURS).filter(|(name, _)| *name == "host").flat_map(|(_, hosts)| list_items(hosts)) {
        wishes.add(host, Ok(rules.clone()));
    }
    // An `allow` of ours stands in for an access rule of theirs that we cannot follow.
    let has_allow = tags.get("snigate.allow").is_some();
    for (host, theirs) in raw.iter().filter_map(|tag| fabio(tag, has_allow)).chain(traefik(&tags, port, has_allow)) {
        wishes.add(&host, theirs.map(|theirs| rules.or(&theirs)));
    }
    wishes
}

impl Wishes {
    fn add(&mut self, host: &str, rules: Result<Rules, String>) {
        match rules.and_then(|rules| Ok((parse::host(host)?, rules))) {
            Ok(route) => self.routes.push(route),
            Err(why) => self.problems.push((host.into(), why)),
        }
    }
}

/// `urlprefix-HOST/ proto=tcp+sni`. Fabio's own docs write `proto=tcp` for the same.
fn fabio(tag: &str, has_allow: bool) -> Option<(String, Result<Rules, String>)> {
    let tag = tag.to_ascii_lowercase();
    let mut words = tag.split_whitespace();
    let host = words.next()?.strip_prefix(FABIO)?.split(['/', ':']).next().filter(|host| !host.is_empty())?;
    let options: Vec<(&str, &str)> = words.filter_map(|option| option.split_once('=')).collect();
    options.iter().find(|option| matches!(option, ("proto", "tcp" | "tcp+sni")))?;
    let mut rules = Rules::default();
    let followed = options.iter().try_for_each(|option| match option {
        ("pxyproto", "true") => rules.set(Key::SendProxyProtocol, "v1"),
        ("allow", networks) => rules.set(Key::Allow, &networks.replace("ip:", "")),
        ("deny", _) if !has_allow => {
            Err(format!("Fabio's `deny` on {} has no equivalent; add a tag snigate.allow=CIDRS", quoted(host)))
        }
        _ => Ok(()),
    });
    Some((host.into(), followed.map(|()| rules)))
}

/// Routers with `tls.passthrough=true` and a rule of `HostSNI` matchers.
fn traefik(tags: &Tags, port: u16, has_allow: bool) -> Vec<(String, Result<Rules, String>)> {
    let is = |key: &str, word: &str| tags.get(key).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let of_service =
        |ending: &str| tags.under(TRAEFIK_SERVICE).find(|(key, _)| key.ends_with(ending)).map(|(_, value)| value);
    let mut routes = Vec::new();
    for (router, rule) in tags.under(TRAEFIK_ROUTER).filter_map(|(key, rule)| Some((key.strip_suffix(".rule")?, rule)))
    {
        if is("traefik.enable", "false") || !is(&format!("{TRAEFIK_ROUTER}{router}.tls.passthrough"), "true") {
            continue;
        }
        let mut rules = Rules::default();
        let followed = if tags.get(&format!("{TRAEFIK_ROUTER}{router}.middlewares")).is_some() && !has_allow {
            Err(format!(
                "Traefik router {} has middlewares, which may limit access; add a tag snigate.allow=CIDRS",
                quoted(router)
            ))
        } else if of_service(".loadbalancer.server.port").is_some_and(|other| other.parse() != Ok(port)) {
            Err(format!(
                "Traefik router {} dials another port than the registered one; register the service on that port",
                quoted(router)
            ))
        } else {
            of_service(".proxyprotocol.version")
                .map_or(Ok(()), |version| rules.set(Key::SendProxyProtocol, &format!("v{version}")))
        };
        match sni_hosts(rule) {
            Some(hosts) => {
                routes.extend(hosts.into_iter().map(|host| (host.into(), followed.clone().map(|()| rules.clone()))))
            }
            None => routes.push((
                String::new(),
                Err(format!(
                    "the Traefik rule {} is not only HostSNI(...) joined by ||; add a tag snigate.host=HOST",
                    quoted(rule)
                )),
            )),
        }
    }
    routes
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

    fn wishes(tags: &[&str]) -> (Vec<String>, usize) {
        let wishes = read(&tags.iter().map(|tag| (*tag).into()).collect::<Vec<_>>(), 6379, "default");
        let describe = |(host, rules): &(HostPattern, Rules)| {
            let changed = rules.overriding(&Rules::default()).describe();
            let usual = Rules::default().overriding(&Rules::default()).describe();
            changed
                .iter()
                .filter(|pair| !usual.contains(pair))
                .fold(host.to_string(), |line, (key, value)| format!("{line} {key}={value}"))
        };
        (wishes.routes.iter().map(describe).collect(), wishes.problems.len())
    }

    #[test]
    fn our_tags_give_hosts_a_policy_and_a_group() {
        assert_eq!(
            wishes(&[" Snigate.Host = A.x, b.x", "snigate.max-connections=5"]).0,
            ["a.x maxConnections=5", "b.x maxConnections=5"]
        );
        assert_eq!(wishes(&["snigate.host=a.x", "snigate.group=other"]), (vec![], 0));
        assert_eq!(wishes(&["snigate.host=a.x", "snigate.allow=oops"]), (vec!["a.x allow=[]".into()], 1));
    }

    #[test]
    fn only_fabios_passthrough_tags_count() {
        assert_eq!(wishes(&["urlprefix-a.x/ proto=tcp+sni", "urlprefix-b.x/", "urlprefix-:1234 proto=tcp"]).0, ["a.x"]);
        assert_eq!(
            wishes(&["urlprefix-a.x:443/ proto=tcp allow=ip:10.0.0.0/8 pxyproto=true"]).0,
            ["a.x allow=[10.0.0.0/8] sendProxyProtocol=v1"]
        );
        assert_eq!(wishes(&["urlprefix-a.x/ proto=tcp+sni deny=ip:10.0.0.0/8"]), (vec![], 1));
    }

    #[test]
    fn only_traefiks_passthrough_routers_count_and_none_is_widened() {
        let passthrough = "traefik.tcp.routers.r.tls.passthrough=true";
        let rule = "traefik.tcp.routers.r.rule=HostSNI(`a.x`, `b.x`) || HostSNI(`c.x`)";
        assert_eq!(wishes(&[rule, passthrough]).0, ["a.x", "b.x", "c.x"]);
        assert_eq!(wishes(&[rule]), (vec![], 0));
        assert_eq!(wishes(&[rule, passthrough, "traefik.enable=false"]), (vec![], 0));
        assert_eq!(wishes(&[rule, passthrough, "traefik.tcp.routers.r.middlewares=office"]), (vec![], 3));
        assert_eq!(
            wishes(&["traefik.tcp.routers.r.rule=HostSNI(`a.x`) && ClientIP(`10.0.0.0/8`)", passthrough]),
            (vec![], 1)
        );
    }
}
