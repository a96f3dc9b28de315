//! The DNS server of an isolated test. Its answers live for one second.

use std::{
    collections::{HashMap, HashSet},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

const HEADER: usize = 12;

#[derive(Default)]
pub struct Zone {
    pub records: HashMap<String, Ipv4Addr>,
    pub asked: HashSet<String>,
    /// While it is `Some`, queries are counted there and get SERVFAIL.
    pub failures: Option<usize>,
    /// Queries for names that end like one of these get no reply.
    pub silent: Vec<&'static str>,
    /// Queries for names that end like one of these get SERVFAIL.
    pub failing: Vec<&'static str>,
    pub ignores_aaaa: bool,
    /// Queries that are to be answered later, while it is `Some`.
    held: Option<Vec<(Vec<u8>, SocketAddr)>>,
    socket: Option<UdpSocket>,
}

pub fn serve() -> Arc<Mutex<Zone>> {
    let (zone, socket) = (Arc::<Mutex<Zone>>::default(), UdpSocket::bind("127.0.0.1:53").unwrap());
    zone.lock().socket = socket.try_clone().ok();
    let served = zone.clone();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            served.lock().take(&query, client);
        }
    });
    zone
}

impl Zone {
    pub fn set(&mut self, name: &str, address: &str) {
        self.records.insert(name.into(), address.parse().unwrap());
    }

    /// No query is answered until `release`.
    pub fn hold(&mut self) {
        self.held = Some(Vec::new());
    }

    pub fn release(&mut self) {
        for (query, client) in self.held.take().unwrap() {
            self.take(&query, client);
        }
    }

    fn take(&mut self, query: &[u8], client: SocketAddr) {
        if let Some(held) = &mut self.held {
            held.push((query.into(), client));
        } else if let Some(answer) = self.answer(query) {
            _ = self.socket.as_ref().unwrap().send_to(&answer, client);
        }
    }

    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (mut labels, mut end) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(query[end]) {
            labels.push(String::from_utf8_lossy(&query[end + 1..][..length]).to_lowercase());
            end += 1 + length;
        }
        let (name, wants_ipv4) = (labels.join("."), query[end + 1..][..2] == [0, 1]);
        self.asked.insert(name.clone());
        let is_in = |zones: &[&str]| zones.iter().any(|zone| name.ends_with(zone));
        if is_in(&self.silent) || (self.ignores_aaaa && !wants_ipv4) {
            return None;
        }
        let (code, address) = match (&mut self.failures, self.records.get(&name)) {
            (Some(failures), _) => {
                *failures += 1;
                (2, None)
            }
            _ if is_in(&self.failing) => (2, None),
            (None, None) => (3, None),
            (None, Some(address)) => (0, wants_ipv4.then_some(*address)),
        };
        let counts = [0, 1, 0, u8::from(address.is_some()), 0, 0, 0, 0];
        let mut answer = [&query[..2], &[0x85, 0x80 | code], &counts, &query[HEADER..end + 5]].concat();
        if let Some(address) = address {
            // The name of the question, type A, class IN, the TTL, and the length.
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4].into_iter().chain(address.octets()));
        }
        Some(answer)
    }
}
