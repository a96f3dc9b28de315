//! `snigate top`: traffic by route and by client, once a second.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, IsTerminal},
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::{
    print,
    table::{BOLD, Table, paint},
};
use crate::{
    api::{client, report::Traffic, request::Request},
    app::Failure,
    model::text::human_bytes,
    sys,
};

const INTERVAL: Duration = Duration::from_secs(1);
/// The first frame should not keep the operator waiting.
const FIRST_INTERVAL: Duration = Duration::from_millis(300);
const ROWS_WHEN_PIPED: usize = 50;

struct Sample {
    traffic: Traffic,
    at: Instant,
}

pub fn top(control: &Path, once: bool) -> Result<(), Failure> {
    let sample = || client::ask(control, &Request::Traffic).map(|traffic| Sample { traffic, at: Instant::now() });
    let mut before = sample()?;
    if once || !io::stdout().is_terminal() {
        std::thread::sleep(INTERVAL);
        return print(&(frame(&before, &sample()?, ROWS_WHEN_PIPED, usize::MAX).join("\n") + "\n"));
    }
    let screen = Screen::enter()?;
    let mut wait = FIRST_INTERVAL;
    while !screen.quits_within(wait) {
        let now = sample()?;
        let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0);
        let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
        // Home, each line with the rest of it erased, then the rest of the screen erased.
        print(&format!("\x1b[H{}\x1b[K\x1b[J", frame(&before, &now, rows, columns).join("\x1b[K\r\n")))?;
        (before, wait) = (now, INTERVAL);
    }
    Ok(())
}

fn frame(before: &Sample, now: &Sample, rows: usize, columns: usize) -> Vec<String> {
    let seconds = now.at.duration_since(before.at).as_secs_f64();
    let rate = |now: u64, before: u64| (now.saturating_sub(before) as f64 / seconds).round() as u64;
    let speed = |bytes: u64| human_bytes(bytes) + "/s";

    let mut routes = Vec::new();
    for (label, route) in &now.traffic.routes {
        let earlier = before.traffic.routes.get(label).copied().unwrap_or_default();
        let bytes = [0, 1].map(|side| rate(route.bytes[side], earlier.bytes[side]));
        let refused = rate(route.refused, earlier.refused);
        if !label.is_empty() || refused > 0 {
            routes.push((
                if label.is_empty() { "(no route)" } else { label },
                route.active,
                rate(route.total, earlier.total),
                refused,
                bytes,
            ));
        }
    }
    routes.sort_by_key(|&(label, active, _, _, bytes)| (Reverse((bytes[0] + bytes[1], active)), label));
    let mut by_route = Table::new(&["ROUTE", ">CONNS", ">NEW/S", ">REFUSED/S", ">TO BACKEND", ">TO CLIENT"]);
    for (label, active, new, refused, bytes) in &routes {
        by_route.row(&[
            label,
            &active.to_string(),
            &new.to_string(),
            &refused.to_string(),
            &speed(bytes[0]),
            &speed(bytes[1]),
        ]);
    }

    let earlier: HashMap<_, _> =
        before.traffic.connections.iter().map(|connection| (connection.client, connection)).collect();
    let mut clients = HashMap::<IpAddr, (u32, [u64; 2])>::new();
    for connection in &now.traffic.connections {
        let [sent, received] =
            earlier.get(&connection.client).map_or([0, 0], |then| [then.to_backend_bytes, then.to_client_bytes]);
        let (count, bytes) = clients.entry(connection.client.ip()).or_default();
        *count += 1;
        *bytes =
            [bytes[0] + rate(connection.to_backend_bytes, sent), bytes[1] + rate(connection.to_client_bytes, received)];
    }
    let mut clients = Vec::from_iter(clients);
    clients.sort_by_key(|&(client, (count, bytes))| (Reverse((bytes[0] + bytes[1], count)), client));
    let mut by_client = Table::new(&["CLIENT", ">CONNS", ">TO BACKEND", ">TO CLIENT"]);
    for (client, (count, bytes)) in &clients {
        by_client.row(&[&client.to_string(), &count.to_string(), &speed(bytes[0]), &speed(bytes[1])]);
    }

    let total = |side: usize| speed(routes.iter().map(|(.., bytes)| bytes[side]).sum());
    let summary = format!(
        "{} of {} connections, {} to backends, {} to clients",
        now.traffic.connections.len(),
        now.traffic.limit,
        total(0),
        total(1)
    );
    // Each table gets half of the room, and whatever the other does not need.
    let room = rows.saturating_sub(5);
    let route_rows = routes.len().min((room / 2).max(room.saturating_sub(clients.len())));
    let fitted = |line: String| line.chars().take(columns).collect::<String>();
    let mut lines = vec![fitted(summary)];
    for (table, rows) in [(by_route, route_rows), (by_client, room - route_rows)] {
        lines.push(String::new());
        lines.extend(
            table
                .lines()
                .take(rows + 1)
                .map(fitted)
                .enumerate()
                .map(|(row, line)| if row == 0 { paint(BOLD, &line) } else { line }),
        );
    }
    lines
}

/// The terminal's alternate screen, with keys read one at a time. Dropping it restores both.
struct Screen(Option<Termios>);

impl Screen {
    fn enter() -> Result<Self, Failure> {
        let screen = Self(tcgetattr(io::stdin()).ok());
        if let Some(mut keys) = screen.0.clone() {
            // Ctrl-C comes as a key, so that the terminal is restored after it too.
            keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            tcsetattr(io::stdin(), OptionalActions::Now, &keys)?;
        }
        print("\x1b[?1049h\x1b[?25l").map(|()| screen)
    }

    fn quits_within(&self, time: Duration) -> bool {
        const CTRL_C: u8 = 3;
        let deadline = Instant::now() + time;
        while self.0.is_some()
            && sys::poll::is_readable(io::stdin(), deadline.saturating_duration_since(Instant::now()))
        {
            let mut key = [0];
            if rustix::io::read(io::stdin(), &mut key) != Ok(1) || matches!(key, [b'q' | b'Q' | CTRL_C]) {
                return true;
            }
        }
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        false
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = print("\x1b[?25h\x1b[?1049l");
        if let Some(saved) = &self.0 {
            _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
        }
    }
}
