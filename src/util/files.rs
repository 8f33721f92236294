//! Reads and writes small files.

use std::{
    fs::{self, Metadata},
    io::{self, BufRead, Read, Seek, Write},
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use atomic_write_file::{AtomicWriteFile, OpenOptions};
use serde::de::DeserializeOwned;

use super::time::Time;

/// Far above the size of any config, settings or handoff file.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file's size and modification time, for change detection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub size: i64,
    pub modified_nanos: i64,
}

impl FileVersion {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { size: metadata.len() as i64, modified_nanos: modified.unwrap_or_default().as_nanos() as i64 }
    }

    pub fn from_path(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::from_metadata)
    }

    pub fn modified_at(self) -> Time {
        Time(self.modified_nanos / 1_000_000)
    }
}

/// Opens `path` for reading, without blocking if another process holds a file lease (`F_SETLEASE`).
pub fn open(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, rustix::fs::OFlags::NONBLOCK.bits() as i32);
    options.read(true).open(path)
}

/// Returns the content of the regular file at `path`, or `None` if it does not exist.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let read = || match fs::metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        metadata => {
            let metadata = metadata?;
            ensure!(metadata.is_file(), "it is not a regular file");
            ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
            Ok(Some(fs::read(path)?))
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<Option<String>> {
    Ok(read(path)?.as_deref().map(decode_text))
}

/// Deserializes the JSON file at `path`. Returns `None` if it is missing, unreadable or not a valid `T`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&read(path).ok()??).ok()
}

/// Returns the names of the entries in `directory`, or none if it is unreadable.
pub fn list_entry_names(directory: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

/// Returns whether `text` is a single path component that is not a hidden file's name.
pub fn is_safe_file_name(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('.') && !text.contains(['/', '\\', ':'])
}

/// Deletes the file at `path`. A missing file is not an error.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete {}", path.display())),
    }
}

/// Returns whether the file at `path` has more than one hard link.
#[cfg(unix)]
pub fn has_hard_link(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && std::os::unix::fs::MetadataExt::nlink(&file) > 1)
}

#[cfg(windows)]
pub fn has_hard_link(path: &Path) -> bool {
    let information = fs::File::open(path).and_then(winapi_util::file::information);
    information.is_ok_and(|information| information.number_of_links() > 1)
}

/// Decodes `bytes` as UTF-8, or in the encoding that a byte order mark specifies.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Atomically replaces the file at `path`, preserving its mode.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    #[cfg_attr(windows, expect(unused_mut))]
    let mut options = AtomicWriteFile::options();
    // The mode of a symlink is always 0777, and must not be copied.
    #[cfg(unix)]
    atomic_write_file::unix::OpenOptionsExt::preserve_mode(&mut options, !path.is_symlink());
    write_atomically(path, content.as_ref(), &options, || false).map(drop)
}

/// Atomically replaces the file at `path` with one that other users can never read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_atomically(path, content.as_ref(), &create_private_atomic_options(), || false).map(drop)
}

/// Atomically replaces the file at `path` if it still contains `expected` just before the rename.
///
/// Returns whether the file was replaced.
pub fn replace_if_unchanged(path: &Path, expected: Option<&[u8]>, content: &[u8]) -> Result<bool> {
    write_atomically(path, content, &AtomicWriteFile::options(), || fs::read(path).ok().as_deref() != expected)
}

/// Writes `content` to a temporary file, and renames it to `path` unless `should_abort` returns true.
fn write_atomically(
    path: &Path,
    content: &[u8],
    options: &OpenOptions,
    should_abort: impl FnOnce() -> bool,
) -> Result<bool> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = options.open(path)?;
        file.write_all(content)?;
        file.sync_all()?;
        if should_abort() { Ok(false) } else { file.commit().map(|()| true) }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Atomically replaces the file at `path` with one that only the user can read. Does not call `fsync`.
pub fn replace_without_sync(path: &Path, content: &[u8]) -> io::Result<()> {
    let prefix = format!(".{}.", path.file_name().unwrap_or_default().display());
    let mut file = tempfile::Builder::new().prefix(&prefix).tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Returns whether `path` still refers to the open `file`.
#[cfg(unix)]
pub fn is_same_file(file: &fs::File, path: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| Some(std::os::unix::fs::MetadataExt::ino(&metadata)) == get_file_id(path))
}

#[cfg(windows)]
pub fn is_same_file(_file: &fs::File, path: &Path) -> bool {
    path.exists()
}

pub fn set_modified(path: &Path, time: SystemTime) -> Result<()> {
    Ok(fs::File::options().write(true).open(path)?.set_modified(time)?)
}

pub fn create_private_atomic_options() -> OpenOptions {
    #[cfg_attr(windows, expect(unused_mut))]
    let mut options = AtomicWriteFile::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(
        atomic_write_file::unix::OpenOptionsExt::preserve_mode(&mut options, false),
        0o600,
    );
    options
}

pub fn create_private_open_options() -> fs::OpenOptions {
    #[cfg_attr(windows, expect(unused_mut))]
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

/// Creates a directory that only the user can access. An existing directory keeps its mode, as it may be shared.
pub fn create_private_directory(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let result = fs::create_dir_all(path).and_then(|()| restrict_to_owner(path));
    result.with_context(|| format!("cannot make {}", path.display()))
}

/// Removes all group and other permissions from `path`.
#[cfg(unix)]
pub fn restrict_to_owner(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700)),
    }
}

/// Does nothing, as the user's local data directory is already private on Windows.
#[cfg(windows)]
pub fn restrict_to_owner(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Returns the inode number of `path`. It identifies a file only while that file is open, as inodes are reused.
#[cfg(unix)]
pub fn get_file_id(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

/// Returns a constant if `path` exists, as an open database cannot be deleted or replaced on Windows.
#[cfg(windows)]
pub fn get_file_id(path: &Path) -> Option<u64> {
    path.exists().then_some(0)
}

/// Reads the text at `path`. Of a larger file, reads only the complete lines in the first and last `bytes_per_end`.
pub fn read_head_and_tail(path: &Path, bytes_per_end: u64) -> io::Result<String> {
    let mut file = open(path)?;
    let mut bytes = Vec::new();
    let file_size = file.metadata()?.len();
    let skips_middle = file_size > 2 * bytes_per_end;
    if skips_middle {
        (&file).take(bytes_per_end).read_to_end(&mut bytes)?;
        bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |newline| newline + 1));
        file.seek(io::SeekFrom::Start(file_size - bytes_per_end))?;
    }
    let mut reader = io::BufReader::new(file.take(2 * bytes_per_end));
    if skips_middle {
        reader.skip_until(b'\n')?;
    }
    reader.read_to_end(&mut bytes)?;
    Ok(decode_text(&bytes))
}
