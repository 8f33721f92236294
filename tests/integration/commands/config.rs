//! Parsing and validating the config file, and the `config` command.

use std::fs;

use crate::support::*;

#[test]
fn threshold_accepts_common_number_formats() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]);

    for threshold in ["800k", "800K", "0.8M", "800000", "800_000", "800,000", "80万"] {
        for quote in ["", "\""] {
            home.write_config(&format!(
                "\u{feff}[alerts.write-handoff]\r\nat = {quote}{threshold}{quote} # comment\r\n"
            ));
            home.assert_status(&mut session, json!({"threshold_tokens": 800_000}));
        }
    }

    home.write_config("[alerts.write-handoff]\nat = 50%");
    home.assert_status(&mut session, json!({"threshold_tokens": 483_500}));
}

#[test]
fn config_error_includes_the_file_line_number_and_fix() {
    let home = TestHome::new();
    // The `[lines]` table maps a model name to a compaction limit.
    let cases = [
        ("[alerts.write-handoff]\nat = \"lots\"", ["line 2", "\"lots\"", "900k"]),
        ("[alerts.write-handoff]\nat = 0.9", ["line 2", "0.9", "90%"]),
        ("\n[alerts.write-handoff]\nAt = 5", ["line 3", "`At`", "`at`"]),
        ("[alerts.write_handoff]\nat = \"800k\"", ["line 1", "spelled", "write-handoff"]),
        ("[alerts.write-handof]\nat = \"800k\"", ["line 1", "spelled", "write-handoff"]),
        ("claude_dirs = \"~/x\"", ["line 1", "list", "brackets"]),
        ("[alerts.read-handoff]\nchannels = [\"phone\"]", ["line 2", "phone", "desktop"]),
        ("[channels.phone]\nurl = \"https://x/y\"", ["line 1", "type", "ntfy"]),
        ("[channels.ntfy]\nurl = \"https://x/\"", ["line 2", "no topic", "TOPIC"]),
        ("[channels.command]\ncommand = [\"./x\"]", ["line 1", "relative", "full path"]),
        ("[handoff]\ndocument = \"../x.md\"", ["line 2", "inside the project", "HANDOFF.md"]),
        ("[channels.ntfy]", ["line 1", "url_env", "url_file"]),
        ("[channels.command]\ncommand = []", ["line 1", "command = ", "program"]),
        ("[alerts.halfway]\nmessage = \"x\"", ["line 1", "no threshold", "at = "]),
        ("[alerts.read-handoff]\nat = \"50%\"", ["line 2", "compaction", "remove"]),
        ("[alerts.read-handoff]\nmessage = \"{token}\"", ["line 2", "{token}", "{tokens}"]),
        ("claude_dirs = [\"work\"]", ["line 1", "relative", "full path"]),
        ("\n\npoll_every = soon", ["line 3", "TOML", "\"text\""]),
        ("[lines]\nglm-4.6 = \"160k\"", ["line 2", "dot", "quotes"]),
    ];
    for (config, expected_texts) in cases {
        home.write_config(config);

        let error = home.run_cli_expect_error(&["status"]);

        assert_contains_all(&error, &["config.toml"]);
        assert_contains_all(&error, &expected_texts);
    }
}

#[test]
fn init_writes_the_default_settings() {
    let home = TestHome::new();
    let default_settings = home.run_cli_json(&["config"])["settings"].clone();

    home.run_cli_ok(&["config", "init"]);

    assert_json_includes(
        &home.run_cli_json(&["config"]),
        json!({"path": home.config_path, "exists": true, "settings": default_settings}),
    );
}

#[test]
fn uncommented_examples_are_valid_and_survive_a_second_init() {
    let home = TestHome::new();
    home.run_cli_ok(&["config", "init"]);
    let uncommented_config = fs::read_to_string(&home.config_path).unwrap().replace("\n# ", "\n");
    home.write_config(&uncommented_config);

    let init_error = home.run_cli_expect_error(&["config", "init"]);
    let effective_config = home.run_cli_ok(&["config"]);
    assert_contains_all(&init_error, &["exists"]);
    assert_contains_all(&effective_config, &["[alerts.halfway]", "160000"]);

    home.write_config(&effective_config);
    assert_eq!(home.run_cli_ok(&["config"]), effective_config, "the printed config must round-trip");
}

#[test]
fn reads_every_configured_client_directory() {
    let home = TestHome::new();
    let second_client_directory = home.root_directory.join("work");
    home.write_config(&format!("claude_dirs = {}", json!([home.claude_directory, second_client_directory])));
    home.create_session().add_turns(&[40_000]).flush();
    Transcript::new(&second_client_directory, &home.project_directory).add_turns(&[50_000]).flush();

    let status = home.run_cli_json(&["status"]);

    assert_eq!(status["sessions"].as_array().unwrap().len(), 2);
}

#[test]
fn startup_error_is_written_to_the_log_file_after_rotation() {
    let home = TestHome::new();
    home.write_config("unknown_key = 1");

    for _ in 0..3 {
        let log_path = home.write_file("logs/custom.log", "x".repeat(1_100_000));
        home.run_cli_expect_error(&["run", "--log-file", log_path.to_str().unwrap()]);
    }

    assert_eq!(fs::read_dir(home.root_directory.join("logs")).unwrap().count(), 2);
    let log = home.read_file("logs/custom.log");
    assert!(log.len() < 1_000);
    assert_contains_all(&log, &["unknown_key"]);
}
