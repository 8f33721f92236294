//! Simulates a running Claude Code or Codex client, which writes records at the current time and calls the hooks.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use context_watch::util::time::Time;
use serde_json::{Value, json};

use super::{
    TestHome, Transcript,
    conversation::Target,
    home::{CommandOutput, read_directory_tree},
    rollout::Rollout,
    transcript::{build_usage, merge_objects},
};

const CONTEXT_TOKENS: i64 = 100_000;
/// The number of `SessionStart` entries that a simulated Claude Code runs.
pub const PAGE_HOOK_COUNT: usize = 3;

enum TranscriptWriter {
    Claude(Transcript),
    Codex(Rollout),
}

pub struct LiveSession<'a> {
    pub id: String,
    /// The process id that Claude Code passes to its hooks.
    pub client_pid: u32,
    home: &'a TestHome,
    writer: TranscriptWriter,
    /// The UUID of the Claude Code record that precedes the last turn.
    previous_head_uuid: Option<String>,
}

impl<'a> LiveSession<'a> {
    pub fn new(home: &'a TestHome, target: Target) -> Self {
        // The test harness prints this on failure.
        println!("target: {target:?}");
        Self::create(home, target == Target::Codex, json!({}))
    }

    fn create(home: &'a TestHome, is_codex: bool, codex_metadata: Value) -> Self {
        let mut transcript = home.create_session();
        transcript.uses_system_clock = true;
        let (id, writer) = if is_codex {
            let rollout = home.convert_to_rollout(transcript, false, codex_metadata);
            (rollout.transcript.id.clone(), TranscriptWriter::Codex(rollout))
        } else {
            (transcript.id.clone(), TranscriptWriter::Claude(transcript))
        };
        Self { id, client_pid: std::process::id(), home, writer, previous_head_uuid: None }
    }

    pub fn is_codex(&self) -> bool {
        matches!(self.writer, TranscriptWriter::Codex(_))
    }

    pub fn get_transcript(&mut self) -> &mut Transcript {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => transcript,
            TranscriptWriter::Codex(rollout) => &mut rollout.transcript,
        }
    }

    pub fn get_state_directory(&self) -> PathBuf {
        self.home.data_directory.join("handoffs").join(&self.id)
    }

    /// Sets the timestamp of the next records to `time`, or to the current time if `time` is `None`.
    pub fn set_record_time(&mut self, time: Option<Time>) -> &mut Self {
        let transcript = self.get_transcript();
        transcript.uses_system_clock = time.is_none();
        transcript.clock = time.unwrap_or_default();
        self
    }

    /// Writes a prompt and its reply, and calls no hook.
    pub fn write_turn(&mut self, prompt: &str) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => {
                self.previous_head_uuid = transcript.head_uuid.clone();
                transcript
                    .add_user_message(prompt)
                    .add_assistant_message(json!({"usage": build_usage(CONTEXT_TOKENS, 500)}));
            }
            TranscriptWriter::Codex(rollout) => _ = rollout.start_turn().add_prompt(prompt).finish_turn(CONTEXT_TOKENS),
        }
        self.get_transcript().flush();
        self
    }

    /// Writes a turn, runs the `PostToolUse` hook, and returns the context that the hook injects.
    pub fn run_turn(&mut self, prompt: &str) -> String {
        self.write_turn(prompt).run_hook_for_context("PostToolUse", json!({}))
    }

    /// Rewinds the last turn. In Claude Code, the rewind is visible only once the next turn is written.
    pub fn rewind_turn(&mut self) -> &mut Self {
        match &mut self.writer {
            TranscriptWriter::Claude(transcript) => transcript.head_uuid = self.previous_head_uuid.clone(),
            TranscriptWriter::Codex(rollout) => _ = rollout.add_event("thread_rolled_back", json!({"num_turns": 1})),
        }
        self
    }

    /// Writes the handoff as the agent does, and runs the `PostToolUse` hook.
    pub fn write_handoff(&mut self, text: &str) {
        // The mtime that the kernel assigns can lag behind the record timestamps, so the mtime is set explicitly.
        self.write_handoff_at(text, SystemTime::now);
    }

    pub fn write_handoff_at(&mut self, text: &str, get_time: impl FnOnce() -> SystemTime) {
        let path = self.home.write_file(self.home.get_handoff_path(self.get_transcript()), text);
        File::options().write(true).open(path).unwrap().set_modified(get_time()).unwrap();
        self.run_hook_for_context("PostToolUse", json!({}));
    }

    /// Returns the hook's stdout.
    pub fn run_hook(&mut self, arguments: &[&str], event: &str, fields: Value) -> String {
        let input = self.get_transcript().build_hook_input(merge_objects(json!({"hook_event_name": event}), fields));
        // The client creates a transcript only with its first record.
        let transcript_path = &self.get_transcript().path;
        if fs::metadata(transcript_path).unwrap().len() == 0 {
            fs::remove_file(transcript_path).unwrap();
        }
        let mut command = self.home.build_command(&self.home.binary_path);
        if !self.is_codex() {
            command.env("CLAUDE_PID", self.client_pid.to_string());
        }
        CommandOutput::capture(command.arg("hook").args(arguments), &input).expect_success()
    }

    /// Returns the context that the hook injects.
    pub fn run_hook_for_context(&mut self, event: &str, fields: Value) -> String {
        parse_context(&self.run_hook(&[], event, fields))
    }

    /// Runs the `SessionStart` entries with `page_numbers`, and returns the context that they inject.
    pub fn run_session_start_hooks(&mut self, source: &str, page_numbers: impl IntoIterator<Item = usize>) -> String {
        let mut context = String::new();
        let is_codex = self.is_codex();
        // Codex has a single `SessionStart` entry.
        for page_number in page_numbers.into_iter().filter(|&number| !is_codex || number == 1) {
            let arguments = ["--page", &page_number.to_string(), "--pages", &PAGE_HOOK_COUNT.to_string()];
            let arguments = if is_codex { &[][..] } else { &arguments };
            context += &parse_context(&self.run_hook(arguments, "SessionStart", json!({"source": source})));
        }
        context
    }

    /// Compacts, and returns the restored context.
    pub fn compact(&mut self) -> String {
        self.compact_with_pages(1..=PAGE_HOOK_COUNT)
    }

    /// Compacts, runs only the `SessionStart` entries for `page_numbers`, and returns the context that they inject.
    pub fn compact_with_pages(&mut self, page_numbers: impl IntoIterator<Item = usize>) -> String {
        self.run_hook(&[], "PreCompact", json!({"trigger": "manual"}));
        if let TranscriptWriter::Codex(rollout) = &mut self.writer {
            rollout.start_turn().add_compaction(CONTEXT_TOKENS).add_event("task_complete", json!({}));
        }
        let context = self.run_session_start_hooks("compact", page_numbers);
        if let TranscriptWriter::Claude(transcript) = &mut self.writer {
            // An automatic compaction would lower the learned limit to `CONTEXT_TOKENS`.
            transcript.add_compaction(json!({"trigger": "manual", "preTokens": CONTEXT_TOKENS})).flush();
        }
        context
    }

    /// Runs Claude Code's `/clear`, and returns the successor with its restored context.
    pub fn clear(&mut self) -> (Self, String) {
        self.clear_with_pages(1..=PAGE_HOOK_COUNT)
    }

    pub fn clear_with_pages(&mut self, page_numbers: impl IntoIterator<Item = usize>) -> (Self, String) {
        self.run_hook_for_context("SessionEnd", json!({"reason": "clear"}));
        let mut successor = Self { client_pid: self.client_pid, ..Self::create(self.home, false, json!({})) };
        let context = successor.run_session_start_hooks("clear", page_numbers);
        (successor, context)
    }

    /// Returns the context that the hook injects when a client resumes the session.
    pub fn resume(&mut self) -> String {
        self.run_session_start_hooks("resume", [1])
    }

    /// Forks the session, and calls the fork's `SessionStart` hook.
    ///
    /// A Claude Code fork copies the last cycle, with a `forkedFrom` field only if `has_parent_id` is set.
    /// A Codex fork always records the parent id, and copies no records.
    pub fn fork(&mut self, has_parent_id: bool) -> Self {
        let mut fork = Self::create(self.home, self.is_codex(), json!({"forked_from_id": self.id}));
        fork.run_session_start_hooks("fork", [1]);
        if let (TranscriptWriter::Claude(parent), TranscriptWriter::Claude(child)) =
            (&mut self.writer, &mut fork.writer)
        {
            let content = fs::read_to_string(&parent.flush().path).unwrap();
            let records: Vec<Value> = content.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            let start_index = records.iter().rposition(|record| record["subtype"] == "compact_boundary").unwrap_or(0);
            for mut record in records.into_iter().skip(start_index) {
                record["sessionId"] = json!(child.id);
                record.as_object_mut().unwrap().remove("forkedFrom");
                if has_parent_id {
                    record["forkedFrom"] = json!({"sessionId": parent.id});
                }
                child.add_raw_bytes(format!("{record}\n"));
            }
            child.head_uuid = parent.head_uuid.clone();
        }
        fork
    }

    /// Offers a side request at a compaction, and returns the request token if the hook grants the request.
    ///
    /// The protocol calls the token `ticket`, and the trigger of the offer `occasion`.
    pub fn offer_side_request(&mut self, context_tokens: i64) -> Option<Value> {
        self.get_transcript().add_turns(&[context_tokens]);
        let last_request = json!({"model": "m", "sentAt": Time::now().0, "usage": build_usage(context_tokens, 2_000)});
        let offer = json!({"offer": {"occasion": "compaction", "model": "m", "last": last_request}});
        let stdout = self.run_hook(&[], "ContextWatchOffer", offer);
        let mut grant: Value = serde_json::from_str(&stdout).ok()?;
        Some(grant["ticket"].take())
    }

    pub fn send_side_request_reply(&mut self, request_token: &Value, text: &str) {
        let text = format!("## State\n{text}\nEND OF HANDOFF");
        let result = json!({"isAnswered": true, "text": text, "usage": build_usage(300_000, 0)});
        // `ending` holds the outcome of the side request.
        self.run_hook(&[], "ContextWatchReply", json!({"ending": {"ticket": request_token, "result": result}}));
    }
}

fn parse_context(stdout: &str) -> String {
    if stdout.is_empty() {
        return String::new();
    }
    let output: Value = serde_json::from_str(stdout).expect("the hook's stdout is not JSON");
    output["hookSpecificOutput"]["additionalContext"].as_str().unwrap_or_default().to_owned()
}

impl TestHome {
    pub fn forget_session(&self, session_id: &str) -> String {
        self.run_cli_ok(&["forget", session_id, "--yes"])
    }

    /// Replaces the data directory with a copy whose files have new times and inodes, as `cp -r` does.
    pub fn replace_data_directory_with_copy(&self) {
        replace_with_copy(&self.data_directory);
    }

    /// Returns the files in the data directory and the project that contain `text`.
    pub fn list_files_containing(&self, text: &str) -> Vec<PathBuf> {
        let files =
            read_directory_tree(&self.data_directory).into_iter().chain(read_directory_tree(&self.project_directory));
        files
            .filter(|(_, content)| memchr::memmem::find(content, text.as_bytes()).is_some())
            .map(|(path, _)| path)
            .collect()
    }

    #[track_caller]
    pub fn assert_not_stored(&self, text: &str) {
        let paths = self.list_files_containing(text);
        assert!(paths.is_empty(), "{text:?} is stored in {paths:?}");
    }
}

pub fn replace_with_copy(directory: &Path) {
    let original_directory = directory.with_extension("original");
    fs::rename(directory, &original_directory).unwrap();
    fs::create_dir(directory).unwrap();
    // A directory sorts before its entries.
    for (path, content) in read_directory_tree(&original_directory) {
        let target_path = directory.join(path.strip_prefix(&original_directory).unwrap());
        if path.is_dir() {
            fs::create_dir(target_path).unwrap();
        } else {
            fs::write(target_path, content).unwrap();
        }
    }
    fs::remove_dir_all(original_directory).unwrap();
}
