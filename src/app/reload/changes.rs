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

use crate::{model::text::causes, telemetry::logging::warn_once};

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
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| match event {
            Ok(event) => shared.note(&event, &file),
            Err(error) => note_polling(&error),
        });
        let mut changes = Self { path, read: None, watcher: watcher.inspect_err(note_polling).ok(), activity };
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
        let (began, mut last_seen) = (Instant::now(), self.read);
        let came_whole = self.activity.renamed_into_place.swap(false, Relaxed);
        if !came_whole {
            while self.stamp() != last_seen || self.has_writer_to_wait_for(began) {
                last_seen = self.stamp();
                sleep(QUIET).await;
            }
        }
        self.activity.being_written.store(false, Relaxed);
        self.mark_as_read();
    }

    fn mark_as_read(&mut self) {
        self.read = self.stamp();
        let Some(watcher) = &mut self.watcher else { return };
        // Directories, since the file itself is replaced. A symlink may now lead to another one.
        let real = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        for directory in [&self.path, &real].into_iter().filter_map(|file| file.parent()) {
            if let Err(error) = watcher.watch(directory, RecursiveMode::NonRecursive)
                && directory.exists()
            {
                note_polling(&error);
            }
        }
    }

    fn has_writer_to_wait_for(&self, since: Instant) -> bool {
        self.activity.being_written.load(Relaxed) && since.elapsed() < LONGEST_WAIT_FOR_CLOSE
    }

    fn stamp(&self) -> Option<Stamp> {
        let file = fs::metadata(&self.path).ok()?;
        Some(Stamp { file: (file.dev(), file.ino()), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

fn note_polling(error: &notify::Error) {
    warn_once!(
        error = causes(error),
        "inotify cannot watch the config file, so it is polled, and a slow writer's file may be read before it is whole; \
         replace it by a rename, or raise the fs.inotify limits"
    );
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
