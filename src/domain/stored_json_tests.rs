//! Pins the names in stored JSON. `#[serde(default)]` would otherwise hide a renamed field by resetting its value.
//!
//! The `#[serde(rename)]` attributes of each type map these stored names to its documented fields.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    process::ClientProcess,
    session::Session,
    side_request::{SideRequest, SideRequestMetadata},
};

fn assert_round_trip<T: DeserializeOwned + Serialize>(json: &str) {
    let expected: Value = serde_json::from_str(&json.replace("TIME", r#""2026-01-02T03:04:05.678Z""#)).unwrap();

    let parsed: T = serde_json::from_str(&expected.to_string()).unwrap();

    assert_eq!(serde_json::to_value(parsed).unwrap(), expected);
}

#[test]
fn session_keeps_stored_names() {
    let json = r#"{
        "custom_title": "a", "ai_title": "b", "project": "/p", "repository": "/r", "branch": "main",
        "entrypoint": "cli", "driver": "MODE", "forked_from": "f", "last_activity": TIME, "responses": 1,
        "compactions": 2,
        "last": {"key": 1, "seq": 2, "offset": 3, "at": TIME, "context": 4, "credible": 5, "cache_lifetime": 6},
        "last_compaction": {
            "key": 1, "edition": 2, "cycle": 3, "original": true, "at": TIME, "detected_by": "drop", "trigger": "auto",
            "idle": true, "duration": 4, "before": 5, "after": 6, "summary": 7, "dropped": 8
        },
        "setup": {"model": "m", "version": "v", "effort": "e", "speed": "s"},
        "requested_model": "m", "model_changed_at": 3, "raised_window": 4, "turn_began": TIME, "answered_at": TIME,
        "answered_turn": TIME,
        "set_back": {"seq": 1, "from": 2, "to": 3, "is_rewind": true},
        "earlier_set_back": {"seq": 4, "from": 5, "to": 6, "is_rewind": false},
        "is_continued": true, "is_attended": true,
        "models": {"m": {"peak": 1, "asked_for_large_window": true, "compacted_at": 2, "window": 3}},
        "cycle_responses": 5, "passed": 6, "steps": [7], "cycle_began_with": 8, "stated_window": 9,
        "surplus": {"stated": 1, "estimated": 2}, "opening": {"at": TIME, "has_copy": true}, "notes": {"a": 1},
        "failure": {"at": TIME}, "overflow": {"at": TIME}, "summary_expected": true, "results_cleared": true,
        "edition": 10, "next_seq": 11, "highest_cycle": 12, "cycle_starts": [13, 14]
    }"#;
    for mode in ["person", "program", "either"] {
        assert_round_trip::<Session>(&json.replace("MODE", mode));
    }
}

#[test]
fn client_process_keeps_stored_names() {
    let json = r#"{
        "pid": 1, "terminal": "t", "tmux_socket": "s",
        "knobs": {
            "compact_window": NUMBER, "percent": {"value": 0.5, "file": null}, "auto_off": FLAG, "small_window": FLAG,
            "large_window": FLAG, "declared_window": NUMBER, "limit": NUMBER, "limits_growth": FLAG,
            "idle_compaction": FLAG, "idle_compaction_from": NUMBER
        },
        "arguments": {"model": "m", "value": {}}, "settings_seen": {"model": "m", "value": [{}]},
        "window": {"value": 1, "model": "m", "before_seq": 2, "at": TIME},
        "line": {"value": 3, "model": "m", "before_seq": 4, "at": TIME},
        "offers_since": TIME, "called_at": TIME, "ended_at": TIME, "answered": {"event": "e", "cycle": 1, "at": TIME}
    }"#;
    let json = json.replace("NUMBER", r#"{"value": 1, "file": "/f"}"#);
    let json = json.replace("FLAG", r#"{"value": true, "file": null}"#);
    assert_round_trip::<ClientProcess>(&json);
}

#[test]
fn side_request_keeps_stored_names() {
    assert_round_trip::<SideRequest>(
        r#"{
            "asked_at": TIME, "cycle": 1, "occasion": "line", "as_of": TIME, "seq": 2, "tokens": 3, "model": "m",
            "cache_lifetime": 4, "outcome": "written",
            "usage": {"input": 1, "cache_write": 2, "cache_read": 3, "output": 4, "write_1h": 5, "write_5m": 6}
        }"#,
    );
    assert_round_trip::<SideRequestMetadata>(
        r#"{"asked_at": TIME, "cycle": 1, "as_of": TIME, "finds_abandoned": true}"#,
    );
}
