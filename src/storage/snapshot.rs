//! Compressed copies of transcripts, within a total size budget.

use std::{
    cmp::Reverse,
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};

use super::session_directory::SNAPSHOT_EXTENSION;
use crate::{
    clients::{
        self, Client, ClientDirectory,
        normalizer::{Normalizer, SecretLearningScope},
    },
    config::HandoffConfig,
    redaction,
    util::{
        files::{self, FileVersion},
        lines::LineReader,
    },
};

/// Returns the snapshots in all session directories under `handoffs_directory`.
fn list_snapshots(handoffs_directory: &Path) -> Vec<(PathBuf, FileVersion)> {
    let list_paths =
        |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let suffix = format!(".{SNAPSHOT_EXTENSION}");
    list_paths(handoffs_directory)
        .flat_map(|session_directory| list_paths(&session_directory))
        .filter(|path| path.to_string_lossy().ends_with(&suffix))
        .filter_map(|path| Some((path.clone(), FileVersion::from_path(&path)?)))
        .collect()
}

/// Opens the snapshot at `path`, and returns its lines from the uncompressed byte `offset`.
pub fn open_lines_at(path: &Path, offset: u64) -> io::Result<LineReader> {
    let mut stream = MultiGzDecoder::new(fs::File::open(path)?);
    io::copy(&mut (&mut stream).take(offset), &mut io::sink())?;
    Ok(LineReader::from_stream(stream, offset))
}

/// Returns the first client whose parser finds a message in the snapshot at `path`.
///
/// The database is not used, as a snapshot can outlive its session's rows.
pub fn detect_client(path: &Path) -> Option<&'static Client> {
    let mut lines = open_lines_at(path, 0).ok()?;
    loop {
        let line = lines.next_line().ok()??.bytes.unwrap_or_default();
        for &client in clients::get_all() {
            let mut has_message = false;
            client.parser.parse_line(line, &mut |record, _| record.for_each_part(&mut |_| has_message = true));
            if has_message {
                return Some(client);
            }
        }
    }
}

/// Writes a redacted, compressed copy of the lines that `open_lines` yields. It replaces `path` once it is committed.
pub(super) fn write_redacted_copy(
    client: Option<&Client>,
    open_lines: impl Fn() -> io::Result<LineReader>,
    path: &Path,
) -> Result<AtomicWriteFile> {
    // A secret may be repeated before the text that identifies it, so the first pass only collects secrets.
    let mut normalizer = Normalizer::new(SecretLearningScope::AllItems);
    let mut lines = open_lines()?;
    while let (Some(client), Some(line)) = (client, lines.next_line()?) {
        client
            .parser
            .parse_line(line.bytes.unwrap_or_default(), &mut |record, _| normalizer.normalize(record, &mut |_, _| {}));
    }
    let mut compressed = GzEncoder::new(files::create_private_atomic_options().open(path)?, Compression::fast());
    let mut lines = open_lines()?;
    while let Some(line) = lines.next_line()? {
        let text = String::from_utf8_lossy(line.bytes.unwrap_or_default());
        compressed.write_all(redaction::redact_record(&text, &normalizer.redactor).as_bytes())?;
        compressed.write_all(if line.is_terminated { b"\n" } else { b"" })?;
    }
    let mut file = compressed.finish()?;
    file.flush()?;
    Ok(file)
}

/// Saves a snapshot of `transcript_path` at `snapshot_path`, and deletes the oldest snapshots that exceed the budget.
pub fn save(
    client_directory: &ClientDirectory,
    transcript_path: &Path,
    snapshot_path: &Path,
    settings: &HandoffConfig,
) -> Result<()> {
    let budget_bytes = i64::from(settings.snapshot_budget_mb) * 1_000_000;
    let write_snapshot = || {
        let open_lines = || client_directory.open_transcript(transcript_path)?.read_lines_from(0);
        let file = write_redacted_copy(Some(client_directory.client), open_lines, snapshot_path)?;
        ensure!(file.metadata()?.len() as i64 <= budget_bytes, "it alone is over snapshot_budget_mb");
        Ok(file.commit()?)
    };
    write_snapshot().with_context(|| format!("kept no snapshot of {}", transcript_path.display()))?;

    // The new snapshot sorts first, and the others from newest to oldest.
    let mut snapshots = list_snapshots(&settings.directory);
    snapshots.sort_by_key(|(path, version)| (path != snapshot_path, Reverse(version.modified_nanos)));
    let mut total_bytes = 0;
    for (path, version) in snapshots {
        total_bytes += version.size;
        if total_bytes > budget_bytes {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
