//! What a new connection costs before it is dialled: `cargo bench --bench parsers`.

use std::{hint::black_box, sync::Arc};

use criterion::{Criterion, criterion_group, criterion_main};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use snigate::{
    model::host::{HostIndex, HostName, HostPattern},
    wire::hello::{Hello, HelloScanner},
};

#[expect(deprecated, reason = "ring is the one provider that is built")]
fn real_hello() -> Vec<u8> {
    let config = ClientConfig::builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut client = ClientConnection::new(Arc::new(config), "b7.kafka.example.com".try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    client.write_tls(&mut hello).unwrap();
    hello
}

fn hello(criterion: &mut Criterion) {
    let wire = real_hello();
    for (cutting, step) in [("whole", wire.len()), ("a byte at a time", 1)] {
        criterion.bench_function(&format!("hello/{cutting}"), |bencher| {
            bencher.iter(|| {
                let mut scanner = HelloScanner::default();
                let last = (step..=wire.len()).step_by(step).map(|end| scanner.scan(black_box(&wire[..end]))).last();
                assert!(matches!(last, Some(Hello::Complete(Some(_)))));
            });
        });
    }
}

fn lookup(criterion: &mut Criterion) {
    for (kind, label) in [("exact", "b7"), ("pattern", "b{id}"), ("wildcard", "*")] {
        for routes in [10, 100_000] {
            let mut index = HostIndex::default();
            for team in 0..routes {
                index.insert(&HostPattern::parse(&format!("{label}.team-{team:06}.example.com")).unwrap(), team);
            }
            let name = HostName::parse("b7.team-000005.example.com").unwrap();
            criterion.bench_function(&format!("lookup/{kind}/{routes}"), |bencher| {
                bencher.iter(|| assert_eq!(index.best(black_box(&name)), Some(&5)));
            });
        }
    }
}

criterion_group!(benches, hello, lookup);
criterion_main!(benches);
