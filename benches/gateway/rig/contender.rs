//! Who takes part in a comparison.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::backend::Admission;
use super::peer::{self, Peer};
use super::{Gateway, Settings, Stand};

#[derive(Clone, Copy, ValueEnum)]
pub enum Proxy {
    Direct,
    Snigate,
    HaproxySplice,
    Haproxy,
    Nginx,
    Traefik,
    Envoy,
}

pub struct Contender {
    pub name: String,
    pub version: Option<String>,
    kind: Kind,
}

enum Kind {
    Direct,
    Snigate(PathBuf),
    Peer(&'static Peer),
}

impl Contender {
    /// One contender for each build of snigate, and for each other proxy that is installed.
    pub fn line_up(proxies: &[Proxy], builds: &[PathBuf]) -> Result<Vec<Self>> {
        let mut contenders = Vec::new();
        for proxy in proxies {
            match proxy {
                Proxy::Direct => contenders.push(Self { name: "direct".to_owned(), version: None, kind: Kind::Direct }),
                Proxy::Snigate => {
                    for binary in builds {
                        contenders.push(Self::snigate(binary, builds.len() > 1)?);
                    }
                }
                Proxy::HaproxySplice => {
                    contenders.extend(Self::peer("HAProxy, splice", &peer::HAPROXY_SPLICE));
                }
                Proxy::Haproxy => contenders.extend(Self::peer("HAProxy", &peer::HAPROXY)),
                Proxy::Nginx => contenders.extend(Self::peer("nginx", &peer::NGINX)),
                Proxy::Traefik => contenders.extend(Self::peer("Traefik", &peer::TRAEFIK)),
                Proxy::Envoy => contenders.extend(Self::peer("Envoy", &peer::ENVOY)),
            }
        }
        ensure!(!contenders.is_empty(), "none of the chosen proxies is on PATH");
        Ok(contenders)
    }

    pub fn start(&self, admission: Admission) -> Result<Stand> {
        let stand = match &self.kind {
            Kind::Direct => Stand::direct(admission),
            Kind::Snigate(binary) => Gateway::start(Settings { admission, ..Settings::new(binary) }).map(|it| it.stand),
            Kind::Peer(peer) => peer.start(admission),
        };
        stand.with_context(|| format!("cannot start {}", self.name))
    }

    pub fn is_snigate(&self) -> bool {
        matches!(self.kind, Kind::Snigate(_))
    }

    pub fn is_peer(&self) -> bool {
        matches!(self.kind, Kind::Peer(_))
    }

    fn snigate(binary: &Path, one_of_several: bool) -> Result<Self> {
        let version = peer::version(Command::new(binary).arg("--version"));
        let path = binary.display();
        ensure!(version.is_some(), "cannot run {path}");
        let name = if one_of_several { format!("snigate ({path})") } else { "snigate".to_owned() };
        Ok(Self { name, version, kind: Kind::Snigate(binary.to_owned()) })
    }

    fn peer(name: &str, peer: &'static Peer) -> Option<Self> {
        let version = peer.version();
        if version.is_none() {
            eprintln!("Leaving out {name}: `{}` is not on PATH.", peer.program);
            return None;
        }
        Some(Self { name: name.to_owned(), version, kind: Kind::Peer(peer) })
    }
}
