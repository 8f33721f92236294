//! Writes the same conversation for either client, as a session or a sub-agent, and collects its restored context.

use serde_json::{Value, json};

use super::{
    TestHome, Transcript,
    rollout::Rollout,
    transcript::{build_usage, merge_objects},
};

/// The number of `SessionStart` entries that `hooks install` writes for Claude Code.
pub const INSTALLED_PAGE_COUNT: usize = 15;
/// Claude Code's limit for one hook's output, in UTF-16 code units.
pub const MAX_PAGE_UTF16_UNITS: usize = 10_000;
pub const MIN_RESTORE_BUDGET_BYTES: usize = 25_000;
const SUB_AGENT_ID: &str = "a41c07be93d2f6058";

/// The client and the kind of agent that a test runs against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Claude,
    Codex,
    ClaudeSubAgent,
    CodexSubAgent,
}

impl Target {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::ClaudeSubAgent, Self::CodexSubAgent];
    pub const MAIN_AGENTS: [Self; 2] = [Self::Claude, Self::Codex];
    pub const SUB_AGENTS: [Self; 2] = [Self::ClaudeSubAgent, Self::CodexSubAgent];
}

enum TranscriptWriter {
    Claude(Transcript),
    Codex(Rollout),
}

pub struct Conversation {
    pub home: TestHome,
    /// The context size that each later response reports.
    pub context_tokens: i64,
    target: Target,
    writer: TranscriptWriter,
    /// Claude Code passes the parent's transcript to a sub-agent's hooks.
    claude_parent: Option<Transcript>,
    hook_fields: Value,
}

#[derive(Default)]
pub struct RestoredContext {
    pub pages: Vec<String>,
    /// The pages, joined by line feeds.
    pub text: String,
    /// The line that the client shows to the user.
    pub user_notice: String,
}

impl Conversation {
    pub fn new(target: Target) -> Self {
        // The test harness prints this on failure.
        println!("target: {target:?}");
        let home = TestHome::new();
        let mut claude_parent = None;
        let (writer, hook_fields) = match target {
            Target::Claude => (TranscriptWriter::Claude(home.create_session()), json!({})),
            Target::Codex => (TranscriptWriter::Codex(home.create_rollout(false)), json!({})),
            Target::ClaudeSubAgent => {
                let mut parent = home.create_session();
                parent.add_turns(&[40_000]).flush();
                let mut agent = home.create_session();
                agent.path = parent.path.with_extension("").join(format!("subagents/agent-{SUB_AGENT_ID}.jsonl"));
                agent.set_common_field("isSidechain", true).set_common_field("sessionId", parent.id.as_str());
                claude_parent = Some(parent);
                (TranscriptWriter::Claude(agent), json!({"agent_id": SUB_AGENT_ID}))
            }
            Target::CodexSubAgent => {
                let mut parent = home.create_rollout(false);
                parent.add_turns(&[20_000]).transcript.flush();
                let parent_id = parent.transcript.id;
                let metadata = json!({"session_id": parent_id, "source": {"subagent": {"thread_spawn": {}}}});
                let agent = home.create_rollout_with_metadata(false, metadata);
                let hook_fields = json!({"agent_id": agent.transcript.id, "session_id": parent_id});
                (TranscriptWriter::Codex(agent), hook_fields)
            }
        };
        Self { home, context_tokens: 100_000, target, writer, claude_parent, hook_fields }
    }

    pub fn get_transcript(&mut self) -> &mut Transcript {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => transcript,
            TranscriptWriter::Codex(rollout) => &mut rollout.transcript,
        }
    }

    pub fn add_prompt(&mut self, text: &str) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => _ = transcript.add_user_message(text),
            TranscriptWriter::Codex(rollout) => _ = rollout.start_turn().add_prompt(text),
        }
        self
    }

    pub fn add_reply(&mut self, text: &str) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => {
                let content = json!([{"type": "text", "text": text}]);
                transcript
                    .add_assistant_message(json!({"content": content, "usage": build_usage(self.context_tokens, 500)}));
            }
            TranscriptWriter::Codex(rollout) => _ = rollout.add_reply(self.context_tokens, text),
        }
        self
    }

    pub fn add_command(&mut self, command: &str, output: &str) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => _ = transcript.add_command(command, output),
            TranscriptWriter::Codex(rollout) => _ = rollout.add_command(self.context_tokens, command, output),
        }
        self
    }

    pub fn add_failed_command(&mut self, command: &str, output: &str) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => _ = transcript.add_failed_command(command, output),
            TranscriptWriter::Codex(rollout) => {
                _ = rollout.add_command_with_exit_code(self.context_tokens, command, output, 1)
            }
        }
        self
    }

    /// Adds an edit of the file at `relative_path` in the project directory.
    pub fn add_edit(&mut self, relative_path: &str) -> &mut Self {
        let path = self.home.project_directory.join(relative_path).display().to_string();
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => {
                transcript.add_tool_call("Edit", json!({"file_path": path, "new_string": "edited_content"}), json!({}));
            }
            TranscriptWriter::Codex(rollout) => {
                let changes = json!({path: {"type": "update", "unified_diff": "+edited_content"}});
                let item = json!({"type": "FileChange", "status": "completed", "changes": changes});
                rollout.add_event("item_completed", json!({"item": item}));
            }
        }
        self
    }

    /// Replaces the task list with `tasks`, which are pairs of subject and status.
    pub fn add_task_list(&mut self, tasks: &[(&str, &str)]) -> &mut Self {
        let format_tasks = |subject_key: &str| -> Vec<Value> {
            tasks.iter().map(|(subject, status)| json!({subject_key: subject, "status": status})).collect()
        };
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => {
                transcript.add_tool_call("TodoWrite", json!({"todos": format_tasks("content")}), json!({}));
            }
            TranscriptWriter::Codex(rollout) => {
                let arguments = json!({"plan": format_tasks("step")}).to_string();
                let call_id = rollout.next_ordinal.to_string();
                rollout.add_response_item(
                    "function_call",
                    json!({"name": "update_plan", "arguments": arguments, "call_id": call_id}),
                );
                rollout
                    .add_response_item("function_call_output", json!({"call_id": call_id, "output": "Plan updated"}));
            }
        }
        self
    }

    /// Sets the session goal, or clears it if `goal` is `None`.
    pub fn set_goal(&mut self, goal: Option<&str>) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => {
                let status = json!({"type": "goal_status", "sentinel": true, "met": goal.is_none(), "condition": goal});
                transcript.add_record(json!({"type": "attachment", "attachment": status}));
            }
            TranscriptWriter::Codex(rollout) => {
                let change =
                    goal.map_or("User cleared the goal.".into(), |goal| format!("User set the goal: {}", json!(goal)));
                let text =
                    format!("<codex_internal_context source=\"user_goal\">\n{change}\n</codex_internal_context>");
                rollout.add_response_item("message", json!({"role": "user", "content": [{"text": text}]}));
            }
        }
        self
    }

    pub fn add_interruption(&mut self) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => _ = transcript.add_user_message("[Request interrupted by user]"),
            TranscriptWriter::Codex(rollout) => _ = rollout.add_event("turn_aborted", json!({})),
        }
        self
    }

    /// Writes a compaction, and calls no hook.
    pub fn add_compaction(&mut self) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => _ = transcript.add_auto_compaction(self.context_tokens),
            TranscriptWriter::Codex(rollout) => _ = rollout.add_compaction(self.context_tokens),
        }
        self
    }

    pub fn write_handoff(&mut self, text: &str) {
        let session_id = self.get_transcript().flush().id.clone();
        let path = self.home.run_cli_ok(&["handoff", &session_id, "--path"]);
        self.home.write_file(path.trim(), text);
    }

    fn format_hook_input(&mut self, event: &str) -> String {
        let fields = merge_objects(json!({"hook_event_name": event, "source": "compact"}), self.hook_fields.clone());
        let agent_input = self.get_transcript().build_hook_input(fields.clone());
        self.claude_parent.as_mut().map_or(agent_input, |parent| parent.build_hook_input(fields))
    }

    /// Returns the hook's stdout.
    pub fn run_hook(&mut self, event: &str) -> String {
        let input = self.format_hook_input(event);
        self.home.run_cli_with_stdin(&["hook"], &input).expect_success()
    }

    /// Writes a compaction and calls the hooks, in the order that the client uses.
    pub fn compact_and_restore(&mut self) -> RestoredContext {
        self.run_hook("PreCompact");
        match self.target {
            Target::Claude | Target::ClaudeSubAgent => {
                let input = self.format_hook_input("SessionStart");
                let restored = self.home.collect_pages(&input, Some(INSTALLED_PAGE_COUNT));
                self.add_compaction();
                restored
            }
            Target::Codex => RestoredContext::parse([self.add_compaction().run_hook("SessionStart")]),
            Target::CodexSubAgent => RestoredContext::parse([self.add_compaction().run_hook("PostToolUse")]),
        }
    }
}

impl TestHome {
    /// Runs `hook --page N` from 1 until a page is empty. `page_count` is the value of `--pages`.
    pub fn collect_pages(&self, hook_input: &str, page_count: Option<usize>) -> RestoredContext {
        let request_page = |page_number: usize| {
            let mut arguments = vec!["hook".to_owned(), "--page".to_owned(), page_number.to_string()];
            arguments.extend(page_count.into_iter().flat_map(|count| ["--pages".to_owned(), count.to_string()]));
            self.run_cli_with_stdin(&arguments.iter().map(String::as_str).collect::<Vec<_>>(), hook_input)
                .expect_success()
        };
        RestoredContext::parse((1..=INSTALLED_PAGE_COUNT).map(request_page).take_while(|stdout| !stdout.is_empty()))
    }

    /// Runs the installed `SessionStart` entries after a compaction of `session`.
    pub fn restore_session(&self, session: &mut Transcript) -> RestoredContext {
        let input = session.build_hook_input(json!({"hook_event_name": "SessionStart", "source": "compact"}));
        self.collect_pages(&input, Some(INSTALLED_PAGE_COUNT))
    }
}

impl RestoredContext {
    fn parse(hook_outputs: impl IntoIterator<Item = String>) -> Self {
        let mut restored = Self::default();
        for stdout in hook_outputs {
            let output: Value = serde_json::from_str(&stdout).expect("the hook's stdout is not JSON");
            restored.pages.push(output["hookSpecificOutput"]["additionalContext"].as_str().unwrap().to_owned());
            restored.user_notice += output["systemMessage"].as_str().unwrap_or_default();
        }
        assert!(!restored.pages.is_empty(), "the hook printed no page");
        restored.text = restored.pages.join("\n");
        restored
    }

    /// Returns the lines inside every `<tag>` element.
    pub fn get_tag_content(&self, tag: &str) -> String {
        let closing_tag = format!("</{tag}>\n");
        let opening_tag = format!("\n<{tag}>\n");
        self.text.split(&opening_tag).skip(1).map(|rest| rest.split_once(&closing_tag).unwrap().0).collect()
    }

    /// Returns the entries of the condensed transcript, without their times and without indentation.
    pub fn list_entries(&self) -> Vec<String> {
        let mut entries: Vec<String> = Vec::new();
        for line in self.get_tag_content("transcript").lines() {
            if let Some(continuation) = line.strip_prefix(' ') {
                *entries.last_mut().unwrap() += &format!("\n{continuation}");
            } else if let Some((_, entry)) = line.split_once("] ") {
                entries.push(entry.to_owned());
            }
        }
        entries
    }

    /// Returns the entries that are attributed to the user.
    pub fn list_user_entries(&self) -> Vec<String> {
        self.list_entries().into_iter().filter(|entry| entry.starts_with("user")).collect()
    }

    /// Asserts that the pages are numbered consecutively from 1, and that none exceeds `MAX_PAGE_UTF16_UNITS`.
    #[track_caller]
    pub fn assert_pages_are_complete_and_within_limit(&self) {
        for (page, page_number) in self.pages.iter().zip(1..) {
            let label = format!("context-watch: restored context, page {page_number} of {}, ", self.pages.len());
            let page_length = page.encode_utf16().count();
            assert!(page.starts_with(&label), "expected {label:?}, got {:?}", page.lines().next());
            assert!(page_length <= MAX_PAGE_UTF16_UNITS, "page {page_number} has {page_length} code units");
        }
    }
}

/// Asserts that `text` contains each of `substrings`, in this order.
#[track_caller]
pub fn assert_in_order(text: &str, substrings: &[&str]) {
    let mut rest = text;
    for substring in substrings {
        rest = rest
            .split_once(substring)
            .unwrap_or_else(|| panic!("{substring:?} is missing or out of order in:\n{text}"))
            .1;
    }
}
