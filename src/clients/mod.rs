//! Adapters for the supported clients. Other modules use them through `Client`, and never name a specific client.

pub mod claude;
pub mod client_directory;
pub mod codex;
pub mod environment_cache;
pub mod hook_entries;
pub mod hooks;
pub mod install;
pub mod limit_resolver;
pub mod models;
pub mod normalizer;
pub mod records;
pub mod transcripts;

use std::{
    fmt,
    hash::{Hash, Hasher},
    path::Path,
    sync::OnceLock,
};

pub use client_directory::ClientDirectory;
use serde::{Serialize, Serializer};

use crate::util::time::Millis;

/// The built-in clients. The first is the default.
pub const BUILT_IN: [&Client; 2] = [&claude::CLAUDE_CODE, &codex::CODEX];

static REGISTERED_CLIENTS: OnceLock<Vec<&Client>> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Client {
    /// The identifier in the database, in `--client` and in JSON output.
    pub name: &'static str,
    /// The display name of the program.
    pub product_name: &'static str,
    /// The display name of the program's agent.
    pub agent_name: &'static str,
    /// The default client directory, relative to the user's home directory.
    pub default_directory: &'static str,
    /// The client's environment variable that overrides the directory.
    pub directory_env_var: &'static str,
    /// The context-watch flag that overrides the directory, without the leading dashes.
    pub directory_flag: &'static str,
    /// The shell command that resumes a session when followed by the session id.
    pub resume_command: &'static str,
    /// The shell command that starts a batch run whose output `check` can parse.
    pub batch_command: &'static str,
    /// Advice on ending a compaction loop, in complete sentences.
    pub compaction_loop_advice: &'static str,
    /// The prompt cache lifetime for a response that reports none. `None` if the records do not report cache writes.
    pub default_cache_lifetime: Option<Millis>,
    /// True if the agent can write only inside the project directory.
    pub is_sandboxed: bool,
    /// True if the records that a fork copies get new timestamps.
    pub rewrites_timestamps_on_fork: bool,
    pub locator: &'static dyn client_directory::TranscriptLocator,
    pub parser: &'static dyn records::RecordParser,
    pub limit_resolver: &'static dyn limit_resolver::LimitResolver,
    pub hook_protocol: &'static dyn hooks::HookProtocol,
    pub installer: &'static dyn install::Installer,
}

/// Replaces the built-in clients for this process. Panics if a client has already been looked up.
pub fn register_clients(clients: Vec<&'static Client>) {
    REGISTERED_CLIENTS.set(clients).expect("no client has been looked up yet");
}

pub fn get_all() -> &'static [&'static Client] {
    REGISTERED_CLIENTS.get_or_init(|| BUILT_IN.into())
}

/// Returns the client that a command uses without `--client`.
pub fn get_default() -> &'static Client {
    get_all()[0]
}

pub fn find_by_name(name: &str) -> Option<&'static Client> {
    get_all().iter().copied().find(|client| client.name.eq_ignore_ascii_case(name))
}

/// Returns the client whose transcript naming scheme matches `path`.
///
/// The default client accepts almost any file name, so it is checked last.
pub fn find_by_transcript(path: &Path) -> Option<&'static Client> {
    let file_name = path.file_name()?.to_str()?;
    get_all().iter().copied().rfind(|client| client.locator.parse_session_id(file_name).is_some())
}

/// Formats each client with `format_client` and joins the results, as in "CLAUDE_CONFIG_DIR or CODEX_HOME".
pub fn join_alternatives(format_client: impl Fn(&Client) -> String) -> String {
    get_all().iter().map(|client| format_client(client)).collect::<Vec<_>>().join(" or ")
}

impl Client {
    /// Returns the command-line arguments that select this client. The default client needs none.
    pub fn get_selector_arguments(&self) -> Vec<&'static str> {
        if self == get_default() { Vec::new() } else { vec!["--client", self.name] }
    }

    /// Returns the shell command that runs the context-watch `subcommand` for this client.
    pub fn format_command(&self, subcommand: &str) -> String {
        [vec!["context-watch", subcommand], self.get_selector_arguments()].concat().join(" ")
    }

    /// Returns whether this client has a plugin, which provides `/handoff` and side requests.
    pub fn has_plugin(&self) -> bool {
        self.installer.build_plugin(Path::new(""), &[]).is_some()
    }

    /// Returns the config key that lists this client's directories.
    pub fn get_directories_key(&self) -> String {
        format!("{}_dirs", self.name)
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Client {}

impl Hash for Client {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name.hash(hasher);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.name.fmt(formatter)
    }
}

impl Serialize for Client {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}
