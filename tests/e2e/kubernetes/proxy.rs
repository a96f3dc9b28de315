//! Stands between a gateway and the real API server. It records the requests, and answers some of them itself.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::{kubernetes::Cluster, *};

/// Of `kubectl proxy`, which adds TLS and the credentials.
const UPSTREAM: &str = "127.0.0.1:8001";

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub path: String,
    pub head: String,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }

    /// Of a whole kind.
    pub fn is_list(&self) -> bool {
        self.path.contains("continue=")
    }

    /// The path without its query.
    pub fn resource(&self) -> &str {
        self.path.split('?').next().unwrap()
    }
}

pub enum Verdict {
    Pass,
    Answer(Value),
    /// A status code, and a header line.
    Refuse(u16, &'static str),
    /// Replaces the first text by the second in the request's head.
    Rewrite(&'static str, &'static str),
}

type Rule = Box<dyn FnMut(&Request) -> Verdict + Send>;

#[derive(Default)]
struct Shared {
    requests: Vec<Request>,
    rule: Option<Rule>,
    connections: Vec<TcpStream>,
}

pub struct ApiProxy {
    shared: Arc<Mutex<Shared>>,
    port: u16,
    _upstream: Process,
}

impl ApiProxy {
    pub fn before(cluster: &Cluster) -> Self {
        let upstream = Process::start(&mut cluster.as_admin("kubectl proxy"));
        eventually("kubectl proxies", || TcpStream::connect(UPSTREAM).is_ok());
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Shared>>::default());
        let proxy = Self { shared: shared.clone(), port: listener.local_addr().unwrap().port(), _upstream: upstream };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || serve(client, &shared));
            }
        });
        proxy
    }

    /// Makes the gateway ask through this proxy.
    pub fn used_by(&self, launch: Launch) -> Launch {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": format!("http://127.0.0.1:{}", self.port)}}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        });
        let path = launch.path("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        launch.env("KUBECONFIG", path)
    }

    pub fn rule(&self, rule: impl FnMut(&Request) -> Verdict + Send + 'static) {
        self.shared.lock().rule = Some(Box::new(rule));
    }

    /// Breaks every connection, and forgets the requests so far.
    pub fn cut(&self) {
        let mut shared = self.shared.lock();
        shared.requests.clear();
        shared.connections.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
    }

    pub fn requests(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.shared.lock().requests.iter().filter(|request| wanted(request)).cloned().collect()
    }
}

fn serve(mut client: TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    let mut upstream = TcpStream::connect(UPSTREAM)?;
    shared.lock().connections.extend([client.try_clone()?, upstream.try_clone()?]);
    let (mut answers, mut to_client) = (upstream.try_clone()?, client.try_clone()?);
    thread::spawn(move || {
        _ = io::copy(&mut answers, &mut to_client);
        to_client.shutdown(Shutdown::Both)
    });
    let mut incoming = BufReader::new(client.try_clone()?);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if incoming.read_line(&mut head)? == 0 {
                return upstream.shutdown(Shutdown::Both);
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        incoming.read_exact(&mut body)?;

        let request = Request { at: Instant::now(), path: head.split(' ').nth(1).unwrap().into(), head: head.clone() };
        let verdict = shared.lock().rule.as_mut().map_or(Verdict::Pass, |rule| rule(&request));
        shared.lock().requests.push(request);
        match verdict {
            Verdict::Pass => upstream.write_all(&[head.as_bytes(), &body].concat())?,
            Verdict::Rewrite(from, to) => upstream.write_all(&[head.replace(from, to).as_bytes(), &body].concat())?,
            Verdict::Answer(body) => answer(&mut client, 200, "", &body)?,
            Verdict::Refuse(code, header) => {
                let status = json!({"kind": "Status", "code": code, "message": "you cannot do that"});
                answer(&mut client, code, header, &status)?;
            }
        }
    }
}

fn answer(client: &mut TcpStream, code: u16, header: &str, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    client.write_all(format!("HTTP/1.1 {code} \r\n{header}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())
}
