//! The DNS server of an isolated test. Its answers live for one second.

use std::{
    collections::{HashMap, HashSet},
    net::{Ipv4Addr, UdpSocket},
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
}

pub fn serve() -> Arc<Mutex<Zone>> {
    let (zone, socket) = (Arc::<Mutex<Zone>>::default(), UdpSocket::bind("127.0.0.1:53").unwrap());
    let served = zone.clone();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            _ = socket.send_to(&served.lock().answer(&query), client);
        }
    });
    zone
}

impl Zone {
    pub fn set(&mut self, name: &str, address: &str) {
        self.records.insert(name.into(), address.parse().unwrap());
    }

    fn answer(&mut self, query: &[u8]) -> Vec<u8> {
        let (mut labels, mut end) = (Vec::new(), HEADER);
        while let length @ 1.. = usize::from(query[end]) {
            labels.push(String::from_utf8_lossy(&query[end + 1..][..length]).to_lowercase());
            end += 1 + length;
        }
        let (name, wants_ipv4) = (labels.join("."), query[end + 1..][..2] == [0, 1]);
        let (code, address) = match (&mut self.failures, self.records.get(&name)) {
            (Some(failures), _) => {
                *failures += 1;
                (2, None)
            }
            (None, None) => (3, None),
            (None, Some(address)) => (0, wants_ipv4.then_some(*address)),
        };
        self.asked.insert(name);
        let counts = [0, 1, 0, u8::from(address.is_some()), 0, 0, 0, 0];
        let mut answer = [&query[..2], &[0x85, 0x80 | code], &counts, &query[HEADER..end + 5]].concat();
        if let Some(address) = address {
            // The name of the question, type A, class IN, the TTL, and the length.
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4].into_iter().chain(address.octets()));
        }
        answer
    }
}
