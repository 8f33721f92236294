//! Parses arbitrary bytes as the config file. The result is a valid config, or an error with a line number.
#![no_main]

use std::path::Path;

use context_watch::{
    config::{AppPaths, Config, PathOverrides},
    util::files,
};

const LIMIT_TOKENS: i64 = 967_000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let overrides = PathOverrides {
        config_file: Some(Path::new("/config.toml")),
        data_dir: Some(Path::new("/data")),
        ..PathOverrides::default()
    };
    let paths = AppPaths::new(overrides).unwrap();
    match Config::parse(files::decode_text(bytes), &paths) {
        Ok(config) => {
            assert!(config.to_json().is_object());
            assert!(config.get_write_handoff_rule().compute_threshold(LIMIT_TOKENS) < Some(LIMIT_TOKENS));
        }
        Err(error) => assert!(error.to_string().starts_with("/config.toml, line ")),
    }
});
