//! Uses arbitrary text as the prompts, commands, outputs and replies of a conversation. NUL separates the turns.
#![no_main]

use context_watch::{
    clients::normalizer::Normalizer,
    condense::{Collector, History, ItemPosition},
    domain::{
        conversation::Role,
        facts::{SummaryIndex, find_facts},
        message_part::{InputKind, MessagePart, ToolAction, ToolOutcome},
    },
    search::query::SearchQuery,
    util::scanner::JsonString,
};

const TURNS_PER_CYCLE: i64 = 5;

fn build_history(text: &str) -> History {
    let mut normalizer = Normalizer::default();
    let mut collector = Collector::new(Vec::new());
    for (turn, call_id) in text.split('\0').zip(1..) {
        let position = ItemPosition { address: (0, call_id as u64), ..ItemPosition::default() };
        if call_id % TURNS_PER_CYCLE == 0 {
            collector.add_compaction(position);
        }
        let first_line = turn.lines().next().unwrap_or_default().to_owned();
        let action =
            if call_id % 3 == 0 { ToolAction::WriteFile(first_line) } else { ToolAction::RunCommand(first_line) };
        let outcome = if call_id % 2 == 0 { ToolOutcome::Failed } else { ToolOutcome::Succeeded };
        for part in [
            MessagePart::from_user_input(InputKind::Prompt, turn),
            MessagePart::ToolCall { call_id, action },
            MessagePart::from_tool_result(call_id, turn.to_owned(), outcome),
            MessagePart::AgentMessage(JsonString::from_raw(turn.as_bytes()).into()),
        ] {
            normalizer.normalize_part(part, &mut |item, _| collector.add_item(item, position));
        }
    }
    History::new(collector, normalizer.redactor, |_| true, None)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let history = build_history(text);
    for budget_bytes in [2_000, 25_000] {
        let condensed = history.condense(budget_bytes);
        assert!(condensed.prompts.restored <= condensed.prompts.total);
        for section in condensed.sections {
            assert_eq!(section.render().matches(&format!("</{}>", section.tag)).count(), 1);
        }
    }

    let summary = SummaryIndex::new(text);
    for (role, has_failed) in [(Role::User, false), (Role::Agent, false), (Role::Tool, false), (Role::Tool, true)] {
        for fact in find_facts(text, role, has_failed) {
            summary.contains_fact(fact.kind, fact.token.as_deref(), &text[fact.range]);
        }
    }
    SearchQuery::new(&[text.chars().take(20).collect()]).match_chunks(text);
});
