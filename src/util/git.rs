//! Locates Git repositories on disk.

use std::path::{Path, PathBuf};

use super::files;

/// The directories inside a repository in which tools create worktrees.
const WORKTREE_DIRECTORIES: [&str; 4] =
    ["/.claude/worktrees/", r"\.claude\worktrees\", "/.worktrees/", r"\.worktrees\"];

/// Returns the repository's path if `directory` is under one of `WORKTREE_DIRECTORIES`. Does not access the disk.
pub fn strip_worktree_suffix(directory: &str) -> Option<&str> {
    WORKTREE_DIRECTORIES.iter().find_map(|suffix| Some(directory.split_once(suffix)?.0))
}

/// Returns the root of the main checkout that contains `project`, also if `project` is in a linked worktree.
pub fn find_repository_root(project: &Path) -> Option<PathBuf> {
    let checkout_root = project.ancestors().find(|directory| directory.join(".git").exists())?;
    Some(resolve_main_checkout(checkout_root).unwrap_or_else(|| checkout_root.to_owned()))
}

/// Follows the `.git` file of a linked worktree to the main checkout. Returns `None` for any other checkout.
fn resolve_main_checkout(worktree_root: &Path) -> Option<PathBuf> {
    let git_file = files::read_text(&worktree_root.join(".git")).ok()??;
    let git_directory = worktree_root.join(git_file.strip_prefix("gitdir:")?.trim());
    let commondir_file = files::read_text(&git_directory.join("commondir")).ok()??;
    let common_directory = dunce::canonicalize(git_directory.join(commondir_file.trim())).ok()?;
    let is_bare = !common_directory.file_name()?.to_str()?.starts_with('.');
    // A bare repository has no enclosing checkout.
    if is_bare { Some(common_directory) } else { common_directory.parent().map(Path::to_owned) }
}
