//! Writes rollouts (Codex transcripts), in the paginated format or the legacy format.

use serde_json::{Value, json};

use super::{
    TestHome, Transcript,
    transcript::{generate_uuid, merge_objects},
};

const OUTPUT_TOKENS: i64 = 100;
const CONTEXT_WINDOW_TOKENS: i64 = 258_400;

pub struct Rollout {
    /// Holds the session id, the path, the clock and the write buffer.
    pub transcript: Transcript,
    pub next_ordinal: i64,
    pub model: &'static str,
    is_legacy: bool,
    /// The sum of `total_tokens` over all responses.
    cumulative_tokens: i64,
    /// The `info` field of the next `token_count` event. Null before the first response.
    token_info: Value,
}

impl TestHome {
    pub fn create_rollout(&self, is_legacy: bool) -> Rollout {
        self.create_rollout_with_metadata(is_legacy, json!({}))
    }

    /// Creates a rollout in which `metadata` overrides fields of the `session_meta` record.
    pub fn create_rollout_with_metadata(&self, is_legacy: bool, metadata: Value) -> Rollout {
        self.convert_to_rollout(self.create_session(), is_legacy, metadata)
    }

    /// Creates a rollout with the clock of the empty `transcript`, and its id converted to UUID version 7.
    pub(super) fn convert_to_rollout(&self, mut transcript: Transcript, is_legacy: bool, metadata: Value) -> Rollout {
        transcript.id.replace_range(14..15, "7");
        let relative_path = format!("sessions/2027/01/02/rollout-2027-01-02T06-00-00-{}.jsonl", transcript.id);
        transcript.path = self.codex_directory.join(relative_path);
        let default_metadata = json!({
            "id": transcript.id,
            "cwd": self.project_directory,
            "cli_version": "0.177.4",
            "source": "cli",
            "git": {"branch": "main"},
        });
        let mut rollout = Rollout {
            transcript,
            next_ordinal: 0,
            model: "gpt-5.5",
            is_legacy,
            cumulative_tokens: 0,
            token_info: Value::Null,
        };
        rollout.add_record("session_meta", merge_objects(default_metadata, metadata));
        rollout
    }
}

fn build_usage(total_tokens: i64) -> Value {
    json!({
        "input_tokens": total_tokens - OUTPUT_TOKENS,
        "cached_input_tokens": total_tokens / 2,
        "output_tokens": OUTPUT_TOKENS,
        "reasoning_output_tokens": 40,
        "total_tokens": total_tokens,
    })
}

impl Rollout {
    pub fn add_record(&mut self, record_type: &str, payload: Value) -> &mut Self {
        let timestamp = self.transcript.generate_timestamp();
        let record =
            json!({"timestamp": timestamp, "ordinal": self.next_ordinal, "type": record_type, "payload": payload});
        self.transcript.add_raw_bytes(format!("{record}\n"));
        self.next_ordinal += 1;
        self
    }

    pub fn add_event(&mut self, event_type: &str, fields: Value) -> &mut Self {
        self.add_record("event_msg", merge_objects(json!({"type": event_type}), fields))
    }

    pub fn add_response_item(&mut self, item_type: &str, fields: Value) -> &mut Self {
        self.add_record("response_item", merge_objects(json!({"type": item_type}), fields))
    }

    pub fn start_turn(&mut self) -> &mut Self {
        self.add_event("task_started", json!({"model_context_window": CONTEXT_WINDOW_TOKENS}))
    }

    pub fn add_prompt(&mut self, text: &str) -> &mut Self {
        let content = json!([{"type": "text", "text": text}]);
        self.add_record("turn_context", json!({"model": self.model}));
        self.add_response_item("message", json!({"role": "user", "content": content}));
        if self.is_legacy {
            self.add_event("user_message", json!({"message": text}))
        } else {
            self.add_event("item_completed", json!({"item": {"type": "UserMessage", "content": content}}))
        }
    }

    /// Records the usage of a response with `total_tokens`, and returns the response id.
    fn record_usage(&mut self, total_tokens: i64) -> String {
        let response_id = generate_uuid();
        self.cumulative_tokens += total_tokens;
        self.token_info = json!({
            "total_token_usage": build_usage(self.cumulative_tokens),
            "last_token_usage": build_usage(total_tokens),
            "model_context_window": CONTEXT_WINDOW_TOKENS,
        });
        if !self.is_legacy {
            self.add_record(
                "token_usage_record",
                json!({"response_id": response_id, "usage": build_usage(total_tokens)}),
            );
        }
        response_id
    }

    /// Adds a `token_count` event with the usage of the last response.
    pub fn add_token_count(&mut self) -> &mut Self {
        self.add_event("token_count", json!({"info": self.token_info}))
    }

    pub fn add_command(&mut self, total_tokens: i64, command: &str, output: &str) -> &mut Self {
        self.add_command_with_exit_code(total_tokens, command, output, 0)
    }

    pub(super) fn add_command_with_exit_code(
        &mut self,
        total_tokens: i64,
        command: &str,
        output: &str,
        exit_code: i32,
    ) -> &mut Self {
        let call_id = generate_uuid();
        let arguments = json!({"cmd": command}).to_string();
        self.add_response_item(
            "function_call",
            json!({"name": "exec_command", "arguments": arguments, "call_id": call_id}),
        );
        self.record_usage(total_tokens);
        let output = format!("Wall time: 0.7 seconds\nProcess exited with code {exit_code}\nOutput:\n{output}");
        self.add_response_item("function_call_output", json!({"call_id": call_id, "output": output}));
        self.add_token_count()
    }

    /// Ends the turn with the reply "Done.".
    pub fn finish_turn(&mut self, total_tokens: i64) -> &mut Self {
        self.add_reply(total_tokens, "Done.")
    }

    /// Ends the turn with the reply `text`.
    pub fn add_reply(&mut self, total_tokens: i64, text: &str) -> &mut Self {
        self.add_response_item("message", json!({"role": "assistant", "content": [{"text": text}]}));
        self.record_usage(total_tokens);
        self.add_token_count().add_event("task_complete", json!({}))
    }

    /// Adds a prompt and a response for each of `context_sizes`, which are in tokens.
    pub fn add_turns(&mut self, context_sizes: &[i64]) -> &mut Self {
        for &total_tokens in context_sizes {
            self.start_turn().add_prompt("Go on.").finish_turn(total_tokens);
        }
        self
    }

    /// Adds a compaction whose summarization request used `total_tokens`.
    pub fn add_compaction(&mut self, total_tokens: i64) -> &mut Self {
        let response_id = if self.is_legacy { None } else { Some(self.record_usage(total_tokens)) };
        let payload = json!({"message": "", "replacement_history": [], "compaction_response_id": response_id});
        self.add_record("compacted", payload);
        self.add_event(
            "token_count",
            json!({"info": {"last_token_usage": {"input_tokens": 0, "total_tokens": 7_500}}}),
        );
        if self.is_legacy {
            return self.add_event("context_compacted", json!({}));
        }
        let fields = json!({"item": {"type": "ContextCompaction"}, "started_at_ms": 1_000, "completed_at_ms": 31_000});
        self.add_event("item_completed", fields)
    }

    /// Continues the session in a new file whose history excludes the record `ordinal` and all later records.
    pub fn revert_to_ordinal(&mut self, ordinal: i64) -> &mut Self {
        let id = self.transcript.flush().id.clone();
        let file_name = format!("rollout-2027-01-02T07-00-00-{id}_{:036}.jsonl", self.cumulative_tokens);
        self.transcript.path.set_file_name(file_name);
        self.next_ordinal = ordinal;
        let history_base = json!({"thread_id": id, "end_ordinal_exclusive": ordinal});
        self.add_record("session_meta", json!({"id": id, "history_base": history_base}))
    }

    /// Adds `step_count` random steps. They cover every record type that changes session state, and malformed lines.
    pub fn add_random_records(&mut self, rng: &mut fastrand::Rng, step_count: usize) -> &mut Self {
        const MALFORMED_LINES: [&str; 3] = ["{\"type\":\"compacted\",\"pay\n", "\n", "\0\0"];
        let mut context_tokens = 20_000;
        for _ in 0..step_count {
            context_tokens += rng.i64(1..20_000);
            match rng.u8(..14) {
                0 => {
                    self.add_compaction(context_tokens);
                    context_tokens = 20_000;
                }
                1 => _ = self.start_turn(),
                2 => _ = self.add_prompt("More."),
                3 => _ = self.add_token_count(),
                4 => {
                    _ = self
                        .add_response_item("reasoning", json!({"encrypted_content": "A".repeat(rng.usize(..3_000))}))
                }
                5 => {
                    self.add_event("thread_rolled_back", json!({"num_turns": 1}));
                    context_tokens = 21_000;
                }
                6 => self.model = rng.choice(["gpt-5.5", "gpt-6.2-sol"]).unwrap(),
                7 => _ = self.transcript.add_raw_bytes(rng.choice(MALFORMED_LINES).unwrap()),
                8 | 9 => _ = self.finish_turn(context_tokens),
                _ => _ = self.add_command(context_tokens, "ls", &"output \"".repeat(rng.usize(..90))),
            }
        }
        self
    }
}
