//! A value in the file together with its key, so that each error can name both.

use super::{
    Fault,
    yaml::{Node, Value},
};
use crate::model::{
    parse::Parsed,
    text::{joined, nearest, quoted},
};

const MERGE_KEY: &str = "<<";
/// Aliases let merges chain deeper than the file itself may nest.
const MAX_MERGE_DEPTH: usize = 16;

#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Node,
    path: String,
}

/// The entries of a mapping whose keys are all known.
pub struct Section<'a> {
    whole: Field<'a>,
    entries: Entries<'a>,
}

type Entries<'a> = Vec<(&'static str, Field<'a>)>;

impl<'a> Field<'a> {
    pub fn root(node: &'a Node) -> Self {
        Self { node, path: String::new() }
    }

    pub fn line(&self) -> usize {
        self.node.line
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.value, Value::Map(_))
    }

    pub fn fault(&self, message: impl AsRef<str>) -> Fault {
        let separator = if self.path.is_empty() { "" } else { ": " };
        self.node.fault(format!("{}{separator}{}", self.path, message.as_ref()))
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Result<T, Fault> {
        match &self.node.value {
            Value::Text(text) => parse(text).map_err(|message| self.fault(message)),
            Value::Null => Err(self.fault("the value is missing; give one, or take the key out")),
            _ => Err(self.fault("expected one value; one that begins with [ or { needs quotes")),
        }
    }

    /// The items of a list. A lone value counts as a list of one.
    pub fn items(&self) -> impl Iterator<Item = Field<'a>> {
        let (nodes, is_list) = match &self.node.value {
            Value::Null => (&[][..], true),
            Value::List(items) => (&items[..], true),
            _ => (std::slice::from_ref(self.node), false),
        };
        nodes.iter().enumerate().map(move |(index, node)| {
            let path = if is_list { format!("{}[{index}]", self.path) } else { self.path.clone() };
            Field { node, path }
        })
    }

    /// Each key, and its value. They are made one at a time, since a key may be an alias of a long text.
    pub fn entries(&self) -> Result<impl Iterator<Item = Result<(Field<'a>, Field<'a>), Fault>>, Fault> {
        let entries = match &self.node.value {
            Value::Null => &[][..],
            Value::Map(entries) => entries,
            _ => return Err(self.fault("expected lines of `key: value`")),
        };
        Ok(entries.iter().map(|(key, value)| {
            let key = Field { node: key, path: self.path.clone() };
            let name = key.parse(Ok)?;
            let path = if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) };
            Ok((key, Field { node: value, path }))
        }))
    }

    /// A mapping that may hold only the `known` keys, in any letter case.
    pub fn section(&self, known: &[&'static str]) -> Result<Section<'a>, Fault> {
        Ok(Section { whole: self.clone(), entries: self.known_entries(known, MAX_MERGE_DEPTH)? })
    }

    fn known_entries(&self, known: &[&'static str], depth: usize) -> Result<Entries<'a>, Fault> {
        let (mut own, mut merged) = (Entries::new(), Entries::new());
        for entry in self.entries()? {
            let (key, value) = entry?;
            let written = key.parse(Ok)?;
            if written == MERGE_KEY {
                if depth == 0 {
                    return Err(key.fault(format!("merges may chain at most {MAX_MERGE_DEPTH} deep")));
                }
                for source in value.items() {
                    add_missing(&mut merged, source.known_entries(known, depth - 1)?);
                }
                continue;
            }
            let Some(&name) = known.iter().find(|name| name.eq_ignore_ascii_case(written)) else {
                let nearest = nearest(written, known.iter().copied()).unwrap_or_default();
                let (written, known) = (quoted(written), joined(known));
                return Err(key.fault(format!("unknown key {written}; did you mean `{nearest}`? Known here: {known}")));
            };
            if let Some((_, first)) = own.iter().find(|(seen, _)| *seen == name) {
                return Err(
                    key.fault(format!("`{name}` is already set near line {}; keep one of the two", first.line()))
                );
            }
            own.push((name, value));
        }
        add_missing(&mut own, merged);
        Ok(own)
    }
}

/// In a merge, the first entry for a key is the one that counts.
fn add_missing<'a>(entries: &mut Entries<'a>, more: Entries<'a>) {
    for (name, field) in more {
        if !entries.iter().any(|(present, _)| *present == name) {
            entries.push((name, field));
        }
    }
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, field)| field)
    }

    pub fn require(&self, key: &str) -> Result<&Field<'a>, Fault> {
        self.get(key).ok_or_else(|| self.whole.fault(format!("`{key}` is missing; add it")))
    }

    pub fn optional<T>(&self, key: &str, parse: impl FnOnce(&'a str) -> Parsed<T>) -> Result<Option<T>, Fault> {
        self.get(key).map(|field| field.parse(parse)).transpose()
    }
}
