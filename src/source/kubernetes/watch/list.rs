//! Reads a whole kind, page by page.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::warn;

use crate::{
    model::text::{causes, printable},
    source::kubernetes::{
        api::{Api, ApiError, Collection},
        cluster::Kind,
        objects::Meta,
    },
};

const PAGE: usize = 500;

#[derive(Deserialize)]
struct Page {
    metadata: PageMeta,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

/// All that can be read of a bookmark, or of an object that does not parse.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope {
    pub metadata: Meta,
}

/// Returns the objects, and the resource version to watch from.
pub async fn list_all<K: Kind>(api: &Api, collection: &Collection) -> Result<(Vec<K>, String), ApiError> {
    let (mut objects, mut next) = (Vec::new(), String::new());
    loop {
        let query = format!("?limit={PAGE}&continue={}", utf8_percent_encode(&next, NON_ALPHANUMERIC));
        let page: Page = api.list(collection, &query).await?;
        objects.extend(page.items.iter().flatten().filter_map(|raw| parse::<K>(raw)));
        next = page.metadata.r#continue;
        if next.is_empty() {
            return Ok((objects, page.metadata.resource_version));
        }
    }
}

/// Whether the server has yet to reach `version`. It costs a list of one object.
pub async fn is_behind(api: &Api, collection: &Collection, version: &str) -> Result<bool, ApiError> {
    let page: Page = api.list(collection, "?limit=1").await?;
    // Versions are decimal numbers of any length.
    let present = page.metadata.resource_version.as_str();
    Ok((present.len(), present) < (version.len(), version))
}

/// One object that does not parse is left out; it never takes the others down.
pub fn parse<K: Kind>(raw: &RawValue) -> Option<K> {
    let report = |error: &serde_json::Error| {
        let Meta { namespace, name, .. } = serde_json::from_str::<Envelope>(raw.get()).unwrap_or_default().metadata;
        let object = printable(&format!("{} {namespace}/{name}", K::RESOURCE.kind));
        warn!(object, "it is ignored: {}", causes(error));
    };
    serde_json::from_str(raw.get()).inspect_err(report).ok()
}
