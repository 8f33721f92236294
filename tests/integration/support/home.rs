//! A temporary home directory, in which the binary runs with a cleared environment.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rusqlite::{Connection, types::Value as SqlValue};
use serde_json::Value;
use tempfile::TempDir;

use super::{Transcript, assert_json_includes, wait_until};

pub const BINARY_PATH: &str = env!("CARGO_BIN_EXE_context-watch");

pub struct TestHome {
    _temporary_directory: TempDir,
    pub binary_path: PathBuf,
    pub root_directory: PathBuf,
    pub claude_directory: PathBuf,
    pub codex_directory: PathBuf,
    pub project_directory: PathBuf,
    pub data_directory: PathBuf,
    pub config_path: PathBuf,
    /// The complete environment of every child process.
    pub env: BTreeMap<&'static str, OsString>,
    /// If set, `run_hook` does not panic when the hook logs an error.
    pub allows_hook_failure: bool,
}

pub struct CommandOutput {
    /// The exit code, or -1 if a signal terminated the process.
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A child process that is killed on drop.
pub struct ChildGuard(pub Child);

impl TestHome {
    pub fn new() -> Self {
        Self::with_directory_name("home")
    }

    pub fn with_directory_name(directory_name: &str) -> Self {
        let temporary_directory = tempfile::tempdir().unwrap();
        let root_directory = dunce::canonicalize(temporary_directory.path()).unwrap().join(directory_name);
        let claude_directory = root_directory.join("claude");
        let codex_directory = root_directory.join("codex");
        let project_directory = root_directory.join("shop");
        let data_directory = root_directory.join("data").join("context-watch");
        let config_path = root_directory.join("config").join("context-watch").join("config.toml");
        fs::create_dir_all(&project_directory).unwrap();
        let mut env = BTreeMap::from([
            ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
            ("HOME", root_directory.clone().into()),
            ("CLAUDE_CONFIG_DIR", claude_directory.clone().into()),
            ("CODEX_HOME", codex_directory.clone().into()),
            ("XDG_CONFIG_HOME", root_directory.join("config").into()),
            ("XDG_DATA_HOME", root_directory.join("data").into()),
            // Without this, the D-Bus library falls back to the real user's session bus.
            ("XDG_RUNTIME_DIR", root_directory.join("run").into()),
            ("TZ", "UTC".into()),
        ]);
        if !cfg!(target_os = "linux") {
            env.insert("CONTEXT_WATCH_CONFIG", config_path.clone().into());
            env.insert("CONTEXT_WATCH_DATA_DIR", data_directory.clone().into());
            if let Some(system_root) = std::env::var_os("SystemRoot") {
                env.insert("SystemRoot", system_root);
            }
        }
        Self {
            _temporary_directory: temporary_directory,
            binary_path: BINARY_PATH.into(),
            root_directory,
            claude_directory,
            codex_directory,
            project_directory,
            data_directory,
            config_path,
            env,
            allows_hook_failure: false,
        }
    }

    /// Returns the transcript writer of a new Claude Code session in the project directory.
    pub fn create_session(&self) -> Transcript {
        Transcript::new(&self.claude_directory, &self.project_directory)
    }

    /// Writes `content` to `path`, which is absolute or relative to the root directory. Returns the absolute path.
    pub fn write_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root_directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // The rename is atomic, so a running daemon never reads a partial file.
        let temporary_path = path.with_extension("new");
        fs::write(&temporary_path, content).unwrap();
        fs::rename(&temporary_path, &path).unwrap();
        path
    }

    /// Returns the content of `path`, or an empty string if the file cannot be read.
    pub fn read_file(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root_directory.join(path)).unwrap_or_default()
    }

    pub fn write_config(&self, toml: &str) {
        self.write_file(&self.config_path, toml);
    }

    pub fn write_claude_settings(&self, settings: Value) {
        self.write_file("claude/settings.json", settings.to_string());
    }

    /// Returns a command that runs `program` in the project directory, with only the variables in `self.env`.
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project_directory).stdin(Stdio::null());
        command
    }

    pub fn run_cli(&self, args: &[&str]) -> CommandOutput {
        self.run_cli_with_stdin(args, "")
    }

    pub fn run_cli_with_stdin(&self, args: &[&str], stdin: &str) -> CommandOutput {
        CommandOutput::capture(self.build_command(&self.binary_path).args(args), stdin)
    }

    /// Runs the binary with `args`, asserts exit code 0, and returns stdout.
    #[track_caller]
    pub fn run_cli_ok(&self, args: &[&str]) -> String {
        self.run_cli(args).expect_success()
    }

    /// Runs the binary with `args`, asserts exit code 1, and returns stderr.
    #[track_caller]
    pub fn run_cli_expect_error(&self, args: &[&str]) -> String {
        let output = self.run_cli(args);
        assert_eq!(output.exit_code, 1, "{}{}", output.stdout, output.stderr);
        output.stderr
    }

    /// Runs the binary with `args` and `--json`, asserts exit code 0, and parses stdout.
    #[track_caller]
    pub fn run_cli_json(&self, args: &[&str]) -> Value {
        let stdout = self.run_cli_ok(&[args, &["--json"]].concat());
        serde_json::from_str(&stdout).unwrap()
    }

    /// Flushes `session`, and asserts that its row in `status --json` includes `expected_fields`.
    #[track_caller]
    pub fn assert_status(&self, session: &mut Transcript, expected_fields: Value) {
        session.flush();
        let status = self.run_cli_json(&["status", &session.id]);
        assert_json_includes(&status["sessions"][0], expected_fields);
    }

    #[track_caller]
    pub fn assert_compactions(&self, expected_rows: Value) {
        assert_json_includes(&self.run_cli_json(&["compactions"])["compactions"], expected_rows);
    }

    /// Runs `query` directly on the database. Unlike a CLI command, this imports no transcript.
    pub fn execute_sql(&self, query: &str) -> Vec<Vec<SqlValue>> {
        query_database(&self.data_directory, query)
    }

    /// Holds the database's write lock until the returned connection is dropped.
    pub fn lock_database(&self) -> Connection {
        let connection = Connection::open(self.data_directory.join("ledger.db")).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        connection
    }

    /// Replaces the database with a file that SQLite cannot read.
    pub fn corrupt_database(&self) {
        self.write_file(self.data_directory.join("ledger.db"), "damage".repeat(99));
        _ = fs::remove_file(self.data_directory.join("ledger.db-wal"));
    }

    pub fn spawn_daemon(&self) -> ChildGuard {
        self.spawn_daemon_with_command(self.build_command(&self.binary_path).arg("run"))
    }

    /// Spawns `command` with stderr appended to the daemon log, and waits for the daemon's startup message.
    pub fn spawn_daemon_with_command(&self, command: &mut Command) -> ChildGuard {
        let log_file = File::options().create(true).append(true).open(self.root_directory.join("daemon.log")).unwrap();
        let count_startups = || self.read_daemon_log().matches("watching ").count();
        let previous_startup_count = count_startups();
        let daemon = ChildGuard(command.stderr(log_file).spawn().unwrap());
        wait_until("the daemon to start", || count_startups() > previous_startup_count);
        daemon
    }

    pub fn read_daemon_log(&self) -> String {
        self.read_file("daemon.log")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.read_daemon_log().contains(text));
    }
}

#[cfg(target_os = "linux")]
impl TestHome {
    /// Installs the shell `script` as the program `name`, first on the PATH. Returns the program's path.
    pub fn install_stub_program(&mut self, name: &str, script: &str) -> PathBuf {
        let script_path = self.write_file("script", format!("#!/bin/sh\n{script}\n"));
        let program_path = self.root_directory.join("bin").join(name);
        self.install_executable(&script_path, &program_path);
        self.env.insert("PATH", format!("{}/bin:/usr/bin:/bin", self.root_directory.display()).into());
        program_path
    }

    /// Copies `source_path` to `target_path` as an executable.
    ///
    /// A subprocess makes the copy. If this process opened the file for writing while another test forked, the child
    /// would inherit the descriptor, and executing the file would fail with `ETXTBSY`.
    pub fn install_executable(&self, source_path: &Path, target_path: &Path) {
        CommandOutput::capture(self.build_command("/usr/bin/install").arg("-D").args([source_path, target_path]), "")
            .expect_success();
    }
}

impl Drop for TestHome {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.read_daemon_log());
        }
    }
}

/// Runs `query` on the database in `data_directory` with foreign keys disabled, and returns all rows.
pub fn query_database(data_directory: &Path, query: &str) -> Vec<Vec<SqlValue>> {
    let connection = Connection::open(data_directory.join("ledger.db")).unwrap();
    _ = connection.pragma_update(None, "foreign_keys", false);
    let mut statement = connection.prepare(query).unwrap();
    let column_count = statement.column_count();
    let rows = statement.query_map([], |row| (0..column_count).map(|index| row.get(index)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

/// Maps every path under `directory` to the file content. A subdirectory has empty content.
pub fn read_directory_tree(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    let mut pending_directories = vec![directory.to_owned()];
    while let Some(directory) = pending_directories.pop() {
        let Ok(entries) = fs::read_dir(directory) else { continue };
        for entry in entries {
            let path = entry.unwrap().path();
            if path.is_dir() {
                pending_directories.push(path.clone());
            }
            let content = fs::read(&path).unwrap_or_default();
            files.insert(path, content);
        }
    }
    files
}

/// Returns all rows that a transcript import writes, without the row ids, which depend on the import order.
pub fn dump_imported_rows(data_directory: &Path) -> Vec<Vec<SqlValue>> {
    // `listed` is true if the session has a response or a compaction. `write_1h` and `write_5m` are cache write tokens
    // by cache lifetime. `surplus` is the number of tokens that the client counts in addition to the context.
    let queries = [
        "SELECT name, listed, batch, state, position, fingerprint, records, unreadable
         FROM sessions JOIN cursors ON session = id ORDER BY name",
        "SELECT name, seq, key, cycle, at, model, version, effort, speed, input, cache_write, cache_read, output,
                write_1h, write_5m, cache_lifetime, wait, duration, tool, surplus
         FROM responses JOIN sessions ON sessions.id = session JOIN setups ON setups.id = setup ORDER BY name, seq",
        "SELECT name, key, cycle, original, at, detected_by, trigger, idle, duration, before, after, summary, dropped
         FROM compactions JOIN sessions ON sessions.id = session ORDER BY name, cycle",
    ];
    queries.iter().flat_map(|query| query_database(data_directory, query)).collect()
}

impl CommandOutput {
    /// Runs `command` to completion with `stdin` as its input.
    pub fn capture(command: &mut Command, stdin: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The write fails if the command exits without reading its input.
        _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        let output = child.wait_with_output().unwrap();
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Asserts exit code 0, and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.exit_code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

#[cfg(unix)]
impl ChildGuard {
    pub fn send_signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
