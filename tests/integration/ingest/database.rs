//! The database's durability, privacy and recovery from corruption.

use std::fs;

use context_watch::{
    clients,
    config::{AppPaths, Config},
    db::Database,
    domain::handoff::HandoffState,
    status::StatusLoader,
    util::time::Time,
};

use crate::support::*;

#[test]
fn database_retains_metadata_but_no_prompt_text_after_transcripts_are_deleted() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_user_message("a-private-prompt").add_turns(&[965_000]).add_auto_compaction(967_000);
    home.assert_status(&mut session, json!({"responses": 1}));

    fs::remove_dir_all(&home.claude_directory).unwrap();

    home.assert_compactions(json!([{"session": session.id}]));
    for entry in fs::read_dir(&home.data_directory).unwrap() {
        let content = fs::read(entry.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains("a-private-prompt"));
    }
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        assert_eq!(fs::metadata(&home.data_directory).unwrap().mode() & 0o777, 0o700);
    }
}

/// Asserts that after `modify_database`, commands fail with `expected_error` and do not write to the database file.
#[track_caller]
fn assert_database_is_rejected(expected_error: &str, modify_database: impl FnOnce(&TestHome)) {
    let home = TestHome::new();
    let database_path = home.data_directory.join("ledger.db");
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    home.assert_status(&mut session, json!({"responses": 1}));
    modify_database(&home);
    let original_content = fs::read(&database_path).unwrap();

    for command in ["status", "run"] {
        let error = home.run_cli_expect_error(&[command]);
        assert_contains_all(&error, &[expected_error, "ledger.db"]);
    }

    assert!(fs::read(&database_path).unwrap() == original_content, "the database file was modified");
}

#[test]
fn rejects_a_database_with_a_newer_schema_version() {
    assert_database_is_rejected("newer context-watch", |home| {
        home.execute_sql("PRAGMA user_version = 99");
    });
}

#[test]
fn rejects_a_database_of_another_application() {
    assert_database_is_rejected("another program", |home| {
        home.execute_sql("PRAGMA application_id = 7");
    });
}

#[test]
fn rejects_a_database_with_an_invalid_header() {
    assert_database_is_rejected("damaged", |home| {
        home.write_file(home.data_directory.join("ledger.db"), "not a database, though long enough ".repeat(9));
    });
}

#[test]
fn rejects_a_database_with_corrupt_pages() {
    assert_database_is_rejected("damaged", |home| {
        home.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)");
        let mut content = fs::read(home.data_directory.join("ledger.db")).unwrap();
        content[4096..].fill(0x55);
        home.write_file(home.data_directory.join("ledger.db"), content);
    });
}

#[test]
fn daemon_exits_when_a_newer_release_migrates_the_database() {
    let home = TestHome::new();
    let mut daemon = home.spawn_daemon();
    home.wait_for_log("caught up");

    home.execute_sql("PRAGMA user_version = 99");
    home.create_session().add_turns(&[905_000]).flush();

    wait_until("the daemon to exit", || daemon.0.try_wait().unwrap().is_some());
    assert_eq!(daemon.0.wait().unwrap().code(), Some(1));
    assert_contains_all(&home.read_daemon_log(), &["a newer context-watch wrote", "format 99"]);
    assert!(home.execute_sql("SELECT * FROM sessions").is_empty());
}

#[test]
fn corrupt_row_is_rebuilt_from_its_transcript_without_affecting_other_sessions() {
    // `cursors` stores read offsets. `setup` references a combination of model, client version, effort and speed.
    let corrupting_statements = [
        "UPDATE sessions SET state = '{'",
        "DELETE FROM cursors",
        "UPDATE cursors SET position = -5",
        "UPDATE responses SET setup = 99",
    ];
    for statement in corrupting_statements {
        let home = TestHome::new();
        let mut corrupt_session = home.create_session();
        let mut intact_session = home.create_session();
        corrupt_session.add_turns(&[965_000]).add_auto_compaction(967_000).add_turns(&[90_000]);
        home.run_post_tool_use_hook(&mut corrupt_session);
        home.execute_sql(statement);
        home.execute_sql("UPDATE clients SET state = '['");

        intact_session.add_title("Other").add_turns(&[905_000]).flush();
        assert_json_includes(
            &home.run_cli_json(&["status", "Other"]),
            json!({"sessions": [{"context_tokens": 905_000}]}),
        );
        home.run_cli_ok(&["report"]);
        assert_eq!(home.run_cli_json(&["status"])["sessions"].as_array().unwrap().len(), 2);

        corrupt_session.add_turns(&[91_000]);
        home.assert_status(&mut corrupt_session, json!({"context_tokens": 91_000, "cycle": 1, "responses": 3}));
        assert_eq!(home.execute_sql("SELECT * FROM responses").len(), 4);
    }
}

#[test]
fn session_status_loads_while_another_connection_holds_the_write_lock() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[905_000]);
    home.write_file(home.get_handoff_path(&mut session), "A handoff that is not recorded in the database.");
    let client_directories =
        clients::BUILT_IN.map(|client| clients::ClientDirectory::new(client, &home.root_directory.join(client.name)));
    let paths = AppPaths {
        config_file: home.config_path.clone(),
        data_dir: home.data_directory.clone(),
        client_directories: client_directories.into(),
        client: None,
    };
    let database = Database::open(&home.data_directory, Default::default()).unwrap();
    let config = Config::load(&paths).unwrap();
    let lock_holder = rusqlite::Connection::open(home.data_directory.join("ledger.db")).unwrap();
    lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();

    let status = StatusLoader::new(&database, &config, Time::now()).load_status(&session.id).unwrap().unwrap();

    assert_eq!(status.get_handoff_state(), Some(HandoffState::Written));
}

#[test]
fn import_recovers_from_a_wal_truncated_by_power_loss() {
    let home = TestHome::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3 {
        let padding = json!({"type": "attachment", "attachment": "x".repeat(11 << 20)});
        home.create_session().add_turns(&[40_000; 5_000]).add_record(padding).add_auto_compaction(967_000).flush();
    }
    home.run_cli_ok(&["status"]);
    let expected_rows = home::dump_imported_rows(&home.data_directory);
    for min_retained_percent in [0, 30, 60, 90] {
        fs::remove_dir_all(&home.data_directory).unwrap();
        home.run_cli_ok(&["status"]);
        let wal_file = fs::File::options().write(true).open(home.data_directory.join("ledger.db-wal")).unwrap();
        let retained_percent = min_retained_percent + rng.u64(..10);
        wal_file.set_len(wal_file.metadata().unwrap().len() * retained_percent / 100).unwrap();

        home.run_cli_ok(&["status"]);

        assert!(
            home::dump_imported_rows(&home.data_directory) == expected_rows,
            "rows differ with {retained_percent}% of the WAL"
        );
    }
}
