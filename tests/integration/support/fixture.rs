//! Loads `tests/fixtures/data-0.4.0`: a home directory in which release 0.4.0 ran in March 2025.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use jiff::Timestamp;

use super::{TestHome, Transcript};

// The ids of the fixture's sessions.

/// Forgotten with `--before 2025-03-04T09:02:52.500Z`. "heron" and "egret" precede the cutoff, and "stork" follows it.
pub const PARTLY_FORGOTTEN_ID: &str = "01010101-0000-4000-8000-000000000000";
/// Forgotten entirely, with its title "Pelican rollout".
pub const FORGOTTEN_ID: &str = "02020202-0000-4000-8000-000000000000";
/// Has two compactions, and a handoff in each of its three cycles.
pub const MULTI_CYCLE_ID: &str = "03030303-0000-4000-8000-000000000000";
/// Forked from `MULTI_CYCLE_ID` after that session's last handoff.
pub const FORK_ID: &str = "04040404-0000-4000-8000-000000000000";
/// Has a handoff from a side request, and a sub-agent that compacted.
pub const SIDE_REQUEST_ID: &str = "05050505-0000-4000-8000-000000000000";
/// Has a snapshot, which is the only stored copy of the word "walrus".
pub const SNAPSHOT_ID: &str = "06060606-0000-4000-8000-000000000000";
/// Has compacted, and page 1 of its restored context was rendered but not delivered.
pub const UNDELIVERED_PAGE_ID: &str = "07070707-0000-4000-8000-000000000000";
/// Has compacted with no `SessionStart` hook call, and its side request got no reply.
pub const PENDING_RESTORE_ID: &str = "08080808-0000-4000-8000-000000000000";
/// Ended by a `/clear`, and has no successor session.
pub const CLEARED_ID: &str = "09090909-0000-4000-8000-000000000000";
/// Ended by `/handoff` and `/clear`.
pub const PREDECESSOR_ID: &str = "0a0a0a0a-0000-4000-8000-000000000000";
/// Continues `PREDECESSOR_ID`.
pub const SUCCESSOR_ID: &str = "0b0b0b0b-0000-4000-8000-000000000000";
/// A `claude -p` run.
pub const BATCH_ID: &str = "0c0c0c0c-0000-4000-8000-000000000000";
/// A Codex session with one compaction, and a draft of its second handoff in the project `blog`.
pub const CODEX_ID: &str = "c0dec0de-0000-7000-8000-000000000000";

const ROOT_PLACEHOLDER: &str = "{{ROOT}}";
/// The length of a transcript record that contains the root path. Padding keeps the stored byte offsets valid.
const PADDED_RECORD_BYTES: usize = 1024;

impl TestHome {
    /// Creates a temporary home with the fixture's database, data files, config, transcripts and mtimes.
    pub fn from_release_0_4_0() -> Self {
        let home = Self::from_format_4_database();
        let fixture_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/data-0.4.0");
        let mtimes: BTreeMap<String, Timestamp> =
            serde_json::from_str(include_str!("../../fixtures/data-0.4.0/mtimes.json")).unwrap();
        for (relative_path, mtime) in mtimes {
            let source = fixture_directory.join("home").join(relative_path.replace(".gitignore", "_gitignore"));
            let content = match source.extension().and_then(|extension| extension.to_str()) {
                Some("gz") => fs::read(&source).unwrap(),
                Some("jsonl") => home.expand_transcript_template(&fs::read_to_string(&source).unwrap()).into_bytes(),
                _ => fs::read_to_string(&source)
                    .unwrap()
                    .replace(ROOT_PLACEHOLDER, &home.format_root_path())
                    .into_bytes(),
            };
            let target = home.write_file(relative_path, content);
            let mtime = UNIX_EPOCH + Duration::from_millis(mtime.as_millisecond().unsigned_abs());
            File::options().write(true).open(target).unwrap().set_modified(mtime).unwrap();
        }
        home
    }

    /// Creates a temporary home that contains only the database in `ledger-4.sql`.
    pub fn from_format_4_database() -> Self {
        let home = Self::new();
        fs::create_dir_all(&home.data_directory).unwrap();
        let escaped_root = home.format_root_path().replace('\'', "''");
        let dump = include_str!("../../fixtures/ledger-4.sql").replace(ROOT_PLACEHOLDER, &escaped_root);
        let connection = rusqlite::Connection::open(home.data_directory.join("ledger.db")).unwrap();
        connection.execute_batch(&format!("PRAGMA journal_mode = WAL; {dump}")).unwrap();
        home
    }

    /// Returns a writer that appends records, at the current time, to the fixture's Claude Code session `session_id`.
    pub fn resume_fixture_session(&self, session_id: &str) -> Transcript {
        let mut session = self.create_session();
        session.id = session_id.to_owned();
        session.path =
            self.claude_directory.join("projects").join("-home-dev-shop").join(format!("{session_id}.jsonl"));
        let content = fs::read_to_string(&session.path).unwrap();
        let last_record: serde_json::Value = serde_json::from_str(content.lines().last().unwrap()).unwrap();
        session.head_uuid = last_record["uuid"].as_str().map(str::to_owned);
        session.set_common_field("sessionId", session_id).set_common_field("cwd", "/home/dev/shop");
        session
    }

    /// Returns the root path with forward slashes, which need no escaping in JSON or TOML.
    pub fn format_root_path(&self) -> String {
        self.root_directory.to_str().unwrap().replace('\\', "/")
    }

    fn expand_transcript_template(&self, template: &str) -> String {
        let mut transcript = String::new();
        for line in template.lines() {
            let record = line.replace(ROOT_PLACEHOLDER, &self.format_root_path());
            transcript += &record;
            if line.contains(ROOT_PLACEHOLDER) {
                let padding = PADDED_RECORD_BYTES.checked_sub(record.len());
                transcript += &" ".repeat(padding.expect("the record with the root path exceeds PADDED_RECORD_BYTES"));
            }
            transcript.push('\n');
        }
        transcript
    }
}
