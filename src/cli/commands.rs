//! The commands that talk to a running gateway, and how their answers read.

use std::{fmt::Write, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::anyhow;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    print,
    table::{BOLD, FAINT, GREEN, RED, Table, YELLOW, host_cell, paint},
    top,
};
use crate::{
    api::{
        client,
        explanation::{Explanation, Status},
        report::{Closing, Connections, Readiness, Routes, Upgraded},
        request::{Query, Request, Selection},
    },
    app::Failure,
    model::{
        host::HostName,
        parse::{self, Parsed},
        text::{counted, human_age, human_bytes, joined, printable, quoted},
    },
    proxy::Filter,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each route with its source, endpoints and connections, and each one that is asked for and not served
    Routes(ControlArgs),
    /// Show step by step why a client can or cannot reach a host; exit 1 if it cannot
    Explain {
        /// The name that the client connects to, with the port if it matters
        #[arg(value_name = "HOST[:PORT]", value_parser = host_and_port)]
        host: (HostName, Option<u16>),
        /// The client's address, for `allow`, the per-client cap and source-ip
        #[arg(long, value_name = "IP")]
        client: Option<IpAddr>,
        #[command(flatten)]
        control: ControlArgs,
    },
    /// List live connections
    Connections {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        control: ControlArgs,
    },
    /// Watch traffic by route and by client; q quits
    Top {
        /// Print one frame and exit, as when the output is not a terminal
        #[arg(long)]
        once: bool,
        #[command(flatten)]
        socket: Socket,
    },
    /// Close the connections that match, each at a quiet moment
    Close {
        #[command(flatten)]
        selection: Selection,
        /// Close every connection
        #[arg(long, conflicts_with_all = ["route", "client", "endpoint"])]
        all: bool,
        /// Spread the closes evenly across this time
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse::duration)]
        over: Duration,
        #[command(flatten)]
        control: ControlArgs,
    },
    /// Exit 0 if the gateway is ready, for exec probes
    Ready {
        /// Count only the process that runs with this --instance
        #[arg(long, value_name = "NAME", env = "SNIGATE_INSTANCE")]
        instance: Option<String>,
        #[command(flatten)]
        control: ControlArgs,
    },
    /// Have the gateway start the binary that is now at its path, and hand every connection over to it
    Upgrade(ControlArgs),
}

#[derive(clap::Args)]
pub struct Socket {
    /// The gateway's control socket
    #[arg(long, value_name = "PATH", env = "SNIGATE_CONTROL")]
    control: PathBuf,
}

#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(flatten)]
    socket: Socket,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn host_and_port(text: &str) -> Parsed<(HostName, Option<u16>)> {
    let (host, port) = text.trim().rsplit_once(':').map_or((text.trim(), None), |(host, port)| (host, Some(port)));
    let host = HostName::parse(host).map_err(|error| format!("{} is not one exact name: {error}", quoted(host)))?;
    Ok((host, port.map(parse::port).transpose()?))
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let checked = |selection: Selection| {
            Filter::parse(&selection).map(|_| selection).map_err(|why| Failure::usage(anyhow!(why)))
        };
        let finding_unless = |fine| if fine { Ok(()) } else { Err(Failure::Finding) };
        match self {
            Self::Routes(control) => control.show(&Request::Routes, routes).map(drop),
            Self::Explain { host: (host, port), client, control } => finding_unless(
                control.show(&Request::Explain(Query { host: host.to_string(), port, client }), explanation)?.reachable,
            ),
            Self::Connections { selection, control } => {
                control.show(&Request::Connections(checked(selection)?), connections).map(drop)
            }
            Self::Top { once, socket } => top::top(&socket.control, once),
            Self::Close { selection, all: false, .. } if selection == Selection::default() => Err(Failure::usage(
                anyhow!("say which connections to close, with --route, --client or --endpoint, or give --all"),
            )),
            Self::Close { selection, over, control, .. } => {
                let request = Request::Close { selection: checked(selection)?, over_ms: over.as_millis() as u64 };
                let say = |answer: &Closing| {
                    format!(
                        "closing {} over {}\n",
                        counted(answer.closing, "connection"),
                        humantime::format_duration(over)
                    )
                };
                control.show(&request, say).map(drop)
            }
            Self::Ready { instance, mut control } => {
                let instance = instance.filter(|name| !name.is_empty());
                if let Some(instance) = &instance {
                    let own_socket = client::instance_socket(&control.socket.control, instance);
                    if matches!(client::answers(&own_socket), Ok(true)) {
                        control.socket.control = own_socket;
                    }
                }
                finding_unless(control.show(&Request::Ready { instance }, Readiness::to_string)?.ready)
            }
            Self::Upgrade(control) => control
                .show(&Request::Upgrade, |new: &Upgraded| format!("process {} has taken over\n", new.pid))
                .map(drop),
        }
    }
}

impl ControlArgs {
    fn show<T: Serialize + DeserializeOwned>(
        &self,
        request: &Request,
        as_text: impl FnOnce(&T) -> String,
    ) -> Result<T, Failure> {
        let answer = client::ask(&self.socket.control, request)?;
        print(&if self.json { serde_json::to_string_pretty(&answer)? + "\n" } else { as_text(&answer) })?;
        Ok(answer)
    }
}

fn routes(Routes { routes, rejected }: &Routes) -> String {
    const ENDPOINTS_SHOWN: usize = 6;
    let mut table = Table::new(&["HOST", "SOURCE", "TARGET", ">CONNECTIONS", "ENDPOINTS"]);
    for route in routes {
        let host = host_cell(&route.host, route.port);
        let endpoints = match (route.endpoints.len(), route.cause.as_ref().or(route.problem.as_ref())) {
            (0, Some(cause)) => format!("none: {cause}"),
            (0..=ENDPOINTS_SHOWN, _) => joined(&route.endpoints),
            (count, _) => {
                format!("{} and {} more", joined(&route.endpoints[..ENDPOINTS_SHOWN]), count - ENDPOINTS_SHOWN)
            }
        };
        table.row(&[&host, &route.object, &joined(&route.targets), &route.connections.to_string(), &endpoints]);
    }
    let mut lost = Table::new(&["NOT SERVED", "SOURCE", "WHY"]);
    for rejection in rejected {
        lost.row(&[&rejection.host, &rejection.object, &rejection.message]);
    }
    if rejected.is_empty() { table.render() } else { table.render() + "\n" + &lost.render() }
}

fn connections(Connections { connections }: &Connections) -> String {
    let mut oldest_first: Vec<_> = connections.iter().collect();
    oldest_first.sort_by(|a, b| a.route.cmp(&b.route).then(b.age_seconds.total_cmp(&a.age_seconds)));
    let mut table = Table::new(&["CLIENT", "ROUTE", "ENDPOINT", ">AGE", ">IDLE", ">TO BACKEND", ">TO CLIENT"]);
    for connection in oldest_first {
        let [age, idle] = [connection.age_seconds, connection.idle_seconds]
            .map(|seconds| human_age(Duration::from_secs(seconds as u64)));
        let [sent, received] = [connection.to_backend_bytes, connection.to_client_bytes].map(human_bytes);
        table.row(&[
            &connection.client.to_string(),
            &connection.route,
            &connection.endpoint.to_string(),
            &age,
            &idle,
            &sent,
            &received,
        ]);
    }
    table.render()
}

fn explanation(explanation: &Explanation) -> String {
    let mut text = String::new();
    for step in &explanation.steps {
        let status = match step.status {
            Status::Ok => paint(GREEN, "ok  "),
            Status::Skipped => paint(FAINT, "skip"),
            Status::Warning => paint(YELLOW, "warn"),
            Status::Failed => paint(RED, "FAIL"),
        };
        _ = writeln!(text, "{status}  {:<9}  {}", step.step, printable(&step.detail));
    }
    if !explanation.recent_refusals.is_empty() {
        text += "\nRecent refusals:\n";
    }
    for refusal in &explanation.recent_refusals {
        let ago = human_age(Duration::from_secs(refusal.seconds_ago));
        _ = writeln!(text, "  {ago} ago, {}: {} ({})", refusal.client, refusal.reason, printable(&refusal.hint));
    }
    let verdict =
        format!("{} is {}.", explanation.host, if explanation.reachable { "reachable" } else { "not reachable" });
    _ = writeln!(text, "\n{}", paint(BOLD, &verdict));
    if let Some(fix) = &explanation.fix {
        _ = writeln!(text, "Fix: {}", printable(fix));
    }
    text
}
