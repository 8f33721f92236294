//! Keeps a copy of the last valid config as a fallback.
//!
//! The hook and the daemon must run even if the config is invalid. With the defaults, they would use the wrong
//! handoff path and the wrong channels.

use anyhow::Result;

use super::{AppPaths, Config};
use crate::util::files;

const LAST_VALID_FILE_NAME: &str = "last-good-config.toml";

impl Config {
    /// Loads the config and saves a copy. If the config is invalid, appends the error to `errors` and loads the copy.
    pub fn load_with_fallback(paths: &AppPaths, errors: &mut Vec<anyhow::Error>) -> Result<Self> {
        let copy_path = paths.data_dir.join(LAST_VALID_FILE_NAME);
        let last_valid_text = files::read_text(&copy_path).ok().flatten();
        let current_text = files::read_text(&paths.config_file).map(Option::unwrap_or_default);
        match current_text.and_then(|text| Ok((Self::parse(text.clone(), paths)?, text))) {
            Ok((config, text)) => {
                if Some(&text) != last_valid_text.as_ref() {
                    let result = files::create_private_directory(&paths.data_dir)
                        .and_then(|()| files::write_private(&copy_path, text));
                    errors.extend(result.err());
                }
                Ok(config)
            }
            Err(error) => {
                errors.push(error);
                Self::load_last_valid(paths)
            }
        }
    }

    /// Returns the config that applies while the config file has an error.
    ///
    /// Side requests are disabled, as they cost money and the invalid edit may have been meant to disable them.
    pub fn load_last_valid(paths: &AppPaths) -> Result<Self> {
        let text = files::read_text(&paths.data_dir.join(LAST_VALID_FILE_NAME)).ok().flatten().unwrap_or_default();
        let mut config = Self::parse(text, paths)?;
        config.handoff.side_requests_enabled = false;
        config.handoff.instant_compaction_enabled = false;
        Ok(config)
    }

    /// Returns whether a copy of a valid config exists in the data directory.
    pub fn has_last_valid_copy(paths: &AppPaths) -> bool {
        paths.data_dir.join(LAST_VALID_FILE_NAME).exists()
    }
}
