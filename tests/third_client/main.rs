//! Registers a third client through the public API, and tests it from installation to removal.
//!
//! With `WREN_HOME` set, this executable runs as context-watch with that client registered. Otherwise it runs the
//! tests, which spawn it as the binary under test.

#[allow(unused, reason = "the module is shared with the integration tests")]
#[path = "../integration/support/mod.rs"]
mod support;
mod wren;

use std::{env, fs, process::ExitCode};

use context_watch::{cli, clients, util::time::Time};
use support::*;

const TRANSCRIPT_PATH: &str = "wren/chats/c0ffee01.chat";

fn main() -> ExitCode {
    if env::var_os("WREN_HOME").is_some() {
        clients::register_clients([&clients::BUILT_IN[..], &[&wren::WREN]].concat());
        return cli::main();
    }
    let mut home = TestHome::new();
    home.binary_path = env::current_exe().unwrap();
    home.env.insert("WREN_HOME", home.root_directory.join("wren").into());
    home.write_file("wren/settings.json", r#"{"colour": "brown"}"#);
    home.create_session().add_title("Checkout bug").add_turns(&[50_000]).flush();

    install_adds_hooks_that_doctor_accepts(&home);
    session_gets_an_alert_a_handoff_prompt_and_a_restore(&home);
    commands_include_the_registered_client(&home);
    uninstall_restores_the_settings_file(&home);
    home.binary_path = home::BINARY_PATH.into();
    standard_binary_excludes_sessions_of_an_unknown_client(&home);
    println!("third client: all tests passed");
    ExitCode::SUCCESS
}

fn append_message(home: &TestHome, sender: &str, text: &str, context_tokens: i64) {
    let message = json!({"at": Time::now(), "from": sender, "text": text, "tokens": context_tokens});
    let previous_content = home.read_file(TRANSCRIPT_PATH);
    home.write_file(TRANSCRIPT_PATH, format!("{previous_content}{message}\n"));
}

fn run_wren_hook(home: &TestHome, event: &str) -> String {
    let input = json!({"event": event, "chat": "c0ffee01"}).to_string();
    home.run_cli_with_stdin(&["--client", "wren", "hook"], &input).expect_success()
}

fn install_adds_hooks_that_doctor_accepts(home: &TestHome) {
    assert_contains_all(&home.run_cli_ok(&["--help"]), &["--wren-dir", "Wren's directory"]);
    assert_contains_all(&home.run_cli(&["doctor"]).stdout, &["not installed for Wren", "hooks install --client wren"]);

    home.run_cli_ok(&["hooks", "install", "--client", "wren"]);

    assert_contains_all(&home.read_file("wren/settings.json"), &["brown", "Compacted", "--client wren hook"]);
    assert_contains_none(&home.run_cli(&["doctor"]).stdout, &["not installed for Wren", "FAIL  hooks"]);
}

fn session_gets_an_alert_a_handoff_prompt_and_a_restore(home: &TestHome) {
    append_message(home, "user", "Never touch the refund queue.", 0);
    append_message(home, "agent", "The p99 latency went from 88.8 ms to 41.7 ms.", 40_000);
    assert_eq!(run_wren_hook(home, "Worked"), "");

    let _daemon = home.spawn_daemon();
    append_message(home, "agent", "Done.", 80_000);
    home.wait_for_log("80,000 tokens; compacts at 100,000");
    assert_contains_all(&run_wren_hook(home, "Worked"), &["at about 100,000 Wren replaces"]);

    let status = &home.run_cli_json(&["status", "--client", "wren"])["sessions"][0];
    // `line_tokens` is the compaction limit.
    assert_json_includes(
        status,
        json!({"id": "c0ffee01", "client": "wren", "context_tokens": 80_000, "line_tokens": 100_000}),
    );
    home.write_file(status["handoff"]["path"].as_str().unwrap(), "The goal.");
    append_message(home, "summary", "Some work was done.", 0);
    assert_contains_all(&run_wren_hook(home, "Compacted"), &["The goal.", "refund queue", "41.7 ms"]);
}

fn commands_include_the_registered_client(home: &TestHome) {
    assert_contains_all(&home.run_cli_ok(&["recall", "latency"]), &["c0ffee01", "41.7 ms"]);
    assert_contains_all(&home.run_cli_ok(&["report"]), &["for your 1 Wren session, add --client wren"]);
    assert_json_includes(
        &home.run_cli_json(&["report", "--client", "wren"]),
        json!({"compactions": {"count": 1}, "losses": {"compactions": 1}}),
    );
    assert_contains_all(&home.run_cli_ok(&["go", "c0ffee01"]), &["wren open c0ffee01"]);

    home.write_file("more/chats/c0ffee02.chat", json!({"from": "agent", "tokens": 30_000}).to_string() + "\n");
    home.write_config(&format!("wren_dirs = [{}]", json!(home.root_directory.join("more"))));
    assert_json_includes(&home.run_cli_json(&["status", "c0ffee02"]), json!({"sessions": [{"client": "wren"}]}));
    fs::remove_file(&home.config_path).unwrap();
}

fn uninstall_restores_the_settings_file(home: &TestHome) {
    home.run_cli_ok(&["uninstall"]);

    assert_eq!(home.read_file("wren/settings.json"), r#"{"colour": "brown"}"#);
}

fn standard_binary_excludes_sessions_of_an_unknown_client(home: &TestHome) {
    assert_json_includes(&home.run_cli_json(&["status", "--all"]), json!({"sessions": [{"title": "Checkout bug"}]}));
    assert_contains_all(&home.run_cli_expect_error(&["status", "c0ffee01"]), &[r#"does not know the client "wren""#]);
    assert_contains_none(&home.run_cli_ok(&["report"]), &["Wren"]);
}
