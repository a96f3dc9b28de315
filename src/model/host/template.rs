//! A name with `{id}` and `{name}` in it: matched against text, or filled in from a match.

use std::fmt;

use super::name::{HostError, MAX_NAME_LENGTH, validate};

const ID: &str = "{id}";
const NAME: &str = "{name}";

/// Lower-case text that is a valid name once its placeholders, if any, are filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Template(Box<str>);

/// What the placeholders matched. One that appears twice matches the same text twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Captures<'a> {
    pub id: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl Captures<'static> {
    /// Stands in for any match, to check the shape of a template.
    pub const SAMPLE: Self = Self { id: Some("1"), name: Some("x") };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placeholder {
    Id,
    Name,
}

impl Placeholder {
    pub(super) fn accepts(self, byte: u8) -> bool {
        match self {
            Self::Id => byte.is_ascii_digit(),
            Self::Name => byte.is_ascii_alphanumeric() || byte == b'-',
        }
    }
}

/// Splits off the leading literal and the placeholder that follows it.
pub(super) fn split(text: &str) -> (&str, Option<(Placeholder, &str)>) {
    let Some(start) = text.find('{') else {
        return (text, None);
    };
    let (literal, rest) = text.split_at(start);
    let next = match rest.strip_prefix(ID) {
        Some(rest) => (Placeholder::Id, rest),
        None => (Placeholder::Name, &rest[NAME.len()..]),
    };
    (literal, Some(next))
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, HostError> {
        if text.len() > MAX_NAME_LENGTH + 1 {
            return Err(HostError::TooLong);
        }
        let text = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let sample = text.replace(ID, "1").replace(NAME, "x");
        if sample.contains(['{', '}']) {
            return Err(HostError::UnknownPlaceholder);
        }
        if text.contains("}{") {
            return Err(HostError::AdjacentPlaceholders);
        }
        validate(&sample)?;
        Ok(Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_literal(&self) -> bool {
        !self.0.contains('{')
    }

    pub fn uses_id(&self) -> bool {
        self.0.contains(ID)
    }

    pub fn uses_name(&self) -> bool {
        self.0.contains(NAME)
    }

    pub fn literal_length(&self) -> usize {
        self.0.len() - self.0.matches(ID).count() * ID.len() - self.0.matches(NAME).count() * NAME.len()
    }

    /// The text after the last placeholder.
    pub fn literal_tail(&self) -> &str {
        self.0.rsplit('}').next().unwrap_or_default()
    }

    /// True only if it matches all that `other` does: they are the same, but for what our one `{name}` stands for.
    pub fn covers(&self, other: &Self) -> bool {
        let around_name = self.0.split_once(NAME).filter(|(_, back)| !back.contains(NAME));
        let middle = around_name.and_then(|(front, back)| other.0.strip_prefix(front)?.strip_suffix(back));
        self == other || middle.is_some_and(|middle| !middle.is_empty() && !middle.contains(['.', '_']))
    }

    /// Matches all of `text`, which must be in lower case.
    pub fn captures<'a>(&self, text: &'a str) -> Option<Captures<'a>> {
        match_rest(&self.0, text, Captures::default())
    }

    /// Appends the filled-in text; `None` if a placeholder has no value.
    pub fn expand_into(&self, captures: Captures<'_>, out: &mut String) -> Option<()> {
        let mut rest = self.as_str();
        loop {
            let (literal, next) = split(rest);
            out.push_str(literal);
            let Some((placeholder, after)) = next else {
                return Some(());
            };
            out.push_str(match placeholder {
                Placeholder::Id => captures.id?,
                Placeholder::Name => captures.name?,
            });
            rest = after;
        }
    }

    pub fn expand(&self, captures: Captures<'_>) -> Option<String> {
        let mut out = String::with_capacity(self.0.len() + 8);
        self.expand_into(captures, &mut out).map(|()| out)
    }
}

/// Backtracks only where a placeholder first appears, so at most two levels deep.
fn match_rest<'a>(template: &str, text: &'a str, found: Captures<'a>) -> Option<Captures<'a>> {
    let (literal, next) = split(template);
    let text = text.strip_prefix(literal)?;
    let Some((placeholder, rest)) = next else {
        return text.is_empty().then_some(found);
    };
    let bound = match placeholder {
        Placeholder::Id => found.id,
        Placeholder::Name => found.name,
    };
    if let Some(bound) = bound {
        return match_rest(rest, text.strip_prefix(bound)?, found);
    }
    let longest = if placeholder == Placeholder::Id && text.starts_with('0') {
        1
    } else {
        text.bytes().take_while(|byte| placeholder.accepts(*byte)).count()
    };
    (1..=longest).rev().find_map(|length| {
        let (value, text) = text.split_at(length);
        let found = match placeholder {
            Placeholder::Id => Captures { id: Some(value), ..found },
            Placeholder::Name => Captures { name: Some(value), ..found },
        };
        match_rest(rest, text, found)
    })
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captures<'a>(template: &str, text: &'a str) -> Option<Captures<'a>> {
        Template::parse(template).unwrap().captures(text)
    }

    #[test]
    fn id_is_a_number_without_leading_zeros() {
        assert_eq!(captures("b{id}.x", "b0.x").unwrap().id, Some("0"));
        assert_eq!(captures("b{ID}.x", "b100.x").unwrap().id, Some("100"));
        for other in ["b01.x", "b.x", "b1a.x", "b-1.x", "b1.y.x"] {
            assert_eq!(captures("b{id}.x", other), None, "{other}");
        }
    }

    #[test]
    fn name_stays_within_one_label() {
        let found = captures("{name}-{id}.x", "pool-a-1-12.x").unwrap();
        assert_eq!((found.name, found.id), (Some("pool-a-1"), Some("12")));
        assert_eq!(captures("{name}.x", "a.b.x"), None);
        assert_eq!(captures("{name}.x", "a_b.x"), None);
    }

    #[test]
    fn a_repeated_placeholder_matches_the_same_text() {
        assert!(captures("b{id}.n{id}.x", "b7.n7.x").is_some());
        assert!(captures("b{id}.n{id}.x", "b7.n8.x").is_none());
    }

    #[test]
    fn malformed_placeholders_are_refused() {
        for text in ["b{nodeId}.x", "b{id.x", "b}.x", "{{id}}.x", "{na{id}me}.x"] {
            assert_eq!(Template::parse(text), Err(HostError::UnknownPlaceholder), "{text}");
        }
        assert_eq!(Template::parse("{name}{id}.x"), Err(HostError::AdjacentPlaceholders));
    }
}
