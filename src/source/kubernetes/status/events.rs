//! One Warning Event for each thing that is wrong with an object, when it becomes wrong.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::json;

use crate::{
    model::{request::Rejection, text::printable},
    source::kubernetes::{
        api::{Api, ApiError, Resource},
        translate::{Located, Notice, Translation},
    },
};

const EVENTS: Resource = Resource { group: "", versions: &["v1"], plural: "events", kind: "Event", namespaced: true };
const MAX_MESSAGE_BYTES: usize = 1024;
/// So that one object with a thousand faults cannot flood the API server.
const MAX_EVENTS_PER_OBJECT: usize = 20;

#[derive(Default)]
pub struct Events {
    /// `None` before the first pass, when an existing Event may be the last leader's.
    reported: Option<BTreeSet<String>>,
}

impl Events {
    pub async fn write(
        &mut self,
        api: &Api,
        translation: &Translation,
        rejections: &[Rejection],
    ) -> Result<(), ApiError> {
        let of_rejection = |rejection: &Rejection| Notice {
            origin: rejection.origin.clone(),
            reason: rejection.cause.reason(),
            message: rejection.to_string(),
        };
        let notices: BTreeSet<Notice> =
            rejections.iter().map(of_rejection).chain(translation.notices.iter().cloned()).collect();
        let notices = Vec::from_iter(notices);
        let (mut reported, mut result) = (BTreeSet::new(), Ok(()));
        for notice in
            notices.chunk_by(|a, b| a.origin == b.origin).flat_map(|of_one| of_one.iter().take(MAX_EVENTS_PER_OBJECT))
        {
            let Some(object) = translation.objects.get(&notice.origin) else { continue };
            let name = event_name(notice, &object.item);
            let is_known = self.reported.as_ref().is_some_and(|known| known.contains(&name));
            match if is_known { Ok(()) } else { self.send(api, &name, notice, object).await } {
                Ok(()) => drop(reported.insert(name)),
                Err(error) => result = Err(error),
            }
        }
        self.reported = Some(reported);
        result
    }

    async fn send(
        &self,
        api: &Api,
        name: &str,
        Notice { origin, reason, message }: &Notice,
        Located { collection, item: uid }: &Located<String>,
    ) -> Result<(), ApiError> {
        let (events, now) = (EVENTS.at("v1", Some(&origin.namespace)), Time(Timestamp::now()));
        let message = printable(message);
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": collection.resource.api_version(collection.version),
                "kind": origin.kind, "namespace": origin.namespace, "name": origin.name, "uid": uid,
            },
            "type": "Warning", "reason": reason, "message": message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "source": {"component": "snigate"}, "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        match api.create(&events, &event).await {
            // The fault was mended, and has come back while its Event still exists.
            Err(ApiError::Conflict) if self.reported.is_some() => {
                api.patch(&events, name, "", &json!({"lastTimestamp": now})).await.map(drop)
            }
            Ok(_) | Err(ApiError::Conflict | ApiError::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// The same fault gets the same name, so a new leader repeats nothing.
fn event_name(notice: &Notice, uid: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (uid, notice.reason, &notice.message).hash(&mut hasher);
    let object = &notice.origin.name;
    format!("{}.{:016x}", object[..object.floor_char_boundary(200)].trim_end_matches(['.', '-']), hasher.finish())
}
