//! Notices that a file has changed: written in place, renamed over, or swapped behind a symlink.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use notify::{
    Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

/// A file written in place is read once it has not changed for this long.
const QUIET: Duration = Duration::from_millis(300);
/// Some writers never close the file.
const LONGEST_WAIT_FOR_CLOSE: Duration = Duration::from_secs(5);
/// Finds what inotify cannot see, as on network file systems.
const POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    file: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

pub struct Changes {
    path: PathBuf,
    read: Option<Stamp>,
    watcher: Option<RecommendedWatcher>,
    activity: Arc<Activity>,
}

#[derive(Default)]
struct Activity {
    seen: Notify,
    being_written: AtomicBool,
    renamed_into_place: AtomicBool,
}

impl Changes {
    /// Call it before the first read of the file, so that no change falls between the two.
    pub fn of(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let activity = Arc::<Activity>::default();
        let (shared, file) = (activity.clone(), path.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                shared.note(&event, &file);
            }
        });
        let mut changes = Self { path, read: None, watcher: watcher.ok(), activity };
        changes.mark_as_read();
        changes
    }

    /// Cancel-safe.
    pub async fn changed(&self) {
        while self.stamp() == self.read {
            _ = timeout(POLL, self.activity.seen.notified()).await;
        }
    }

    /// Waits until nobody is in the middle of writing the file.
    pub async fn settled(&mut self) {
        let began = Instant::now();
        let mut last = self.read;
        let is_whole = self.activity.renamed_into_place.swap(false, Relaxed);
        while !is_whole
            && (self.stamp() != last
                || (self.activity.being_written.load(Relaxed) && began.elapsed() < LONGEST_WAIT_FOR_CLOSE))
        {
            last = self.stamp();
            sleep(QUIET).await;
        }
        self.activity.being_written.store(false, Relaxed);
        self.mark_as_read();
    }

    fn mark_as_read(&mut self) {
        self.read = self.stamp();
        // Directories, since the file itself is replaced. A symlink may now lead to another one.
        let real = fs::canonicalize(&self.path).ok();
        for directory in [Some(&self.path), real.as_ref()].into_iter().flatten().filter_map(|file| file.parent()) {
            if let Some(watcher) = &mut self.watcher {
                _ = watcher.watch(directory, RecursiveMode::NonRecursive);
            }
        }
    }

    fn stamp(&self) -> Option<Stamp> {
        let file = fs::metadata(&self.path).ok()?;
        Some(Stamp { file: (file.dev(), file.ino()), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

impl Activity {
    fn note(&self, event: &Event, file: &Path) {
        let is_ours = |path: &PathBuf| path == file || fs::canonicalize(file).is_ok_and(|real| real == *path);
        let (being_written, renamed) = match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) => (true, false),
            EventKind::Modify(ModifyKind::Name(_)) => (false, file.exists()),
            EventKind::Access(AccessKind::Close(AccessMode::Write)) | EventKind::Create(_) | EventKind::Remove(_) => {
                (false, false)
            }
            _ => return,
        };
        if event.paths.last().is_some_and(is_ours) {
            self.being_written.store(being_written, Relaxed);
            self.renamed_into_place.store(renamed, Relaxed);
        }
        self.seen.notify_one();
    }
}
