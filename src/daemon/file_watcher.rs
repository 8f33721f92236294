//! Collects file events under the transcript roots. Events can be lost, so the daemon also polls and rescans.

use std::{
    collections::HashSet,
    fs, io, mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher, event::ModifyKind};

use crate::clients::{
    ClientDirectory,
    client_directory::TranscriptRoot,
    transcripts::{TranscriptListing, TranscriptLocation},
};

/// inotify needs one watch per directory, and most of a session's directories hold no transcript, so on Linux the
/// directories are selected individually. On other systems one watch covers a whole tree.
const WATCH_EACH_DIRECTORY: bool = cfg!(target_os = "linux");

/// The changes since the last call of [`FileWatcher::take_changes`].
#[derive(Default)]
pub struct FileChanges {
    pub transcripts: HashSet<TranscriptLocation>,
    /// Created or deleted directories, each with the number of directory levels between it and the transcripts.
    pub directories: HashSet<(TranscriptLocation, usize)>,
    /// A root itself has changed, so the watches must be recreated.
    pub has_root_changed: bool,
    pub has_lost_events: bool,
}

#[derive(Clone, PartialEq)]
struct WatchedRoot {
    client_directory: ClientDirectory,
    root: TranscriptRoot,
    /// `None` if the root does not exist or is unreadable, and therefore has no watch.
    identity: Option<DirectoryIdentity>,
}

/// Changes when a directory is recreated, or when a symlink to it is retargeted.
#[derive(Clone, PartialEq)]
struct DirectoryIdentity {
    canonical_path: PathBuf,
    created_at: Option<SystemTime>,
}

impl DirectoryIdentity {
    fn from_path(path: &Path) -> io::Result<Self> {
        let canonical_path = fs::canonicalize(path)?;
        // An unreadable directory cannot be watched.
        fs::read_dir(&canonical_path)?;
        let created_at = fs::metadata(&canonical_path)?.created().ok();
        Ok(Self { canonical_path, created_at })
    }
}

impl WatchedRoot {
    fn new(client_directory: &ClientDirectory, root: TranscriptRoot) -> Self {
        let identity = DirectoryIdentity::from_path(&root.path).ok();
        Self { client_directory: client_directory.clone(), root, identity }
    }

    fn is_outdated(&self) -> bool {
        DirectoryIdentity::from_path(&self.root.path).ok() != self.identity
    }

    /// Returns `path` relative to the root. Some systems report the canonical path instead of the watched one.
    fn get_relative_path<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if let Ok(relative_path) = path.strip_prefix(&self.root.path) {
            return Some(relative_path);
        }
        path.strip_prefix(&self.identity.as_ref()?.canonical_path).ok()
    }
}

pub struct FileWatcher {
    watcher: RecommendedWatcher,
    roots: Vec<WatchedRoot>,
    changes: Arc<Mutex<FileChanges>>,
}

impl FileWatcher {
    /// Watches the roots of `client_directories`. `on_event` is called on another thread after each event.
    pub fn new(client_directories: &[ClientDirectory], on_event: impl Fn() + Send + 'static) -> notify::Result<Self> {
        let mut roots = Vec::new();
        for client_directory in client_directories {
            roots
                .extend(client_directory.list_roots().into_iter().map(|root| WatchedRoot::new(client_directory, root)));
        }
        let changes = Arc::<Mutex<FileChanges>>::default();
        let handle_event = {
            let changes = changes.clone();
            let roots = roots.clone();
            move |event: notify::Result<Event>| {
                changes.lock().expect("the mutex is not poisoned").record_event(event, &roots);
                on_event();
            }
        };
        // The mask excludes access events, which this process's own reads would raise.
        let watcher_config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(handle_event, watcher_config)?;
        let mut file_watcher = Self { watcher, roots: roots.clone(), changes };
        for WatchedRoot { root, .. } in roots.iter().filter(|watched_root| watched_root.identity.is_some()) {
            file_watcher.add_watch(&root.path)?;
            file_watcher.watch_subdirectories(&root.path, root.depth)?;
        }
        Ok(file_watcher)
    }

    /// Watches `directory`, which is under a root, and `depth` levels of its subdirectories.
    pub fn watch_directory(&mut self, directory: &Path, depth: usize) -> notify::Result<()> {
        if WATCH_EACH_DIRECTORY || directory.is_symlink() {
            self.add_watch(directory)?;
        }
        self.watch_subdirectories(directory, depth)
    }

    fn watch_subdirectories(&mut self, directory: &Path, depth: usize) -> notify::Result<()> {
        let Some(remaining_depth) = depth.checked_sub(1) else { return Ok(()) };
        for subdirectory in TranscriptListing::default().list_subdirectories(directory) {
            self.watch_directory(&subdirectory, remaining_depth)?;
        }
        Ok(())
    }

    /// Ignores a missing or inaccessible `directory`, which the next scan reports.
    fn add_watch(&mut self, directory: &Path) -> notify::Result<()> {
        let mode = if WATCH_EACH_DIRECTORY { RecursiveMode::NonRecursive } else { RecursiveMode::Recursive };
        match self.watcher.watch(directory, mode) {
            Err(error) if is_missing_or_inaccessible(&error) => Ok(()),
            result => result,
        }
    }

    pub fn take_changes(&self) -> FileChanges {
        mem::take(&mut self.changes.lock().expect("the mutex is not poisoned"))
    }

    /// Returns whether a root has been created, deleted or replaced since the watches were added.
    pub fn is_outdated(&self) -> bool {
        self.roots.iter().any(WatchedRoot::is_outdated)
    }

    pub fn has_missing_root(&self) -> bool {
        self.roots.iter().any(|watched_root| watched_root.identity.is_none())
    }
}

impl FileChanges {
    fn record_event(&mut self, event: notify::Result<Event>, roots: &[WatchedRoot]) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            self.has_lost_events = true;
            return;
        };
        // Windows reports a directory as modified whenever a file in it is.
        let is_content_change = matches!(event.kind, EventKind::Modify(ModifyKind::Any));
        for path in &event.paths {
            let root_match =
                roots.iter().find_map(|watched_root| Some((watched_root, watched_root.get_relative_path(path)?)));
            let Some((WatchedRoot { client_directory, root, .. }, relative_path)) = root_match else { continue };
            let create_location = || TranscriptLocation {
                client_directory: client_directory.clone(),
                path: root.path.join(relative_path),
            };
            let depth = relative_path.components().count();
            if depth == 0 && !is_content_change {
                self.has_root_changed = true;
            } else if depth <= root.depth && !is_content_change {
                self.directories.insert((create_location(), root.depth - depth));
            } else if depth == root.depth + 1 && client_directory.parse_session_id(relative_path).is_some() {
                self.transcripts.insert(create_location());
            }
        }
    }
}

fn is_missing_or_inaccessible(error: &notify::Error) -> bool {
    match &error.kind {
        notify::ErrorKind::PathNotFound => true,
        notify::ErrorKind::Io(cause) => {
            matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied)
        }
        _ => false,
    }
}

/// Returns the log message for a failure to create the watches.
pub fn format_watch_error(error: notify::Error) -> String {
    let hint =
        if cfg!(target_os = "linux") { "; raise fs.inotify.max_user_watches and max_user_instances" } else { "" };
    // The path is omitted, as it differs between attempts and would defeat deduplication.
    let cause = notify::Error::new(error.kind).to_string();
    format!("no file events, so transcripts are polled: {}{hint}", cause.trim_end_matches('.'))
}
