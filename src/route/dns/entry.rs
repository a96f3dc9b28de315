//! What the cache knows about one name, and how the result of a lookup changes that.

use std::{net::IpAddr, sync::Arc, time::Duration};

use super::{
    Answer,
    resolver::{Failure, Found},
};
use crate::{
    api::learned::LearnedName,
    model::host::HostName,
    sys::clock::{AtomicTick, Tick},
};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Only a name that nobody has used for long goes unrefreshed for this long. It is then asked again,
/// and its old addresses are dialled only if no answer comes soon.
const STALE_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Entry {
    pub answer: Answer,
    /// When DNS last gave addresses, or said that there are none.
    answered: Option<Tick>,
    pub last_lookup: LastLookup,
    pub expires: Tick,
    /// Shared by the entries that replace this one.
    pub last_used: Arc<AtomicTick>,
    /// As in [`super::DnsQuery`].
    pub pattern: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastLookup {
    Answered,
    /// Only one of A and AAAA was answered.
    HalfAnswered,
    Unanswered,
}

impl Entry {
    /// A name whose first lookup has not ended.
    pub fn unknown(pattern: Option<Arc<str>>, now: Tick) -> Self {
        let last_used = Arc::<AtomicTick>::default();
        last_used.set(now);
        let answer = Err("DNS has not answered".into());
        Self { answer, answered: None, last_lookup: LastLookup::Answered, expires: now, last_used, pattern }
    }

    pub fn addresses(&self) -> &[IpAddr] {
        self.answer.as_deref().unwrap_or_default()
    }

    pub fn is_stale(&self, now: Tick) -> bool {
        now.since(self.expires) >= STALE_AFTER
    }

    pub fn after(&self, lookup: &Result<Found, Failure>, now: Tick) -> Self {
        let mut next =
            Self { answered: Some(now), last_lookup: LastLookup::Answered, expires: now + RETRY_AFTER, ..self.clone() };
        match lookup {
            Ok(Found { addresses, lifetime, unanswered: None }) => {
                next.answer = Ok(addresses.as_slice().into());
                next.expires = now + *lifetime;
            }
            Ok(Found { addresses, lifetime, unanswered: Some(family) }) => {
                let kept = self.addresses().iter().filter(|ip| family.includes(ip));
                next.answer = Ok(addresses.iter().chain(kept).copied().collect());
                next.last_lookup = LastLookup::HalfAnswered;
                // An answer that was only late is in the server's cache by the second try.
                let is_second_try = self.last_lookup == LastLookup::HalfAnswered;
                next.expires = now + if is_second_try { *lifetime } else { RETRY_AFTER.min(*lifetime) };
            }
            Err(failure @ Failure::NoSuchName) => next.answer = Err(failure.to_string().into()),
            Err(failure @ Failure::Unanswered(_)) => {
                (next.answered, next.last_lookup) = (self.answered, LastLookup::Unanswered);
                if self.answered.is_none() {
                    next.answer = Err(failure.to_string().into());
                }
            }
        }
        next
    }

    pub fn export(&self, name: &HostName, now: Tick) -> Option<LearnedName> {
        let millis_since = |tick| now.since(tick).as_millis() as u64;
        Some(LearnedName {
            name: name.to_string(),
            addresses: self.answer.as_ref().ok()?.to_vec(),
            pattern: self.pattern.clone(),
            answered_ms_ago: millis_since(self.answered?),
            expired_ms_ago: millis_since(self.expires),
            used_ms_ago: millis_since(self.last_used.get()),
        })
    }

    /// It counts as expired, since this process may have other DNS settings.
    pub fn import(learned: LearnedName, now: Tick) -> Self {
        let ago = |millis| now - Duration::from_millis(millis);
        Self {
            answer: Ok(learned.addresses.into()),
            answered: Some(ago(learned.answered_ms_ago)),
            expires: ago(learned.expired_ms_ago),
            ..Self::unknown(learned.pattern, ago(learned.used_ms_ago))
        }
    }

    /// The newer answer, and the later use.
    pub fn merged_with(&self, other: &Self) -> Self {
        let newer = if other.answered > self.answered { other } else { self };
        newer.last_used.set(self.last_used.get().max(other.last_used.get()));
        newer.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::resolver::Family, *};

    const TTL: Duration = Duration::from_secs(30);

    fn addresses(text: &str) -> Vec<IpAddr> {
        text.split(' ').map(|address| address.parse().unwrap()).collect()
    }

    fn found(text: &str, unanswered: Option<Family>) -> Result<Found, Failure> {
        Ok(Found { addresses: addresses(text), lifetime: TTL, unanswered })
    }

    #[test]
    fn only_an_answer_takes_addresses_away() {
        let now = Tick::default();
        let both = Entry::unknown(None, now).after(&found("10.0.0.1 fd00::1", None), now);
        assert_eq!(both.after(&Err(Failure::Unanswered("silence".into())), now).addresses(), both.addresses());
        assert_eq!(both.after(&found("10.0.0.2", Some(Family::V6)), now).addresses(), addresses("10.0.0.2 fd00::1"));
        assert_eq!(both.after(&found("10.0.0.2", None), now).addresses(), addresses("10.0.0.2"));
        assert!(both.after(&Err(Failure::NoSuchName), now).answer.is_err());
    }

    #[test]
    fn half_an_answer_is_asked_again_soon_but_only_once() {
        let (now, half) = (Tick::default(), found("10.0.0.1", Some(Family::V6)));
        let first = Entry::unknown(None, now).after(&half, now);
        assert_eq!([first.expires, first.after(&half, now).expires], [now + RETRY_AFTER, now + TTL]);
    }

    #[test]
    fn an_imported_name_replaces_silence_and_older_answers_but_not_newer_ones() {
        let at = |seconds| Tick::default() + Duration::from_secs(seconds);
        let entry = |lookup, seconds| Entry::unknown(None, at(0)).after(&lookup, at(seconds));
        let exported = entry(found("10.0.0.1", None), 5).export(&HostName::parse("b0").unwrap(), at(10)).unwrap();
        let theirs = Entry::import(exported, at(10));
        let takes_theirs = |ours: Entry| ours.merged_with(&theirs).addresses() == theirs.addresses();
        assert!(takes_theirs(entry(Err(Failure::Unanswered("silence".into())), 9)));
        assert!(takes_theirs(entry(found("10.0.0.2", None), 1)));
        assert!(!takes_theirs(entry(found("10.0.0.2", None), 9)));
        assert!(!takes_theirs(entry(Err(Failure::NoSuchName), 9)));
    }
}
