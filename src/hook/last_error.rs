//! Stores the hook's latest error for `doctor`, as a hook never reports errors in the conversation.

use std::path::Path;

use crate::util::{
    files::{self, FileVersion},
    time::Time,
};

const FILE_NAME: &str = "hook-problem.txt";

/// Replaces the stored error with `message`. A write error is ignored, as it cannot be reported anywhere.
pub fn save(data_dir: &Path, message: &str) {
    if files::create_private_directory(data_dir).is_ok() {
        _ = files::write_private(&data_dir.join(FILE_NAME), message);
    }
}

/// Returns the time and the message of the stored error.
pub fn load(data_dir: &Path) -> Option<(Time, String)> {
    let path = data_dir.join(FILE_NAME);
    let recorded_at = FileVersion::from_path(&path)?.modified_at();
    let message = files::read_text(&path).ok()??;
    Some((recorded_at, message))
}
