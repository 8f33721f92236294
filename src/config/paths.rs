//! Resolves the paths of the config file, the data directory and the client directories.

use std::{
    collections::HashMap,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use directories::{BaseDirs, ProjectDirs};

use crate::{
    clients::{self, Client, ClientDirectory},
    util::{process, shell},
};

#[derive(Clone, Debug)]
pub struct AppPaths {
    pub config_file: PathBuf,
    pub data_dir: PathBuf,
    /// Each client's primary directory, in the order of `clients::get_all`. The config may list others to watch.
    pub client_directories: Vec<ClientDirectory>,
    /// The client that the command is restricted to, if any.
    pub client: Option<&'static Client>,
}

/// Overrides for the default paths. An empty path, as from an empty environment variable, is ignored.
#[derive(Default)]
pub struct PathOverrides<'a> {
    pub config_file: Option<&'a Path>,
    pub data_dir: Option<&'a Path>,
    pub client_directories: HashMap<&'static Client, &'a Path>,
    pub client: Option<&'static Client>,
}

impl AppPaths {
    pub fn new(overrides: PathOverrides) -> Result<Self> {
        let project_dirs = ProjectDirs::from("", "", "context-watch");
        let default_config_file = project_dirs.as_ref().map(|dirs| dirs.config_dir().join("config.toml"));
        let default_data_dir = project_dirs.as_ref().map(|dirs| dirs.data_local_dir().to_owned());
        let resolve_client_directory = |&client: &&'static Client| {
            // A missing home directory only means that the client has no files, so it is not an error.
            let default_path = get_home_directory().unwrap_or_default().join(client.default_directory);
            let path = resolve_path(
                overrides.client_directories.get(client).copied(),
                Some(default_path),
                client.directory_flag,
            )?;
            Ok(ClientDirectory::new(client, &path))
        };
        Ok(Self {
            config_file: resolve_path(overrides.config_file, default_config_file, "config")?,
            data_dir: resolve_path(overrides.data_dir, default_data_dir, "data-dir")?,
            client_directories: clients::get_all().iter().map(resolve_client_directory).collect::<Result<_>>()?,
            client: overrides.client,
        })
    }

    /// Returns the primary directory of `client`, which contains its user settings.
    pub fn get_client_directory(&self, client: &Client) -> &ClientDirectory {
        self.client_directories
            .iter()
            .find(|directory| directory.client == client)
            .expect("each client has a directory")
    }

    /// Builds a command line that runs this executable with `arguments`.
    ///
    /// The paths are passed as flags, because hooks and the service do not inherit the current environment.
    pub fn build_command(&self, arguments: &[&str]) -> Result<Vec<String>> {
        let path_to_string = |path: &Path| {
            path.to_str().map(str::to_owned).with_context(|| format!("{} is not Unicode", path.display()))
        };
        let program = process::get_executable_path()?;
        ensure!(
            !program.iter().any(|component| component == "_npx"),
            "npx runs this from a cache, which does not last; run `npm install --global context-watch` first"
        );
        let first_client_directory = &self.client_directories[0];
        let path_flags: [(&str, &Path); 3] = [
            ("config", &self.config_file),
            ("data-dir", &self.data_dir),
            (first_client_directory.client.directory_flag, &first_client_directory.path),
        ];
        let mut command = vec![path_to_string(&program)?];
        for (flag, path) in path_flags {
            command.extend([format!("--{flag}"), path_to_string(path)?]);
        }
        command.extend(arguments.iter().map(|&argument| argument.to_owned()));
        Ok(command)
    }

    /// Formats the shell command with which an agent searches its own session.
    pub fn format_recall_command(&self) -> Result<String> {
        Ok(self.format_recall_command_for(&process::get_executable_path()?.to_string_lossy()))
    }

    /// Formats the `recall` command for the executable `program`.
    ///
    /// To keep the command short for the agent, it includes only a non-default data directory. The other paths are in
    /// the database.
    pub fn format_recall_command_for(&self, program: &str) -> String {
        let is_default_data_dir =
            Self::new(PathOverrides::default()).is_ok_and(|defaults| defaults.data_dir == self.data_dir);
        let mut arguments = vec![program.to_owned()];
        if !is_default_data_dir {
            arguments.extend(["--data-dir".to_owned(), self.data_dir.display().to_string()]);
        }
        arguments.extend(["recall".to_owned(), "--here".to_owned()]);
        shell::format_command_line(&arguments)
    }
}

/// Returns `override_path`, or else `default_path`, as an absolute path. If both are missing, the error names `flag`.
fn resolve_path(override_path: Option<&Path>, default_path: Option<PathBuf>, flag: &str) -> Result<PathBuf> {
    let path = override_path.filter(|path| !path.as_os_str().is_empty()).map(expand_home).or(default_path);
    let path = path.with_context(|| format!("there is no home directory; pass --{flag}"))?;
    Ok(path::absolute(path)?)
}

pub fn get_home_directory() -> Option<PathBuf> {
    BaseDirs::new().map(|base| base.home_dir().to_owned())
}

pub fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .and_then(|rest| Some(get_home_directory()?.join(rest)))
        .unwrap_or_else(|| path.to_owned())
}
