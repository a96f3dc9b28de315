//! Server names, and the exact hosts, patterns and wildcards that match them.
//!
//! Every value here is valid and in lower case from the moment it exists.

mod index;
mod name;
mod pattern;
mod template;

pub use index::HostIndex;
pub use name::{HostError, HostName};
pub use pattern::{HostPattern, Specificity};
pub use template::{Captures, Template};
