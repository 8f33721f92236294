//! Runs the hook command with the input that a client sends.

use std::{fs, ops::RangeInclusive, path::PathBuf, thread};

use context_watch::util::files::FileVersion;
use serde_json::{Value, json};

use super::{TestHome, Transcript, conversation::MAX_PAGE_UTF16_UNITS, transcript::merge_objects};

impl Transcript {
    /// Flushes the transcript, and returns a hook's stdin: the session id, the transcript path and `fields`.
    pub fn build_hook_input(&mut self, fields: Value) -> String {
        self.flush();
        let common_fields = json!({"session_id": self.id, "transcript_path": self.path});
        merge_objects(common_fields, fields).to_string()
    }
}

impl TestHome {
    /// Runs the hook for `event`, and returns its stdout.
    ///
    /// Panics if the hook prints nothing and logs an error, unless `allows_hook_failure` is set.
    #[track_caller]
    pub fn run_hook(&self, session: &mut Transcript, event: &str, fields: Value) -> String {
        let error_path = self.data_directory.join("hook-problem.txt");
        let previous_error_version = FileVersion::from_path(&error_path);
        let input = session.build_hook_input(merge_objects(json!({"hook_event_name": event}), fields));

        let output = self.run_cli_with_stdin(&["hook"], &input);

        assert_eq!(output.stderr, "");
        // A failed hook also exits 0 with empty stdout, so only the error file distinguishes it.
        let has_logged_error = FileVersion::from_path(&error_path) != previous_error_version;
        if output.stdout.is_empty() && has_logged_error && !self.allows_hook_failure {
            panic!("the hook failed: {}", fs::read_to_string(error_path).unwrap());
        }
        output.expect_success()
    }

    /// Runs the hook for `event`, and returns the context that it injects, or the raw stdout if that is not JSON.
    #[track_caller]
    pub fn run_hook_for_context(&self, session: &mut Transcript, event: &str, fields: Value) -> String {
        let stdout = self.run_hook(session, event, fields);
        let Ok(output) = serde_json::from_str::<Value>(&stdout) else { return stdout };
        assert_eq!(output["hookSpecificOutput"]["hookEventName"], event);
        output["hookSpecificOutput"]["additionalContext"].as_str().unwrap().to_owned()
    }

    /// Returns the context that the `PostToolUse` hook injects.
    #[track_caller]
    pub fn run_post_tool_use_hook(&self, session: &mut Transcript) -> String {
        self.run_hook_for_context(session, "PostToolUse", json!({}))
    }

    /// Runs `PreCompact` and a single `SessionStart` hook, and returns the restored context.
    ///
    /// Does not append a compaction boundary record to the transcript.
    #[track_caller]
    pub fn run_compaction_hooks(&self, session: &mut Transcript) -> String {
        self.run_hook(session, "PreCompact", json!({"trigger": "auto"}));
        self.run_hook_for_context(session, "SessionStart", json!({"source": "compact"}))
    }

    /// Flushes `session`, and returns the path of its handoff for the current cycle.
    pub fn get_handoff_path(&self, session: &mut Transcript) -> PathBuf {
        session.flush();
        self.run_cli_ok(&["handoff", &session.id, "--path"]).trim().into()
    }

    /// Writes `content` as the handoff of the current cycle of `session`, and returns its path. Runs no hook.
    pub fn write_handoff(&self, session: &mut Transcript, content: impl AsRef<[u8]>) -> PathBuf {
        self.write_file(self.get_handoff_path(session), content)
    }

    /// Runs one `SessionStart` hook for each of `page_numbers` concurrently, and returns the pages that they inject.
    pub fn run_page_hooks(
        &self,
        session: &mut Transcript,
        source: &str,
        page_numbers: RangeInclusive<u8>,
    ) -> Vec<String> {
        let input = session.build_hook_input(json!({"hook_event_name": "SessionStart", "source": source}));
        let request_page = |page_number: u8| {
            let stdout =
                self.run_cli_with_stdin(&["hook", "--page", &page_number.to_string()], &input).expect_success();
            let output: Value = serde_json::from_str(&stdout).ok()?;
            output["hookSpecificOutput"]["additionalContext"].as_str().map(str::to_owned)
        };
        thread::scope(|scope| {
            let threads: Vec<_> = page_numbers.map(|number| scope.spawn(move || request_page(number))).collect();
            threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        })
    }

    /// Runs the compaction hooks, writes the compaction with `summary`, and returns all restored pages.
    ///
    /// Asserts that each page is within the size limit, and that no page remains pending.
    #[track_caller]
    pub fn compact_and_restore(&self, session: &mut Transcript, summary: &str) -> String {
        self.run_hook(session, "PreCompact", json!({"trigger": "auto"}));
        let pages = self.run_page_hooks(session, "compact", 1..=10);
        for page in &pages {
            assert!(page.encode_utf16().count() <= MAX_PAGE_UTF16_UNITS);
            assert!(page.starts_with("context-watch"));
        }
        session.add_manual_compaction(summary);
        assert_eq!(self.run_post_tool_use_hook(session), "", "a page was still pending after SessionStart");
        pages.join("\n")
    }
}
