//! Migrating databases of schema versions 1 to 3.

use std::fs;

use rusqlite::{Connection, types::Value as SqlValue};

use crate::support::*;

const VERSION_1_DUMP: &str =
    concat!(include_str!("../../../migrations/0001_ledger.sql"), include_str!("../../fixtures/ledger-1.sql"));
const VERSION_2_DUMP: &str = include_str!("../../fixtures/ledger-2.sql");
const VERSION_3_DUMP: &str = include_str!("../../fixtures/ledger-3.sql");

/// Creates the database of `home` by executing `sql_scripts` in order, and returns the open connection.
fn create_database(home: &TestHome, sql_scripts: &[&str]) -> Connection {
    fs::create_dir_all(&home.data_directory).unwrap();
    let connection = Connection::open(home.data_directory.join("ledger.db")).unwrap();
    for script in sql_scripts {
        connection.execute_batch(script).unwrap();
    }
    connection
}

fn to_sql_text(text: &str) -> SqlValue {
    SqlValue::Text(text.to_owned())
}

#[test]
fn version_1_migration_preserves_rows_and_response_deduplication() {
    let home = TestHome::new();
    drop(create_database(&home, &["PRAGMA journal_mode = WAL;", VERSION_1_DUMP]));

    let details = home.run_cli_json(&["show", "cd613e30"]);
    // `line_tokens` is the compaction limit.
    let expected_session = json!({
        "title": "Checkout bug", "context_tokens": 89_911, "line_tokens": 957_000, "handoff": {"state": "restored"},
    });
    let expected_cycles = json!([{"responses": 2, "compaction": {"before_tokens": 967_400}}, {"responses": 1}]);
    assert_json_includes(&details, json!({"session": expected_session, "cycles": expected_cycles}));
    assert_json_includes(
        &home.run_cli_json(&["alerts"]),
        json!({"alerts": [{"context_tokens": 905_000, "delivered": true}]}),
    );

    // The fixture already contains a response with this id.
    let mut session = home.create_session();
    session.path.set_file_name("cd613e30-d8f1-4adf-91b7-584a2265b1f5.jsonl");
    session
        .add_assistant_message(json!({"id": "msg_7311d8a3c2ce6f447ed4d57b", "usage": {"input_tokens": 40_000}}))
        .flush();
    home.run_cli_ok(&["status"]);
    assert_eq!(home.execute_sql("SELECT * FROM responses").len(), 3);
}

#[test]
fn version_1_migration_backfills_the_client_directory_and_session_mode() {
    let home = TestHome::new();
    let batch_mode_update = "UPDATE sessions SET batch = 1, state = json_set(state, '$.entrypoint', 'sdk-cli');";
    let _connection = create_database(&home, &[VERSION_1_DUMP, batch_mode_update]);

    let status = home.run_cli_json(&["status"]);

    assert_json_includes(&status, json!({"sessions": [{"mode": "batch"}]}));
    // `reaches` stores observed context sizes, and `compacted_at` is a token count. `home` is the client directory.
    assert_eq!(home.execute_sql("SELECT compacted_at FROM reaches WHERE compacted_at"), [[967_400.into()]]);
    assert_eq!(
        home.execute_sql("SELECT client, home FROM sessions"),
        [["claude", "/home/dev/.claude"].map(to_sql_text)]
    );
}

#[test]
fn version_2_migration_preserves_rows() {
    let home = TestHome::new();
    let _connection = create_database(
        &home,
        &[
            VERSION_2_DUMP,
            "UPDATE sessions SET home = ''",
            "REPLACE INTO handoff_details SELECT session, cycle, 1, 905000, 1, 1 FROM handoffs",
        ],
    );

    let details = home.run_cli_json(&["show", "cd613e30"]);

    let expected_details = json!({
        "session": {"title": "Checkout bug", "context_tokens": 89_911, "handoff": {"state": "restored"}},
        "cycles": [{"responses": 2, "compaction": {"before_tokens": 967_400}}, {"responses": 1}],
        "side_requests": {"count": 0},
    });
    assert_json_includes(&details, expected_details);
    // `urged` is the id of the alert that was shown as urgent.
    assert_eq!(
        home.execute_sql("SELECT written_size, urged FROM handoffs WHERE cycle = 0"),
        [[905_000.into(), 1.into()]]
    );
    assert_eq!(home.execute_sql("SELECT home FROM sessions"), [[to_sql_text("/home/dev/.claude")]]);
}

#[test]
fn version_3_migration_preserves_rows_and_the_read_offset_of_a_rollout() {
    const THREAD_ID: &str = "0199aaaa-0000-7000-8000-000000000001";
    let home = TestHome::new();
    let _connection = create_database(&home, &[VERSION_3_DUMP]);

    let status = home.run_cli_json(&["status", THREAD_ID]);
    // The last response has 39,900 input and 100 output tokens. Earlier reasoning adds 60, and new text adds 6.
    let expected_session = json!({"context_tokens": 40_066, "context_is_estimate": true, "responses": 2});
    assert_json_includes(&status, json!({"sessions": [expected_session]}));
    assert_json_includes(
        &home.run_cli_json(&["show", "cd613e30"]),
        json!({"side_requests": {"count": 1, "written": 1}}),
    );
    assert_eq!(home.execute_sql("SELECT version, peak FROM reaches"), [[to_sql_text("2.1.334"), 905_000.into()]]);

    let rollout_path = format!("codex/sessions/2027/01/02/rollout-2027-01-02T06-00-00-{THREAD_ID}.jsonl");
    home.write_file(rollout_path, include_str!("../../fixtures/rollout-3.jsonl"));
    let reference_directory = home.root_directory.join("reference");
    home.run_cli_ok(&["status"]);
    home.run_cli_ok(&["status", "--data-dir", reference_directory.to_str().unwrap()]);
    let read_thread_rows = |data_directory| {
        let mut rows = home::dump_imported_rows(data_directory);
        rows.retain(|row| row[0] == to_sql_text(THREAD_ID));
        rows
    };
    let expected_rows = read_thread_rows(&reference_directory);
    assert_eq!(expected_rows.len(), 5);
    assert_eq!(read_thread_rows(&home.data_directory), expected_rows);
}
