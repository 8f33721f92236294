//! Derives project names from directory paths, and matches directories against a project filter.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

const PATH_SEPARATORS: [char; 2] = ['/', '\\'];

/// Returns the shortest suffix of `path` that has at least `min_component_count` components and contains a letter.
///
/// A directory name such as `3` is uninformative, so its parent is included.
fn get_path_suffix(path: &str, min_component_count: usize) -> &str {
    let path = path.trim_end_matches(PATH_SEPARATORS);
    if path.is_empty() {
        return "/";
    }
    path.rmatch_indices(PATH_SEPARATORS)
        .map(|(separator_index, _)| &path[separator_index + 1..])
        .skip(min_component_count - 1)
        .find(|suffix| suffix.contains(char::is_alphabetic))
        .unwrap_or(path)
}

pub fn get_project_name(project_path: &str) -> &str {
    get_path_suffix(project_path, 1)
}

/// Returns whether `filter` is `directory`, one of its ancestors, or its trailing components in any letter case.
pub fn matches_project_filter(directory: &str, filter: &str) -> bool {
    if Path::new(directory).starts_with(filter) {
        return true;
    }
    let suffix = filter.trim_end_matches(PATH_SEPARATORS).to_lowercase();
    directory
        .to_lowercase()
        .strip_suffix(&suffix)
        .is_some_and(|prefix| prefix.is_empty() || prefix.ends_with(PATH_SEPARATORS))
}

/// Maps each project path to its shortest suffix that is unique among the projects.
pub struct ProjectNames<'a>(HashMap<&'a str, &'a str>);

impl<'a> ProjectNames<'a> {
    pub fn from_paths(project_paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut unnamed_paths: HashSet<&str> = project_paths.into_iter().collect();
        let mut names = HashMap::new();
        let mut component_count = 0;
        while !unnamed_paths.is_empty() {
            component_count += 1;
            let mut paths_by_suffix = HashMap::<&str, Vec<&str>>::new();
            for path in unnamed_paths.drain() {
                paths_by_suffix.entry(get_path_suffix(path, component_count)).or_default().push(path);
            }
            for (suffix, paths) in paths_by_suffix {
                let is_unique = paths.len() == 1;
                for path in paths {
                    // Paths that differ only in trailing separators never get unique suffixes.
                    if is_unique || component_count > path.len() {
                        names.insert(path, suffix);
                    } else {
                        unnamed_paths.insert(path);
                    }
                }
            }
        }
        Self(names)
    }

    pub fn get_name(&self, project_path: Option<&str>) -> Option<&'a str> {
        self.0.get(project_path?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_project_by_shortest_unique_suffix() {
        let paths = ["/a/x/cli", "/b/y/cli", "/c/y/cli", "/a/shop/", "/a/wt/3", r"C:\work\blog"];

        let names = ProjectNames::from_paths(paths);

        let expected = ["x/cli", "b/y/cli", "c/y/cli", "shop", "wt/3", "blog"];
        assert_eq!(paths.map(|path| names.get_name(Some(path)).unwrap()), expected);
    }

    #[test]
    fn filter_matches_trailing_components_or_ancestor_path() {
        for filter in ["shop", "Shop", "dev/shop", "/home/dev", "/home/dev/shop/"] {
            assert!(matches_project_filter("/home/dev/shop", filter), "{filter}");
        }
        for filter in ["sho", "hop", "dev", "/home/dev/sh"] {
            assert!(!matches_project_filter("/home/dev/shop", filter), "{filter}");
        }
    }
}
