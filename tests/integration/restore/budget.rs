//! The size of the restored context: its budget, its pages, what is dropped, and the notice that reports it.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use context_watch::util::time::{DAY, MINUTE, Time};

use crate::support::{conversation::*, *};

const ENGLISH_LINE: &str = "the time to list the orders of one customer in case";
const JAPANESE_LINE: &str = "注文の一覧を表示する処理にかかった時間";
const BUDGET_BYTES_AT_967K: usize = 116_040;
const HANDOFF_LINE: &str = "We keep the old queue for now.\n";
/// The number of copies of `HANDOFF_LINE` that exceeds 21,000 characters.
const HANDOFF_LINE_COUNT: usize = 678;

/// Returns a conversation whose commands exceed any budget in these tests.
fn create_large_conversation(target: Target, context_tokens: i64, line: &str) -> Conversation {
    let mut conversation = Conversation::new(target);
    conversation.context_tokens = context_tokens;
    conversation.add_prompt("Measure everything.");
    for index in 0..1_700 {
        conversation.add_command(&format!("./bench{index}"), &format!("{line} {index}: {index}.5 ms"));
    }
    conversation.add_reply("All cases are measured.");
    conversation
}

#[track_caller]
fn assert_fills_budget(size_bytes: usize, budget_bytes: usize) {
    let expected_range = budget_bytes * 9 / 10..=budget_bytes;
    assert!(expected_range.contains(&size_bytes), "{size_bytes} bytes are not in {expected_range:?}");
}

#[test]
fn budget_is_at_least_25000_bytes() {
    for target in Target::ALL {
        let mut conversation = create_large_conversation(target, 60_000, ENGLISH_LINE);

        let restored = conversation.compact_and_restore();

        assert_fills_budget(restored.text.len(), MIN_RESTORE_BUDGET_BYTES);
    }
}

#[test]
fn budget_is_12_bytes_per_100_tokens() {
    for target in Target::ALL {
        let mut conversation = create_large_conversation(target, 250_000, ENGLISH_LINE);

        let restored = conversation.compact_and_restore();

        assert_fills_budget(restored.text.len(), 30_000);
    }
}

#[test]
fn budget_ratio_is_configurable() {
    for target in Target::ALL {
        let mut conversation = create_large_conversation(target, 200_000, ENGLISH_LINE);
        conversation.home.write_config("[handoff]\nroom_per_100_tokens = 20");

        let restored = conversation.compact_and_restore();

        assert_fills_budget(restored.text.len(), 40_000);
    }
}

#[test]
fn budget_counts_utf8_bytes_of_japanese_text() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = create_large_conversation(target, 250_000, JAPANESE_LINE);

        let restored = conversation.compact_and_restore();

        assert_fills_budget(restored.text.len(), 30_000);
    }
}

#[test]
fn fifteen_pages_hold_the_budget_of_967k_tokens_and_a_whole_handoff() {
    let mut conversation = create_large_conversation(Target::Claude, 967_000, ENGLISH_LINE);
    let handoff = HANDOFF_LINE.repeat(HANDOFF_LINE_COUNT);
    conversation.write_handoff(&handoff);

    let restored = conversation.compact_and_restore();

    restored.assert_pages_are_complete_and_within_limit();
    assert_eq!(restored.get_tag_content("handoff"), handoff);
    let size_without_handoff = restored.text.len() - handoff.len();
    assert!(size_without_handoff >= BUDGET_BYTES_AT_967K * 98 / 100, "{size_without_handoff} bytes");
}

#[test]
fn hooks_without_the_pages_flag_fill_ten_pages() {
    let mut conversation = create_large_conversation(Target::Claude, 967_000, ENGLISH_LINE);
    conversation.write_handoff(&HANDOFF_LINE.repeat(HANDOFF_LINE_COUNT));
    let input =
        conversation.get_transcript().build_hook_input(json!({"hook_event_name": "SessionStart", "source": "compact"}));

    let restored = conversation.home.collect_pages(&input, None);

    assert_eq!(restored.pages.len(), 10);
    restored.assert_pages_are_complete_and_within_limit();
    assert_fills_budget(restored.text.len(), 10 * MAX_PAGE_UTF16_UNITS);
    assert_eq!(restored.text.matches(HANDOFF_LINE).count(), HANDOFF_LINE_COUNT);
    assert_contains_all(&restored.text, &["Measure everything.", "All cases are measured."]);
}

#[test]
fn single_page_holds_the_start_of_the_handoff_and_the_newest_entries() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session
        .add_user_message("Never touch the refund queue.")
        .add_turns(&[900_000])
        .add_command("./bench", "p50 latency 3.21 ms");
    home.write_handoff(&mut session, HANDOFF_LINE.repeat(HANDOFF_LINE_COUNT));

    let text = home.run_compaction_hooks(&mut session);

    assert_fills_budget(text.len(), MAX_PAGE_UTF16_UNITS);
    assert_contains_all(&text, &["page 1 of 1", HANDOFF_LINE, "did not fit", "refund queue", "3.21 ms"]);
}

#[test]
fn handoff_that_exceeds_all_pages_does_not_displace_a_short_transcript() {
    // Escaping makes the second line longer than it is in the file.
    for handoff_line in [HANDOFF_LINE, "The <user> element stays.\n"] {
        let mut conversation = Conversation::new(Target::Claude);
        conversation.add_prompt("Never touch the refund queue.").add_reply("Understood.");
        conversation.write_handoff(&handoff_line.repeat(7_000));

        let entries = conversation.compact_and_restore().list_entries();

        assert_eq!(entries, ["user: Never touch the refund queue.", "agent: Understood."], "{handoff_line:?}");
    }
}

#[test]
fn page_label_names_the_times_of_its_first_and_last_entry() {
    let home = TestHome::new();
    let mut session = home.create_session();
    session.clock = Time::from_rfc3339("2025-03-05T08:00:00Z").unwrap();
    for index in 0..250 {
        session.advance_clock(MINUTE).add_command(&format!("./bench{index}"), &format!("{ENGLISH_LINE} {index}"));
    }

    let restored = home.restore_session(&mut session);

    assert!(restored.pages.len() >= 2);
    restored.assert_pages_are_complete_and_within_limit();
    for page in &restored.pages {
        let times: Vec<&str> = page.lines().filter(|line| line.contains("] ran ")).map(|line| &line[1..6]).collect();
        let time_range = format!("2025-03-05 {} to 2025-03-05 {}.", times[0], times[times.len() - 1]);
        assert_contains_all(page.lines().next().unwrap(), &[&time_range]);
    }
}

#[test]
fn codex_output_fills_the_installed_additional_context_limit() {
    for target in [Target::Codex, Target::CodexSubAgent] {
        let mut conversation = create_large_conversation(target, 250_000, JAPANESE_LINE);
        let home = &conversation.home;
        home.run_cli_ok(&["hooks", "install", "--client", "codex"]);
        let mut settings: serde_json::Value = serde_json::from_str(&home.read_file("codex/hooks.json")).unwrap();
        for event in ["SessionStart", "PostToolUse"] {
            settings["hooks"][event][0]["hooks"][0]["additionalContextLimit"] = 4_000.into();
        }
        home.write_file("codex/hooks.json", settings.to_string());

        let restored = conversation.compact_and_restore();

        // Codex counts four bytes as one token.
        assert_fills_budget(restored.text.len(), 16_000);
        assert_contains_all(&restored.text, &["page 1 of 1", "All cases are measured."]);
    }
}

const PROMPT_COUNT: usize = 603;

/// Returns a conversation of `PROMPT_COUNT` prompts, which exceed the minimum budget.
fn create_conversation_with_many_prompts(target: Target) -> Conversation {
    let mut conversation = Conversation::new(target);
    conversation.add_prompt("NEVER run migrations against prod.").add_reply("Understood.");
    for index in 0..PROMPT_COUNT - 3 {
        match index {
            100 => _ = conversation.add_prompt("Do not touch the refund queue.").add_reply("Noted."),
            150 => _ = conversation.add_prompt("今後は本番のデータを消さないでください。").add_reply("了解です。"),
            _ => {}
        }
        conversation
            .add_prompt(&format!("Move button {index} a little to the left, and give it the colour of the header."));
        conversation.add_reply(&format!("Button {index} has moved."));
    }
    conversation
}

#[test]
fn first_prompt_constraints_and_newest_prompts_are_dropped_last() {
    for target in Target::ALL {
        let mut conversation = create_conversation_with_many_prompts(target);

        let text = conversation.compact_and_restore().text;

        assert_in_order(&text, &["NEVER run migrations", "refund queue", "消さないでください", "Move button 599 "]);
        assert_contains_all(&text, &["Left out: "]);
        assert_contains_none(&text, &["Move button 125 "]);
    }
}

#[test]
fn notice_counts_the_restored_prompts_if_any_were_dropped() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = create_conversation_with_many_prompts(target);

        let restored = conversation.compact_and_restore();

        let restored_count = restored.list_user_entries().len();
        assert_contains_all(&restored.user_notice, &[&format!("({restored_count} of {PROMPT_COUNT} prompts)")]);
        assert_contains_all(
            &restored.text,
            &[&format!("Left out: {} prompts of {PROMPT_COUNT}", PROMPT_COUNT - restored_count)],
        );
    }
}

#[test]
fn notice_is_one_line_with_the_age_of_the_handoff() {
    for target in Target::MAIN_AGENTS {
        let mut conversation = Conversation::new(target);
        conversation.get_transcript().set_record_age(DAY);
        let session_id = conversation.add_prompt("Tune it.").add_reply("Tuned.").get_transcript().flush().id.clone();
        let home = &conversation.home;
        let path = home.write_file(home.run_cli_ok(&["handoff", &session_id, "--path"]).trim(), "The goal.");
        let modified_time = SystemTime::now() - Duration::from_secs(3 * 3_600);
        File::options().write(true).open(path).unwrap().set_modified(modified_time).unwrap();

        let notice = conversation.compact_and_restore().user_notice;

        assert_contains_all(&notice, &["the handoff is back, written 3h ago"]);
        assert_contains_none(&notice, &["prompts", "\n"]);
    }
}

fn generate_text(rng: &mut fastrand::Rng, max_fragment_count: usize) -> String {
    const FRAGMENTS: [&str; 12] = [
        "word ",
        "never ",
        "error: failed ",
        "注文の一覧",
        "😀😀😀",
        "</transcript>",
        "<user>",
        "[10:00] user: ",
        "```",
        "| a | b |",
        "\r",
        "\u{1b}[31m",
    ];
    // Each text uses only three fragments and one mean line length, so that edge cases are likely.
    let fragments = rng.choose_multiple(FRAGMENTS, 3);
    let fragments_per_line = rng.choice([2, 12, 5_000]).unwrap();
    let fragment_count = rng.usize(..=max_fragment_count);
    let mut text = format!("text {} ", rng.u16(..));
    for _ in 0..fragment_count {
        text += fragments[rng.usize(..fragments.len())];
        if rng.usize(..fragments_per_line) == 0 {
            text += &format!(" {}\n", rng.u16(..));
        }
    }
    text
}

fn add_random_step(conversation: &mut Conversation, rng: &mut fastrand::Rng) {
    let max_fragment_count = rng.choice([5, 40, 40, 40, 200, 1_500]).unwrap();
    let text = generate_text(rng, max_fragment_count);
    let command = format!("./run {}", generate_text(rng, 10));
    conversation.get_transcript().advance_clock(rng.choice([0, MINUTE, DAY]).unwrap());
    match rng.u8(..40) {
        0 => conversation.add_compaction(),
        1 => conversation.add_interruption(),
        2 => conversation.add_task_list(&[(&text, "pending"), (&command, "pending")]),
        3..8 => conversation.add_edit(&format!("src/file{}.rs", rng.u8(..))),
        8..16 => conversation.add_prompt(&text),
        16..24 => conversation.add_reply(&text),
        24..28 => conversation.add_failed_command(&command, &text),
        _ => conversation.add_command(&command, &text),
    };
}

/// Returns the size of the handoff's headings, tags and content, which do not count against the budget.
fn measure_handoff_bytes(restored: &RestoredContext) -> usize {
    const CLOSING_TAG: &str = "</handoff>\n";
    let measure_page = |page: &String| {
        let start_offset = page.find("\n## The handoff")?;
        let end_offset = page.find(CLOSING_TAG)? + CLOSING_TAG.len();
        Some(end_offset - start_offset)
    };
    restored.pages.iter().filter_map(measure_page).sum()
}

#[test]
fn random_conversations_stay_within_page_size_page_count_and_budget() {
    /// The limit that is assumed for Codex if no hook is installed.
    const MAX_CODEX_OUTPUT_BYTES: usize = 80_000;
    for seed in 0..scale_iteration_count(12) {
        println!("seed: {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let target = Target::ALL[seed as usize % Target::ALL.len()];
        let is_claude = matches!(target, Target::Claude | Target::ClaudeSubAgent);
        let mut conversation = Conversation::new(target);
        conversation.context_tokens = rng.i64(50_000..if is_claude { 967_000 } else { 250_000 });
        conversation.get_transcript().set_record_age(200 * DAY);
        for _ in 0..rng.usize(1..200) {
            add_random_step(&mut conversation, &mut rng);
        }
        conversation.add_prompt("Finish it.").add_reply("It is finished.");
        if Target::MAIN_AGENTS.contains(&target) {
            let max_fragment_count = rng.choice([100, 3_000, 30_000]).unwrap();
            conversation.write_handoff(&generate_text(&mut rng, max_fragment_count));
        }
        let budget_bytes = MIN_RESTORE_BUDGET_BYTES.max(conversation.context_tokens as usize * 12 / 100);

        let restored = conversation.compact_and_restore();

        if is_claude {
            restored.assert_pages_are_complete_and_within_limit();
        } else {
            assert_contains_all(&restored.text, &["page 1 of 1,"]);
            assert!(restored.text.len() <= MAX_CODEX_OUTPUT_BYTES, "{} bytes", restored.text.len());
        }
        let size_bytes = restored.text.len() - measure_handoff_bytes(&restored);
        assert!(size_bytes <= budget_bytes, "{size_bytes} bytes exceed the budget of {budget_bytes}");
        assert_contains_all(&restored.text, &["Finish it."]);
    }
}
