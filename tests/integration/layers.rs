//! A module imports only from lower layers. `docs/architecture.md` gives the reasons.

use std::{fs, path::Path};

const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// The top-level modules, lowest layer first.
const LAYERS: [&[&str]; 12] = [
    &["util"],
    &["domain", "redaction"],
    &["clients", "db", "condense", "channels"],
    &["config"],
    &["ingest", "storage"],
    &["status", "search"],
    &["reports"],
    &["hook", "ui"],
    &["daemon"],
    &["install", "deletion"],
    &["doctor"],
    &["cli"],
];
/// For each module, the calls and types that its code must not contain.
const BANNED_NAMES: &[(&str, &[&str])] = &[
    ("domain", &["fs::", "Time::now", "rusqlite"]),
    ("condense", &["fs::", "Time::now"]),
    ("status", &["Time::now", "rusqlite", ".write(", ".update_"]),
    ("reports", &["Time::now", "rusqlite", ".write(", ".update_"]),
    ("ui", &["Database", "rusqlite"]),
    ("daemon", &["rusqlite"]),
];

/// Returns the Rust code in the file or directory `path`, without comment lines.
fn read_code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| read_code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code_lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    code_lines.flat_map(|line| [line, "\n"]).collect()
}

fn parse_identifier(text: &str) -> String {
    text.trim_start().chars().take_while(|character| character.is_alphanumeric() || *character == '_').collect()
}

/// Returns the first segment of each path after `crate::` in `code`, also inside braces.
fn find_imported_modules(code: &str) -> Vec<String> {
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        if !path.starts_with('{') {
            modules.push(parse_identifier(path));
            continue;
        }
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => modules.push(parse_identifier(&path[index + 1..])),
                _ => {}
            }
        }
    }
    modules.retain(|module| !module.is_empty());
    modules
}

fn get_layer_index(module: &str) -> usize {
    let index = LAYERS.iter().position(|layer| layer.contains(&module));
    index.unwrap_or_else(|| panic!("{module} is missing from LAYERS"))
}

/// Returns a description of each upward import and each banned name in `code`, which belongs to `module`.
fn find_violations(module: &str, code: &str) -> Vec<String> {
    let mut violations = Vec::new();
    for imported in find_imported_modules(code) {
        if imported != module && get_layer_index(&imported) >= get_layer_index(module) {
            violations.push(format!("{module} imports {imported}"));
        }
    }
    let banned_names = BANNED_NAMES.iter().filter(|(name, _)| *name == module).flat_map(|(_, names)| *names);
    for name in banned_names.filter(|name| code.contains(*name)) {
        violations.push(format!("{module} contains {name}"));
    }
    violations
}

#[test]
fn modules_have_no_upward_imports_or_banned_names() {
    for entry in fs::read_dir(SOURCE_DIRECTORY).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main"].contains(&module) {
            assert_eq!(find_violations(module, &read_code(&path)), Vec::<String>::new());
        }
    }
}

#[test]
fn upward_import_and_banned_call_are_violations() {
    let code = "use crate::{util::{text, time}, db::Database};\nfn load() { crate::cli::run(Time::now()) }";

    let violations = find_violations("domain", code);

    assert_eq!(violations, ["domain imports db", "domain imports cli", "domain contains Time::now"]);
}

/// After a rename, a ban on the old name could never fail.
#[test]
fn banned_names_exist_in_other_modules() {
    let code = read_code(Path::new(SOURCE_DIRECTORY));
    for (module, names) in BANNED_NAMES {
        assert!(Path::new(SOURCE_DIRECTORY).join(module).is_dir(), "{module} is not a module");
        assert_eq!(names.iter().find(|name| !code.contains(*name)), None);
    }
}

/// The exceptions: `util` has the clients' worktree paths, and `clients/models.rs` has model names.
#[test]
fn client_names_occur_only_in_their_adapters() {
    let source_directory = Path::new(SOURCE_DIRECTORY);
    let directories = [source_directory.to_owned(), source_directory.join("clients")];
    let entries = directories.into_iter().flat_map(|directory| fs::read_dir(directory).unwrap());
    let client_names = context_watch::clients::BUILT_IN.map(|client| client.name);
    for path in entries.map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !["util", "clients", "models", "mod"].contains(&module) && !client_names.contains(&module) {
            let code = read_code(&path).to_lowercase();
            assert_eq!(client_names.iter().find(|name| code.contains(*name)), None, "in {}", path.display());
        }
    }
}
