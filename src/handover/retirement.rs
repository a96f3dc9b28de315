//! Remembers which instances have handed over.
//!
//! The kubelet restarts the old pod's container after it exits. That process has the old pod's
//! instance name, finds it here, and so does not take the connections back.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

const REMEMBERED: usize = 16;

fn list_beside(control: &Path) -> PathBuf {
    control.with_added_extension("retired")
}

pub fn has_retired(control: &Path, instance: &str) -> bool {
    fs::read_to_string(list_beside(control)).is_ok_and(|list| list.lines().any(|retired| retired == instance))
}

pub fn record_retirement(control: &Path, instance: &str) -> io::Result<()> {
    let list = list_beside(control);
    let earlier = fs::read_to_string(&list).unwrap_or_default();
    let newest_first: Vec<&str> = std::iter::once(instance).chain(earlier.lines()).take(REMEMBERED).collect();
    let draft = list.with_added_extension("new");
    fs::write(&draft, newest_first.join("\n"))?;
    fs::rename(draft, list)
}
