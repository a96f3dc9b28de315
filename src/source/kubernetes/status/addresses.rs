//! The addresses that clients reach this installation at.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch::{self, Receiver};

use crate::{
    model::address::Address,
    source::kubernetes::{
        api::{Api, ApiError},
        cluster::Kind,
        objects::core::{LoadBalancerIngress, Service},
    },
    telemetry::readiness::Check,
};

pub(super) fn as_ingress(address: &Address) -> LoadBalancerIngress {
    match address {
        Address::Ip(ip) => LoadBalancerIngress { ip: Some(ip.to_string()), hostname: None },
        Address::Name(name) => LoadBalancerIngress { ip: None, hostname: Some(name.to_string()) },
    }
}

#[derive(Clone, Debug)]
pub struct Publish {
    /// These win over the Service's.
    pub addresses: Vec<Address>,
    /// A namespace and a name.
    pub service: Option<(String, String)>,
}

impl Publish {
    pub fn is_configured(&self) -> bool {
        !self.addresses.is_empty() || self.service.is_some()
    }

    /// `None` until the Service has been read, so that a new leader does not wipe a good status.
    pub fn follow(&self, api: Option<Api>, check: Check) -> Receiver<Option<Vec<Address>>> {
        let Some((api, (namespace, name))) = api.zip(self.service.clone()).filter(|_| self.addresses.is_empty()) else {
            return watch::channel(Some(self.addresses.clone())).1;
        };
        let (published, addresses) = watch::channel(None);
        let publish = move |found: Vec<Address>| {
            published.send_if_modified(|known: &mut Option<_>| known.replace(found.clone()).as_ref() != Some(&found));
        };
        tokio::spawn(async move {
            let mut has_answer = false;
            loop {
                let answer = api
                    .get(&Service::RESOURCE.at("v1", Some(&namespace)), &name)
                    .await
                    .map(|service| addresses_of(&service));
                // A load balancer is waited for eagerly, and then hardly ever changes.
                let rest = if answer.as_ref().is_ok_and(|found| !found.is_empty()) { 10 } else { 2 };
                match answer {
                    Ok(found) => {
                        check.pass();
                        publish(found);
                        has_answer = true;
                    }
                    Err(error) => {
                        if !has_answer && matches!(error, ApiError::NotFound | ApiError::Forbidden(_)) {
                            publish(Vec::new());
                        }
                        check.fail(format!("Service {namespace}/{name}: {error}"));
                    }
                }
                tokio::time::sleep(Duration::from_secs(rest)).await;
            }
        });
        addresses
    }
}

fn addresses_of(service: &Value) -> Vec<Address> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let balancers = items(&service["status"]["loadBalancer"]["ingress"]);
    let spec = &service["spec"];
    let choices = [
        balancers.iter().map(|entry| entry.get("ip").unwrap_or(&entry["hostname"]).clone()).collect(),
        items(&spec["externalIPs"]),
        if spec["type"] == "ClusterIP" && spec["clusterIP"] != "None" {
            items(&spec["clusterIPs"])
        } else {
            Vec::new()
        },
    ];
    let first = choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default();
    first.iter().filter_map(|address| Address::parse(address.as_str()?).ok()).collect()
}
