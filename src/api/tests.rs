//! `recorded/` has what a release really sent in each version of the exchange. A sample never
//! changes: if one fails here, the change needs a new version.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{request::Request, take_over::*};

const SAMPLES: [(u32, &str); 1] = [(1, include_str!("recorded/version-1.jsonl"))];

/// Checks that we read the line, and would write the same.
#[track_caller]
fn round_trip<T: Serialize + DeserializeOwned>(line: &str) -> T {
    let read: T = serde_json::from_str(line).unwrap();
    assert_eq!(serde_json::to_value(&read).unwrap(), line.parse::<Value>().unwrap());
    read
}

#[test]
fn every_version_that_we_speak_is_read_and_written_as_it_was_recorded() {
    assert_eq!(SAMPLES.map(|(version, _)| version), VERSIONS);
    for (version, sample) in SAMPLES {
        let mut lines = sample.lines();
        assert!(
            matches!(round_trip(lines.next().unwrap()), Request::TakeOver(asked) if asked.versions.contains(&version))
        );
        assert_eq!(round_trip::<Result<TakeOverReply, String>>(lines.next().unwrap()).unwrap().version, version);
        let messages: Vec<Message> = lines.map(round_trip).collect();
        assert!(messages.ends_with(&[Message::End, Message::Accept, Message::Commit]));
    }
}
