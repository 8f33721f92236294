//! Secrets are neither stored nor restored, and harmless values are kept.

use std::{
    fs::{self, File},
    io::{Read, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::{
    storage::forget::dump_data_directory,
    support::{conversation::*, *},
};

const HEX_STRING: &str = "9f86d081884c7d659a2feaa0c55ad015";
const PASSWORD: &str = "MapleOtter42";

/// Returns the decompressed snapshot of the first cycle of `session`.
fn read_snapshot(home: &TestHome, session: &mut Transcript) -> String {
    let path = home.get_handoff_path(session).with_file_name("cycle-0.jsonl.gz");
    let mut text = String::new();
    GzDecoder::new(File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn secret_printed_by_a_command_is_masked_wherever_it_is_repeated() {
    let home = TestHome::new();
    home.write_config("[handoff]\nsnapshot = true");
    let mut session = home.create_session();
    session.add_turns(&[40_000]);
    session.add_command("vault kv get -field=password secret/db", "hunter2024\n");
    session.add_command("./enrol", &format!("made {HEX_STRING} in 41.7 ms"));
    session.add_failed_command("./deploy hunter2024", "error: hunter2024 was refused after 30.2 s");
    session.add_reply("The deploy with `hunter2024` took 30.2 s, and was refused.");
    session.add_reply("What is the password for staging?").add_user_message("otter2024x");

    let restored = home.run_compaction_hooks(&mut session);

    assert_contains_all(&restored, &["41.7 ms", "30.2 s"]);
    assert_contains_none(&restored, &["otter2024x", "hunter2024", HEX_STRING]);
    assert_contains_none(&dump_data_directory(&home), &["hunter2024", HEX_STRING]);
    assert_contains_none(&read_snapshot(&home, &mut session), &["hunter2024"]);
    assert_contains_all(&home.run_cli_ok(&["recall", "--all", "vault"]), &["secret/db`\n [masked]\n"]);
}

#[test]
fn recall_keeps_harmless_values_next_to_secret_keywords() {
    let home = TestHome::new();
    let output = "time_to_first_token: 412.57ms\n[fix/reset-password 7f3a9c1] Round once";
    home.create_session().add_turns(&[40_000]).add_command("./serve", output).flush();

    let hits = home.run_cli_ok(&["recall", "--all", "token"]);

    assert_contains_all(&hits, &["412.57ms", "7f3a9c1"]);
}

#[test]
fn upgrade_masks_secrets_that_an_earlier_release_stored() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]).flush();
    home.run_cli_ok(&["status"]);
    home.execute_sql("UPDATE sessions SET state = json_set(state, '$.custom_title', 'DB_PASSWORD_PROD=swordfish')");
    fs::remove_file(home.data_directory.join(".masked-2")).unwrap();
    let session_directory = home.data_directory.join("handoffs").join(&session.id);
    let build_item = |command: &str, text: &str| json!({"cycle": 0, "kind": "identifier", "speaker": "tool", "command": command, "text": text});
    let items = [
        build_item("printenv DD_API_KEY", "hunter2024"),
        build_item("./enrol", HEX_STRING),
        build_item("./bench", "p99 41.7 ms"),
    ];
    let evidence = json!({"requests": ["DB_PASSWORD_PROD=swordfish"], "items": items});
    home.write_file(session_directory.join("cycle-0.evidence.json"), evidence.to_string());
    for file_name in ["cycle-0.extracted.md", "cycle-1.extracted.md", "owed.json"] {
        home.write_file(session_directory.join(file_name), "DB_PASSWORD_PROD=swordfish");
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    writeln!(encoder, "{}", json!({"text": "DB_PASSWORD_PROD=swordfish"})).unwrap();
    home.write_file(session_directory.join("cycle-0.jsonl.gz"), encoder.finish().unwrap());

    home.run_cli_ok(&["status"]);

    let stored_text = dump_data_directory(&home) + &read_snapshot(&home, &mut session);
    assert_contains_all(&stored_text, &["41.7 ms", r#"{"text":"DB_PASSWORD_PROD=[masked]"}"#]);
    assert_contains_none(&stored_text, &["hunter2024", HEX_STRING, "swordfish"]);
}

#[test]
fn token_in_a_title_is_masked() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_title(&format!("Use ghp_{}", "aB3dE6gH9jK2".repeat(3))).add_turns(&[40_000]).flush();

    let status = home.run_cli_json(&["status", &session.id]);

    assert_eq!(status["sessions"][0]["title"], "Use [masked]");
}

#[test]
fn pem_header_in_prose_masks_nothing_and_a_key_body_is_masked() {
    let key_line = "aB3dE6gH9jK2+/xY".repeat(4);
    let prose = "It must start with -----BEGIN PRIVATE KEY----- here.\n\n## Measured\np99 was 41.7 ms";
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_prompt(&format!("-----BEGIN EC PRIVATE KEY-----\n{key_line}\n{key_line}\nThat one is cut short."));
    conversation.add_reply("OK.").write_handoff(prose);

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &["KEY----- here.", "p99 was 41.7 ms", "That one is cut short."]);
    assert_contains_none(&text, &["aB3dE6"]);
}

#[test]
fn words_numbers_commits_and_source_locations_are_not_treated_as_secrets() {
    let request = "Never push release to production or postgres. Revert 7f3a9c1, see auth.rs:412 and row 739184.";
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_command("echo \"$PWD\" && ./branch", "/shop\nrelease\n7f3a9c1\n");
    conversation.add_command("for key in production; do echo \"$key\"; done", "production\n");
    conversation.add_command("./count; echo \"$pass\"", "release\n");
    conversation.add_command("printenv API_TOKEN; ./locate", "7f3a9c1\nauth.rs:412\n739184\n");
    conversation.add_command("cat .env", "DB_PASSWORD=postgres\nADMIN_PASSWORD=739184");
    conversation.add_prompt(request).add_reply("OK.");

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &[request, "done`: production"]);
}

#[test]
fn secret_is_masked_before_and_after_the_item_that_reveals_it() {
    let secret_writers: [fn(&mut Conversation) -> &mut Conversation; 6] = [
        |conversation| conversation.add_prompt(&format!("The password is {PASSWORD}")),
        |conversation| conversation.add_reply(&format!("I set DB_PASSWORD={PASSWORD} there.")),
        |conversation| conversation.add_command(&format!("mysql -u root -p{PASSWORD} shop"), "ok"),
        |conversation| conversation.add_command("cat .env", &format!("DB_PASSWORD={PASSWORD}")),
        |conversation| conversation.add_command("./dump", &format!(r#"{{"user": "ci", "pass": "{PASSWORD}"}}"#)),
        |conversation| conversation.add_reply("What is the password for staging?").add_prompt(PASSWORD),
    ];
    for target in Target::MAIN_AGENTS {
        for add_secret in secret_writers {
            let mut conversation = Conversation::new(target);
            conversation.add_prompt("Start.").add_reply(&format!("I saw {PASSWORD} earlier."));
            add_secret(conversation.add_prompt("Go on."));
            conversation.add_task_list(&[(&format!("Rotate {PASSWORD}"), "pending")]);
            conversation.add_command(&format!("./deploy {PASSWORD}"), "deployed");
            conversation.write_handoff(&format!("Retry with {PASSWORD} tomorrow."));

            let text = conversation.compact_and_restore().text;

            assert_contains_all(
                &text,
                &["saw [masked] earlier", "Rotate [masked]", "deploy [masked]", "with [masked] tomorrow"],
            );
            assert_contains_none(&text, &[PASSWORD]);
        }
    }
}

#[test]
fn every_secret_of_a_large_file_read_is_masked_in_a_plan() {
    let home = TestHome::new();
    let mut session = home.create_session();
    let secrets: Vec<String> = (100..600).map(|index| format!("Otter{index}Fox")).collect();
    let content: String = secrets.iter().map(|secret| format!("DB_PASSWORD={secret}\n")).collect();
    session.add_user_message("Start.").add_tool_call(
        "Read",
        json!({"file_path": "/shop/.env"}),
        json!({"content": content}),
    );
    session
        .add_user_message(format!("Implement the following plan:\n\nTry {} and {}.", secrets[0], secrets[499]))
        .add_reply("OK.");

    let text = home.restore_session(&mut session).text;

    assert_contains_all(&text, &["Try [masked] and [masked]."]);
}

#[test]
fn short_json_key_masks_a_string_value_but_not_a_number() {
    let mut conversation = Conversation::new(Target::Claude);
    conversation.add_command("./dump", r#"{"pass": "swordfish"} {"pass": 4120, "fail": 3}"#);

    let text = conversation.compact_and_restore().text;

    assert_contains_all(&text, &[r#"{"pass": "[masked]"} {"pass": 4120,"#]);
}

#[test]
fn checksums_addresses_and_ids_in_output_are_restored() {
    let outputs = [
        format!("{HEX_STRING}  image.bin"),
        format!("pushed digest: sha256:{HEX_STRING}{HEX_STRING}"),
        format!("deployed to 0x{HEX_STRING}aB3dE6f7"),
        format!("trace_id={HEX_STRING}"),
        "created cus_20iSYakjI6qzgE".to_owned(),
    ];
    let mut conversation = Conversation::new(Target::Claude);
    for (index, output) in outputs.iter().enumerate() {
        conversation.add_command(&format!("./step{index}"), output);
    }

    let text = conversation.compact_and_restore().text;

    let expected = outputs.map(|output| output.replace("  ", " "));
    assert_in_order(&text, &expected.each_ref().map(String::as_str));
}

#[test]
fn recall_masks_a_secret_in_every_hit() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.add_turns(&[40_000]).add_reply("Which password should I use?").add_user_message(PASSWORD);
    session
        .add_reply(&format!("The zebra host refused {PASSWORD} twice."))
        .add_command(&format!("./zebra {PASSWORD}"), "ok")
        .flush();

    let hits = home.run_cli_json(&["recall", "--all", "zebra"]);
    let surrounding_text = home.run_cli_ok(&["recall", "--around", hits["hits"][0]["reference"].as_str().unwrap()]);

    for text in [hits.to_string(), surrounding_text] {
        assert_contains_all(&text, &["refused [masked] twice", "./zebra [masked]"]);
        assert_contains_none(&text, &[PASSWORD]);
    }
}

#[test]
fn secret_from_a_prompt_is_masked_in_the_title_of_either_client() {
    let home = TestHome::new();
    let prompt = format!("The password is {PASSWORD}");
    let title = format!("Try {PASSWORD} on oauth2");
    let mut session = home.create_session();
    session.add_user_message(prompt.as_str()).add_title(&title).add_turns(&[40_000]);
    let mut rollout = home.create_rollout(false);
    rollout
        .start_turn()
        .add_prompt(&prompt)
        .add_event("thread_name_updated", json!({"thread_name": title}))
        .add_turns(&[40_000]);

    for transcript in [&mut session, &mut rollout.transcript] {
        home.assert_status(transcript, json!({"title": "Try [masked] on oauth2"}));
    }
}

#[test]
fn bidi_controls_are_not_printed() {
    let controls = ["\u{202E}", "\u{2066}", "\u{200F}", "\u{061C}"];
    let text = format!("zebra {}txt.exe", controls.concat());
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .set_common_field("gitBranch", text.as_str())
        .add_title(&text)
        .add_user_message(text.as_str())
        .add_reply(&text)
        .add_turns(&[40_000])
        .flush();
    home.write_handoff(&mut session, &text);

    for arguments in [
        &["handoff", &session.id][..],
        &["recall", "--all", "zebra"],
        &["recall", "--all", "--json", "zebra"],
        &["status", &session.id],
        &["status", "--json", &session.id],
        &["show", &session.id],
    ] {
        let output = home.run_cli_ok(arguments);
        assert_contains_all(&output, &["txt.exe"]);
        assert_contains_none(&output, &controls);
    }
}

#[test]
fn json_output_escapes_a_bidi_control_in_a_project_path() {
    let home = TestHome::new();
    home.create_session().set_common_field("cwd", "/srv/\u{202E}pohs").add_turns(&[40_000]).flush();

    let output = home.run_cli_ok(&["status", "--json"]);

    assert_contains_all(&output, &["/srv/\\u202epohs"]);
    assert_contains_none(&output, &["\u{202E}"]);
}
