//! What is wrong, and what to do about it.

use std::{borrow::Cow, fmt};

/// Logs and Events show the two parts as one line; `explain` and tables show them apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub cause: Cow<'static, str>,
    pub fix: Cow<'static, str>,
}

impl Problem {
    pub fn new(cause: impl Into<Cow<'static, str>>, fix: impl Into<Cow<'static, str>>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    /// The same problem, with what it is about put before its cause.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(format!("{subject}: {}", self.cause), self.fix)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.fix)
    }
}
