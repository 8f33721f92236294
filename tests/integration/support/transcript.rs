//! Writes transcripts in Claude Code's format.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use context_watch::util::time::{MINUTE, Millis, Time};
use serde_json::{Value, json};

const RECORD_INTERVAL_MS: Millis = 10;

/// A transcript writer that buffers its records until `flush`.
pub struct Transcript {
    pub id: String,
    pub path: PathBuf,
    /// The simulated time, which advances with each record.
    pub clock: Time,
    /// If set, records get strictly increasing timestamps from the system clock.
    pub uses_system_clock: bool,
    /// The `parentUuid` of the next record. Setting it to an earlier value simulates a rewind.
    pub head_uuid: Option<String>,
    /// The bytes that the next `flush` appends to the file.
    pub pending_bytes: Vec<u8>,
    model: String,
    /// The fields that are added to every record.
    common_fields: Value,
}

/// Returns a UUID whose first eight digits are unique within the test process.
pub fn generate_uuid() -> String {
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
    let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
    let prefix = (number as u32).wrapping_mul(0x9E37_79B1);
    format!("{prefix:08x}-0000-4000-8000-{number:012x}")
}

/// Returns a `usage` object whose input fields sum to `context_tokens`.
pub fn build_usage(context_tokens: i64, cache_write_tokens: i64) -> Value {
    let uncached_tokens = 2;
    json!({
        "input_tokens": uncached_tokens,
        "cache_creation_input_tokens": cache_write_tokens,
        "cache_read_input_tokens": context_tokens - cache_write_tokens - uncached_tokens,
        "output_tokens": 400,
        "cache_creation": {"ephemeral_1h_input_tokens": cache_write_tokens, "ephemeral_5m_input_tokens": 0},
    })
}

/// Returns the object `base` with the top-level fields of `overrides` added or replaced.
pub fn merge_objects(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

impl Transcript {
    pub fn new(claude_directory: &Path, project_directory: &Path) -> Self {
        let id = generate_uuid();
        let project_name = project_directory.file_name().unwrap();
        Self {
            path: claude_directory.join("projects").join(project_name).join(format!("{id}.jsonl")),
            clock: Time::now() - 5 * MINUTE,
            uses_system_clock: false,
            head_uuid: None,
            pending_bytes: Vec::new(),
            model: "claude-opus-5-5".into(),
            common_fields: json!({
                "cwd": project_directory,
                "sessionId": id,
                "version": "2.1.328",
                "gitBranch": "main",
                "entrypoint": "cli",
            }),
            id,
        }
    }

    pub fn set_model(&mut self, model: &str) -> &mut Self {
        self.model = model.into();
        self
    }

    /// Sets the field `name` on all subsequent records.
    pub fn set_common_field(&mut self, name: &str, value: impl Into<Value>) -> &mut Self {
        self.common_fields[name] = value.into();
        self
    }

    /// Sets the clock to `age_ms` before the current time. A negative age dates subsequent records in the future.
    pub fn set_record_age(&mut self, age_ms: Millis) -> &mut Self {
        self.clock = Time::now() - age_ms;
        self
    }

    pub fn advance_clock(&mut self, duration_ms: Millis) -> &mut Self {
        self.clock = self.clock + duration_ms;
        self
    }

    /// Advances the clock, and returns the timestamp for the next record.
    pub(super) fn generate_timestamp(&mut self) -> Time {
        if !self.uses_system_clock {
            self.advance_clock(RECORD_INTERVAL_MS);
            return self.clock;
        }
        let previous_time = Time::now();
        while Time::now() == previous_time {
            std::thread::yield_now();
        }
        self.clock = Time::now();
        self.clock
    }

    pub fn add_raw_bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.pending_bytes.extend(bytes.as_ref());
        self
    }

    /// Adds a record with `fields`, the common fields, a timestamp and a link to the previous record.
    pub fn add_record(&mut self, fields: Value) -> &mut Self {
        let uuid = generate_uuid();
        let parent_uuid = self.head_uuid.replace(uuid.clone());
        let header = json!({"parentUuid": parent_uuid, "uuid": uuid, "timestamp": self.generate_timestamp()});
        let defaults = merge_objects(header, self.common_fields.clone());
        let record = merge_objects(defaults, fields);
        self.add_raw_bytes(format!("{record}\n"))
    }

    pub fn add_user_message(&mut self, content: impl Into<Value>) -> &mut Self {
        self.add_record(json!({"type": "user", "message": {"role": "user", "content": content.into()}}))
    }

    /// Adds an assistant record. `message_fields` override the default fields of its message.
    pub fn add_assistant_message(&mut self, message_fields: Value) -> &mut Self {
        let defaults =
            json!({"id": generate_uuid(), "model": self.model, "content": [{"type": "text", "text": "Done."}]});
        self.add_record(json!({"message": merge_objects(defaults, message_fields), "type": "assistant"}))
    }

    /// Adds an assistant message with `text` and no usage.
    pub fn add_reply(&mut self, text: &str) -> &mut Self {
        self.add_assistant_message(json!({"content": [{"type": "text", "text": text}]}))
    }

    /// Adds a prompt and a response for each of `context_sizes`, which are in tokens.
    pub fn add_turns(&mut self, context_sizes: &[i64]) -> &mut Self {
        for &context_tokens in context_sizes {
            self.add_user_message("Go on.");
            self.add_assistant_message(json!({"usage": build_usage(context_tokens, 500)}));
        }
        self
    }

    /// Adds a tool call and its result. `result_fields` override the defaults of the `tool_result` block.
    pub fn add_tool_call(&mut self, name: &str, input: Value, result_fields: Value) -> &mut Self {
        self.add_tool_call_with_fields(name, input, result_fields, json!({}))
    }

    /// Adds a tool call and its result, with `record_fields` at the top level of the result's record.
    pub fn add_tool_call_with_fields(
        &mut self,
        name: &str,
        input: Value,
        result_fields: Value,
        record_fields: Value,
    ) -> &mut Self {
        let call_id = self.head_uuid.clone().unwrap_or_default();
        self.add_assistant_message(
            json!({"content": [{"type": "tool_use", "id": call_id, "name": name, "input": input}]}),
        );
        let result =
            merge_objects(json!({"type": "tool_result", "tool_use_id": call_id, "content": "ok"}), result_fields);
        self.add_record(merge_objects(json!({"type": "user", "message": {"content": [result]}}), record_fields))
    }

    pub fn add_command(&mut self, command: &str, output: &str) -> &mut Self {
        self.add_tool_call("Bash", json!({"command": command}), json!({"content": output}))
    }

    pub fn add_failed_command(&mut self, command: &str, output: &str) -> &mut Self {
        self.add_tool_call("Bash", json!({"command": command}), json!({"content": output, "is_error": true}))
    }

    /// Adds an automatic compaction at a context size of `tokens_before`.
    pub fn add_auto_compaction(&mut self, tokens_before: i64) -> &mut Self {
        let metadata =
            json!({"trigger": "auto", "preTokens": tokens_before, "postTokens": 14_000, "durationMs": 150_000});
        self.add_compaction(metadata)
    }

    /// Adds a manual compaction with `summary`, and the first response after it.
    pub fn add_manual_compaction(&mut self, summary: &str) -> &mut Self {
        self.add_compaction_boundary(json!({"trigger": "manual"}));
        self.add_summary_text(summary);
        self.add_assistant_message(json!({"usage": build_usage(50_000, 500)}))
    }

    /// Adds a compaction boundary with `metadata`, and a summary record.
    pub fn add_compaction(&mut self, metadata: Value) -> &mut Self {
        self.add_compaction_boundary(metadata).add_summary()
    }

    /// Adds a compaction summary record without a boundary.
    pub fn add_summary(&mut self) -> &mut Self {
        self.add_summary_text("A summary.")
    }

    /// Adds a compaction boundary with `metadata`, and no summary record.
    pub fn add_compaction_boundary(&mut self, metadata: Value) -> &mut Self {
        self.head_uuid = None;
        self.add_record(json!({"type": "system", "subtype": "compact_boundary", "compactMetadata": metadata}))
    }

    fn add_summary_text(&mut self, summary: &str) -> &mut Self {
        self.add_record(json!({"type": "user", "isCompactSummary": true, "message": {"content": summary}}))
    }

    pub fn add_title(&mut self, title: &str) -> &mut Self {
        let record = json!({"type": "custom-title", "customTitle": title});
        self.add_raw_bytes(format!("{record}\n"))
    }

    /// Copies the flushed records of `parent`, as a fork does, and adds `extra_fields` to each.
    pub fn copy_records_from(&mut self, parent: &Self, extra_fields: Value) -> &mut Self {
        for line in fs::read_to_string(&parent.path).unwrap().lines() {
            let record = merge_objects(serde_json::from_str(line).unwrap(), extra_fields.clone());
            self.add_raw_bytes(format!("{record}\n"));
        }
        self.head_uuid = parent.head_uuid.clone();
        self.clock = parent.clock;
        self
    }

    pub fn flush(&mut self) -> &mut Self {
        fs::create_dir_all(self.path.parent().unwrap()).unwrap();
        let mut file = File::options().create(true).append(true).open(&self.path).unwrap();
        file.write_all(&self.pending_bytes).unwrap();
        self.pending_bytes.clear();
        self
    }

    /// Adds `step_count` random steps. They cover every record type that changes session state, and malformed lines.
    pub fn add_random_records(&mut self, rng: &mut fastrand::Rng, step_count: usize) -> &mut Self {
        const MALFORMED_LINES: [&str; 4] = ["{\"type\":\"assistant\",\"mess\n", "\n", "[1]\n", "\0\0"];
        let mut context_tokens = 40_000;
        let mut rewind_target = None;
        for _ in 0..step_count {
            self.advance_clock(rng.i64(0..200));
            match rng.u8(..24) {
                0 => {
                    self.add_auto_compaction(context_tokens);
                    context_tokens = 60_000;
                }
                1 => {
                    self.add_summary();
                    context_tokens = 50_000;
                }
                2 => context_tokens = context_tokens / 3 + 6_000,
                3 => {
                    self.head_uuid = rewind_target.clone();
                    context_tokens = 41_000;
                }
                4 => rewind_target = self.head_uuid.clone(),
                5 => _ = self.add_record(json!({"type": "system", "subtype": "microcompact_boundary"})),
                6 => _ = self.set_model(rng.choice(["claude-opus-5-5", "claude-opus-4-6"]).unwrap()),
                7 => _ = self.add_turns(&[757]),
                8 => _ = self.add_raw_bytes(rng.choice(MALFORMED_LINES).unwrap()),
                9 => _ = self.add_title(&format!("題 \"{}\"", rng.u8(..))),
                10 => {
                    // Without its line feed, this record shares a line with the next one.
                    self.add_user_message("x");
                    self.pending_bytes.pop();
                }
                11 => {
                    let reused_id = format!("shared-{}", rng.u8(..3));
                    self.add_assistant_message(json!({"id": reused_id, "usage": build_usage(context_tokens, 9)}));
                }
                _ => {
                    context_tokens += rng.i64(0..30_000);
                    self.add_random_tool_calls(rng, context_tokens);
                }
            }
        }
        self
    }

    /// Adds one response that spans up to three records, each with a tool call.
    fn add_random_tool_calls(&mut self, rng: &mut fastrand::Rng, context_tokens: i64) {
        let response_id = generate_uuid();
        for index in 0..rng.i64(1..4) {
            let content = json!([{"type": "tool_use", "name": format!("Tool{index}")}]);
            self.add_assistant_message(
                json!({"id": response_id, "usage": build_usage(context_tokens + index, 500), "content": content}),
            );
            self.add_user_message("output \\\"".repeat(rng.usize(..40)));
        }
    }
}
