//! The other proxies. Each runs one thread in one process, from a template in `configs/`.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::backend::Admission;
use super::launch::{self, Standing};
use super::{Stand, host, machine};

pub struct Peer {
    pub program: &'static str,
    version_flag: &'static str,
    /// Names and templates; the arguments refer to them by name.
    files: &'static [(&'static str, &'static str)],
    arguments: &'static [&'static str],
}

const HAPROXY_COMMON: (&str, &str) = ("haproxy.cfg", include_str!("../configs/haproxy.cfg"));

pub const HAPROXY: Peer = Peer {
    program: "haproxy",
    version_flag: "-v",
    files: &[HAPROXY_COMMON, ("relay.cfg", include_str!("../configs/haproxy-copy.cfg"))],
    arguments: &["-db", "-f", "relay.cfg", "-f", "haproxy.cfg"],
};

pub const HAPROXY_SPLICE: Peer =
    Peer { files: &[HAPROXY_COMMON, ("relay.cfg", include_str!("../configs/haproxy-splice.cfg"))], ..HAPROXY };

pub const NGINX: Peer = Peer {
    program: "nginx",
    version_flag: "-v",
    files: &[("nginx.conf", include_str!("../configs/nginx.conf"))],
    arguments: &["-p", ".", "-e", "stderr", "-c", "nginx.conf"],
};

pub const TRAEFIK: Peer = Peer {
    program: "traefik",
    version_flag: "version",
    files: &[
        ("traefik.yaml", include_str!("../configs/traefik.yaml")),
        ("routes.yaml", include_str!("../configs/traefik-routes.yaml")),
    ],
    arguments: &["--configFile=traefik.yaml"],
};

pub const ENVOY: Peer = Peer {
    program: "envoy",
    version_flag: "--version",
    files: &[("envoy.yaml", include_str!("../configs/envoy.yaml"))],
    arguments: &["-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart", "-l", "error"],
};

impl Peer {
    /// `None` if the program is not on `PATH`.
    pub fn version(&self) -> Option<String> {
        version(Command::new(self.program).arg(self.version_flag))
    }

    pub fn start(&self, admission: Admission) -> Result<Stand> {
        let mut stand = Stand::direct(admission)?;
        let listen = machine::free_address()?;
        // HAProxy and nginx allocate tables by this at start. The rest is for pipes and listeners.
        let connections = (machine::descriptor_limit().saturating_sub(1000) / 2).min(20_000);
        let values = [
            ("@LISTEN_PORT@", listen.port().to_string()),
            ("@BACKEND_PORT@", stand.backend.address.port().to_string()),
            ("@HOST@", host(0)),
            ("@CONNECTIONS@", connections.to_string()),
            ("@SOCKETS@", (2 * connections).to_string()),
        ];
        for &(name, template) in self.files {
            let fill = |text: String, (key, value): &(&str, String)| text.replace(key, value);
            let mut text = values.iter().fold(template.to_owned(), fill);
            if text.contains(LOAD_STREAM_MODULE) {
                text = text.replace(LOAD_STREAM_MODULE, &load_stream_module()?);
            }
            fs::write(stand.path(name), text)?;
        }
        let cores = machine::proxy_cores(1);
        let mut command = launch::command(self.program, &cores, Standing::Inherited);
        command.args(self.arguments).current_dir(stand.path("."));
        stand.spawn_proxy(command, listen)?;
        stand.wait_until_serving()?;
        Ok(stand)
    }
}

/// The first line that `command` prints.
pub(super) fn version(command: &mut Command) -> Option<String> {
    let printed = printed(command).ok()?;
    let line = printed.lines().find(|line| !line.is_empty()).unwrap_or_default();
    Some(line.split_whitespace().collect::<Vec<_>>().join(" "))
}

const LOAD_STREAM_MODULE: &str = "@LOAD_STREAM_MODULE@";

/// Distributions build nginx's stream module in, or put it in a directory of their choice.
fn load_stream_module() -> Result<String> {
    let build = printed(Command::new(NGINX.program).arg("-V"))?;
    if !build.contains("--with-stream=dynamic") {
        return Ok(String::new());
    }
    let option = |name| build.split_whitespace().find_map(|word| word.strip_prefix(name));
    let default = format!("{}/modules", option("--prefix=").unwrap_or("/usr/local/nginx"));
    let directory = option("--modules-path=").unwrap_or(&default);
    Ok(format!("load_module {directory}/ngx_stream_module.so;"))
}

fn printed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}
