//! Finds transcripts on disk and reads their records.

use std::{
    fs::{self, Metadata},
    io,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
    slice,
};

use super::{
    client_directory::{ClientDirectory, TranscriptRoot},
    records::{Record, RecordVisitor, SubAgentRecord},
};
use crate::{
    domain::{
        event::{Event, ParsedRecord},
        session::Session,
    },
    util::{
        content::FileContent,
        files::FileVersion,
        parallel,
        scanner::{JsonString, ScanResult},
        time::Time,
    },
};

/// The path of a transcript, which may no longer exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TranscriptLocation {
    pub client_directory: ClientDirectory,
    pub path: PathBuf,
}

/// A transcript file, with its version at the time it was found.
#[derive(Clone, Debug)]
pub struct Transcript {
    pub session_id: String,
    pub client_directory: ClientDirectory,
    pub path: PathBuf,
    pub file_version: FileVersion,
    /// `None` for the session's main transcript.
    pub sub_agent: Option<SubAgent>,
}

/// A sub-agent is not a session. Its messages belong to the session that started it.
#[derive(Clone, Debug)]
pub struct SubAgent {
    /// Safe to use as a file name.
    pub id: String,
    /// Records with a lower sequence number are copies of the parent's records.
    pub first_original_sequence_number: Option<i64>,
}

pub struct FirstRecord {
    /// Empty if the client's records have no ids.
    pub id: String,
    pub time: Time,
    pub is_compaction: bool,
    pub forked_from: Option<String>,
}

/// The result of a directory scan.
#[derive(Default)]
pub struct TranscriptListing {
    pub transcripts: Vec<Transcript>,
    pub errors: Vec<(PathBuf, io::Error)>,
}

impl ClientDirectory {
    /// Opens the transcript at `path`, preceded by the files that it continues.
    ///
    /// All transcript offsets are relative to the start of this concatenation.
    pub fn open_transcript(&self, path: &Path) -> io::Result<FileContent> {
        FileContent::open(&self.find_preceding_files(path), path)
    }

    /// Returns the files that the transcript at `path` continues, oldest first.
    fn find_preceding_files(&self, path: &Path) -> Vec<PathBuf> {
        let continuation_id = self.parse_continuation_id(path);
        if continuation_id.is_empty() {
            return Vec::new();
        }
        let Some(session_id) = self.parse_session_id(path) else { return Vec::new() };
        let listing = TranscriptListing::scan_sequential(slice::from_ref(self), |id| id == session_id);
        let mut paths: Vec<_> = listing.transcripts.into_iter().map(|transcript| transcript.path).collect();
        paths.retain(|candidate| self.parse_continuation_id(candidate) < continuation_id);
        paths.sort_by(|left, right| {
            (self.parse_continuation_id(left), left).cmp(&(self.parse_continuation_id(right), right))
        });
        paths.dedup_by(|left, right| self.parse_continuation_id(left) == self.parse_continuation_id(right));
        paths
    }

    /// Returns the first value of the string field `name` near the start of the transcript at `path`.
    pub(super) fn read_header_field(&self, path: &Path, name: &str) -> Option<String> {
        const MAX_HEADER_BYTES: u64 = 2 << 10;
        let content = self.open_transcript(path).ok()?;
        let mut header = Vec::new();
        content.read_bytes_from(0).ok()?.take(MAX_HEADER_BYTES).read_to_end(&mut header).ok()?;
        let after_quote = JsonString::from_raw(&header).extract_after(&format!("\"{name}\":"))?.extract_after("\"")?;
        Some(after_quote.extract_between("", "\"")?.decode().into_owned())
    }
}

impl Transcript {
    pub fn from_path(client_directory: &ClientDirectory, path: &Path) -> io::Result<Self> {
        Self::from_metadata(client_directory, path.to_owned(), &fs::metadata(path)?)
    }

    fn from_metadata(client_directory: &ClientDirectory, path: PathBuf, metadata: &Metadata) -> io::Result<Self> {
        let Some(session_id) = client_directory.parse_session_id(&path) else {
            return Err(io::Error::other("not named like a session's transcript"));
        };
        // Opening a FIFO would block indefinitely.
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self {
            session_id: session_id.to_owned(),
            client_directory: client_directory.clone(),
            file_version: FileVersion::from_metadata(metadata),
            path,
            sub_agent: None,
        })
    }

    /// Returns the transcript at `path`, in the client directory of `session`.
    pub fn from_session(session: &Session, path: &Path) -> io::Result<Self> {
        let Some(client_directory) = ClientDirectory::from_session(session) else {
            return Err(io::Error::other(format!("this release does not know the client {:?}", session.client)));
        };
        Self::from_path(&client_directory, path)
    }

    /// Returns `None` if the file no longer exists.
    pub fn from_sub_agent(
        client_directory: &ClientDirectory,
        session_id: &str,
        sub_agent: SubAgent,
        path: PathBuf,
    ) -> Option<Self> {
        Some(Self {
            session_id: session_id.to_owned(),
            client_directory: client_directory.clone(),
            file_version: FileVersion::from_path(&path)?,
            path,
            sub_agent: Some(sub_agent),
        })
    }

    pub fn open_content(&self) -> io::Result<FileContent> {
        self.client_directory.open_transcript(&self.path)
    }

    /// Calls `visit` with each record on `line`, which must be a line of this transcript.
    pub fn parse_line<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) {
        let Some(error_index) = self.parse_records(line, visit).error_offset else { return };
        // A crash can truncate a record, and the next record then follows on the same line.
        let prefix = self.client_directory.client.parser.get_record_prefix();
        let next_index = memchr::memmem::rfind(line, prefix).filter(|&index| index > error_index && !prefix.is_empty());
        if let Some(next_index) = next_index {
            self.parse_records(&line[next_index..], &mut |record, start| visit(record, next_index + start));
        }
    }

    fn parse_records<'a>(&self, line: &'a [u8], visit: RecordVisitor<'_, 'a>) -> ScanResult {
        let parser = self.client_directory.client.parser;
        let Some(SubAgent { first_original_sequence_number: first_original_record, .. }) = self.sub_agent else {
            return parser.parse_line(line, visit);
        };
        parser.parse_sub_agent_line(line, &mut |record, start| {
            let is_original = first_original_record.is_none()
                || record
                    .to_parsed_record()
                    .is_some_and(|parsed_record| parsed_record.sequence_number >= first_original_record);
            if is_original {
                visit(&SubAgentRecord(record), start);
            }
        })
    }

    pub fn to_location(&self) -> TranscriptLocation {
        TranscriptLocation { client_directory: self.client_directory.clone(), path: self.path.clone() }
    }

    /// Calls `visit` with each record, and its byte offset, on the lines that start within `byte_range`.
    pub fn for_each_record(&self, byte_range: Range<u64>, mut visit: impl FnMut(&dyn Record, u64)) -> io::Result<()> {
        self.find_map_record(byte_range, |record, offset| {
            visit(record, offset);
            None::<()>
        })?;
        Ok(())
    }

    /// Visits records like `for_each_record`, and returns the first `Some` that `map_record` returns.
    pub fn find_map_record<T>(
        &self,
        byte_range: Range<u64>,
        mut map_record: impl FnMut(&dyn Record, u64) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let mut lines = self.open_content()?.read_lines_from(byte_range.start)?;
        let mut result = None;
        while result.is_none()
            && let Some(line) = lines.next_line()?
            && line.start_offset < byte_range.end
        {
            self.parse_line(line.bytes.unwrap_or_default(), &mut |record, start| {
                if result.is_none() {
                    result = map_record(record, line.start_offset + start as u64);
                }
            });
        }
        Ok(result)
    }

    /// Returns the byte offset at which the next record will start.
    pub fn get_end_offset(&self) -> io::Result<u64> {
        self.open_content()?.compute_size()
    }

    /// Returns the first record that has a timestamp.
    pub fn read_first_record(&self) -> Option<FirstRecord> {
        const MAX_SEARCH_BYTES: u64 = 256 << 10;
        let to_first_record = |record: ParsedRecord| {
            Some(FirstRecord {
                id: record.id.map(|id| id.decode().into_owned()).unwrap_or_default(),
                time: record.timestamp?,
                is_compaction: matches!(record.event, Event::Compaction(_)),
                forked_from: record.metadata.forked_from.map(|id| id.decode().into_owned()),
            })
        };
        self.find_map_record(0..MAX_SEARCH_BYTES, |record, _| record.to_parsed_record().and_then(to_first_record))
            .ok()?
    }

    /// Returns the latest timestamp of any record before `offset`. Timestamps are not monotonic.
    pub fn find_latest_time(&self, offset: u64) -> Option<Time> {
        let mut latest_time = None;
        _ = self.for_each_record(0..offset, |record, _| {
            let time = record.to_parsed_record().and_then(|parsed_record| parsed_record.timestamp);
            latest_time = latest_time.max(time);
        });
        latest_time
    }
}

impl TranscriptListing {
    /// Lists all transcripts. Reading file metadata dominates a query's time, so directories are scanned in parallel.
    pub fn scan_parallel(client_directories: &[ClientDirectory]) -> Self {
        let mut listing = Self::default();
        let directories = listing.list_all_transcript_directories(client_directories);
        let partial_listings = parallel::run_with_thread_state(
            &directories,
            Self::default,
            |partial_listing, (client_directory, directory)| {
                partial_listing.scan_directory(client_directory, directory, |_| true)
            },
        );
        for partial_listing in partial_listings {
            listing.transcripts.extend(partial_listing.transcripts);
            listing.errors.extend(partial_listing.errors);
        }
        listing
    }

    /// Returns the most recently modified transcript of the session `session_id`.
    pub fn find_transcript(client_directories: &[ClientDirectory], session_id: &str) -> Option<Transcript> {
        let listing = Self::scan_sequential(client_directories, |id| id == session_id);
        listing.transcripts.into_iter().max_by_key(|transcript| transcript.file_version.modified_nanos)
    }

    /// Lists the transcripts whose session id satisfies `is_included`.
    ///
    /// This is slower than `scan_parallel`, but uses less CPU time and memory.
    pub fn scan_sequential(client_directories: &[ClientDirectory], is_included: impl Fn(&str) -> bool) -> Self {
        let mut listing = Self::default();
        for (client_directory, directory) in listing.list_all_transcript_directories(client_directories) {
            listing.scan_directory(client_directory, &directory, &is_included);
        }
        listing
    }

    fn list_all_transcript_directories<'a>(
        &mut self,
        client_directories: &'a [ClientDirectory],
    ) -> Vec<(&'a ClientDirectory, PathBuf)> {
        let mut directories = Vec::new();
        for client_directory in client_directories {
            for root in client_directory.list_roots() {
                directories
                    .extend(self.list_transcript_directories(&root).into_iter().map(|path| (client_directory, path)));
            }
        }
        directories
    }

    /// Returns the directories under `root` that directly contain transcripts.
    pub fn list_transcript_directories(&mut self, root: &TranscriptRoot) -> Vec<PathBuf> {
        let mut directories = vec![root.path.clone()];
        for _ in 0..root.depth {
            directories = directories.iter().flat_map(|directory| self.list_subdirectories(directory)).collect();
        }
        directories
    }

    pub fn list_subdirectories(&mut self, directory: &Path) -> Vec<PathBuf> {
        self.read_directory(directory).map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }

    /// Adds the transcripts in `directory` whose session id satisfies `is_included`.
    pub fn scan_directory(
        &mut self,
        client_directory: &ClientDirectory,
        directory: &Path,
        is_included: impl Fn(&str) -> bool,
    ) {
        for entry in self.read_directory(directory) {
            let path = entry.path();
            if !client_directory.parse_session_id(&path).is_some_and(&is_included) {
                continue;
            }
            let result = entry.metadata().and_then(|metadata| {
                // On Windows, a directory entry's metadata can be stale while the file is open.
                if metadata.is_symlink() || cfg!(windows) {
                    Transcript::from_path(client_directory, &path)
                } else {
                    Transcript::from_metadata(client_directory, path, &metadata)
                }
            });
            match result {
                Ok(transcript) => self.transcripts.push(transcript),
                Err(error) => self.record_error(&entry.path(), error),
            }
        }
    }

    /// Returns the readable entries of `directory`, and records the error if it cannot be opened.
    fn read_directory(&mut self, directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let entries = match fs::read_dir(directory) {
            Ok(entries) => Some(entries),
            Err(error) => {
                self.record_error(directory, error);
                None
            }
        };
        entries.into_iter().flatten().flatten()
    }

    /// Records `error` unless it is `NotFound`, which is expected because files can be deleted during a scan.
    fn record_error(&mut self, path: &Path, error: io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.errors.push((path.to_owned(), error));
        }
    }
}
