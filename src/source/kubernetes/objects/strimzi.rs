//! Strimzi's `Kafka`, whose listeners look the same in `v1` and `v1beta2`.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use super::Meta;

pub const CLUSTER: &str = "strimzi.io/cluster";

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kafka {
    pub metadata: Meta,
    pub spec: KafkaSpec,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KafkaSpec {
    pub kafka: Brokers,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Brokers {
    pub listeners: Vec<Listener>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub r#type: String,
    pub tls: bool,
    pub configuration: Configuration,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Configuration {
    pub bootstrap: Bootstrap,
    pub brokers: Vec<Broker>,
    pub advertised_host_template: Option<String>,
    pub advertised_port_template: Option<IntOrString>,
    pub host_template: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub host: Option<String>,
    pub alternative_names: Vec<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Broker {
    pub broker: u32,
    pub advertised_host: Option<String>,
    pub advertised_port: Option<i64>,
    pub host: Option<String>,
}
