//! The `claims` setting: who may serve which names.

use super::host::HostPattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Ownership {
    pub host: HostPattern,
    pub owners: Vec<Box<str>>,
}
