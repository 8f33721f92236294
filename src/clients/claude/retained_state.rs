//! Finds the state that Claude Code adds to the context after its own summary, but not after an instant compaction:
//! the invoked skills, the plan, and the background shells and agents.

use std::{collections::HashMap, io, path::PathBuf, sync::LazyLock};

use aho_corasick::AhoCorasick;
use serde_json::Value;

use super::tags;
use crate::{
    clients::transcripts::Transcript,
    util::{files, text, time::Time},
};

const MAX_SKILL_BYTES: usize = 20_000;
/// The most recently invoked skills are included up to this total size, and the others are only named.
const MAX_TOTAL_SKILL_BYTES: usize = 100_000;
const MAX_PLAN_BYTES: usize = 50_000;
const MAX_JOB_COUNT: usize = 50;
const MAX_JOB_LABEL_BYTES: usize = 300;

/// Only a line with one of these substrings can change the state, so no other line is parsed.
static RELEVANT_LINE: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let substrings = [
        "\"invokedSkill\"",
        "\"invoked_skills\"",
        "\"planFilePath\"",
        "\"Bash\"",
        "\"PowerShell\"",
        "\"backgroundTaskId\"",
        "\"async_launched\"",
        "\"TaskStop\"",
        "<task-notification>",
    ];
    AhoCorasick::new(substrings).expect("the substrings fit in an automaton")
});

struct Skill {
    name: String,
    instructions: String,
}

struct BackgroundJob {
    id: String,
    /// For example ``shell `npm run dev` ``.
    label: String,
    output_path: String,
    started_at: Option<Time>,
}

#[derive(Default)]
struct RetainedState {
    /// Ordered by last invocation, oldest first.
    skills: Vec<Skill>,
    plan_path: Option<PathBuf>,
    is_plan_mode_active: bool,
    running_jobs: Vec<BackgroundJob>,
    /// The shell commands, by tool call id.
    commands_by_call_id: HashMap<String, String>,
}

/// Returns the state at the end of `transcript` as Markdown sections, or an empty string if there is none.
pub fn describe_retained_state(transcript: &Transcript) -> io::Result<String> {
    let mut state = RetainedState::default();
    let mut lines = transcript.open_content()?.read_lines_from(0)?;
    while let Some(line) = lines.next_line()? {
        let Some(bytes) = line.bytes.filter(|bytes| RELEVANT_LINE.is_match(bytes)) else { continue };
        if let Ok(record) = serde_json::from_slice::<Value>(bytes) {
            state.apply_record(&record);
        }
    }
    Ok([state.format_jobs(), state.format_plan_mode(), state.format_plan(), state.format_skills()].concat())
}

impl RetainedState {
    fn apply_record(&mut self, record: &Value) {
        if record["isSidechain"] == true || record["copyOf"].is_string() {
            return;
        }
        let content = &record["message"]["content"];
        match record["type"].as_str() {
            Some("assistant") => get_array(content).iter().for_each(|block| self.apply_tool_call(block)),
            Some("user") => {
                let message_text = join_text_blocks(content);
                if let Some(name) = record["invokedSkill"]["name"].as_str() {
                    self.add_skill(name, &message_text);
                }
                self.apply_tool_result(record);
                self.apply_notifications(&message_text);
            }
            Some("attachment") => self.apply_attachment(&record["attachment"]),
            // A job that ends when the client exits has only a queued notification.
            Some("queue-operation") => self.apply_notifications(get_string(&record["content"])),
            _ => {}
        }
    }

    fn apply_tool_call(&mut self, block: &Value) {
        let input = &block["input"];
        if block["name"] == "TaskStop" {
            self.running_jobs.retain(|job| input["task_id"] != job.id.as_str());
        } else if let Some(command) = input["command"].as_str() {
            // A timeout can move any command to the background.
            let command = text::truncate_middle_at_words(command, MAX_JOB_LABEL_BYTES);
            self.commands_by_call_id.insert(get_string(&block["id"]).to_owned(), command);
        }
    }

    fn apply_tool_result(&mut self, record: &Value) {
        let result = &record["toolUseResult"];
        let tool_call_id = get_string(&record["message"]["content"][0]["tool_use_id"]);
        if let Some(job_id) = result["backgroundTaskId"].as_str() {
            let command = self.commands_by_call_id.remove(tool_call_id);
            let label = command.map_or_else(|| "shell".to_owned(), |command| format!("shell `{command}`"));
            self.add_job(job_id, &label, record);
        } else if result["status"] == "async_launched" {
            let label = format!("agent \"{}\"", get_string(&result["description"]));
            self.add_job(get_string(&result["agentId"]), &label, record);
        }
    }

    fn apply_attachment(&mut self, attachment: &Value) {
        if let Some(path) = attachment["planFilePath"].as_str() {
            self.plan_path = Some(path.into());
        }
        match get_string(&attachment["type"]) {
            "plan_mode" => self.is_plan_mode_active = true,
            "plan_mode_exit" => self.is_plan_mode_active = false,
            "invoked_skills" => self.add_missing_skills(get_array(&attachment["skills"])),
            _ => {}
        }
        self.apply_notifications(get_string(&attachment["prompt"]));
    }

    /// Adds each of `skills` that is not known yet. The client truncates these copies, so an original is preferred.
    fn add_missing_skills(&mut self, skills: &[Value]) {
        for skill in skills.iter().rev() {
            let name = get_string(&skill["name"]);
            if self.skills.iter().all(|original| original.name != name) {
                self.add_skill(name, get_string(&skill["content"]));
            }
        }
    }

    /// Removes each job that a notification in `message` reports as ended. Progress notifications have no status.
    fn apply_notifications(&mut self, message: &str) {
        for notification in message.split("<task-notification>").skip(1) {
            if tags::get_element_content(notification, "status").is_some_and(|status| status != "running") {
                let job_id = tags::get_element_content(notification, "task-id");
                self.running_jobs.retain(|job| Some(job.id.as_str()) != job_id);
            }
        }
    }

    fn add_skill(&mut self, name: &str, instructions: &str) {
        // The handoff skill is a single request, and must not be repeated.
        if name == "context-watch:handoff" {
            return;
        }
        self.skills.retain(|skill| skill.name != name);
        let instructions = text::truncate_middle_at_words(instructions, MAX_SKILL_BYTES);
        self.skills.push(Skill { name: name.to_owned(), instructions });
    }

    /// `result_record` holds the result of the tool call that started the job.
    fn add_job(&mut self, id: &str, label: &str, result_record: &Value) {
        if id.is_empty() {
            return;
        }
        self.running_jobs.retain(|job| job.id != id);
        let label = text::sanitize_line(&text::truncate_middle_at_words(label, MAX_JOB_LABEL_BYTES));
        let output_path = get_string(&result_record["toolUseResult"]["backgroundOutputPath"]).to_owned();
        let started_at = Time::from_rfc3339(get_string(&result_record["timestamp"]));
        self.running_jobs.push(BackgroundJob { id: id.to_owned(), label, output_path, started_at });
    }

    fn format_jobs(&self) -> String {
        if self.running_jobs.is_empty() {
            return String::new();
        }
        let mut section = "\n## Background jobs\nNo end is recorded for these, but an old one may have ended with \
                           its client. Check before starting one again.\n"
            .to_owned();
        let first_index = self.running_jobs.len().saturating_sub(MAX_JOB_COUNT);
        for BackgroundJob { id, label, output_path, started_at } in &self.running_jobs[first_index..] {
            let output_clause =
                if output_path.is_empty() { String::new() } else { format!(", output in {output_path}") };
            let time_clause =
                started_at.map(|time| format!(", started {}", time.format_local("%Y-%m-%d %H:%M"))).unwrap_or_default();
            section += &format!("- {label}, id {id}{output_clause}{time_clause}\n");
        }
        section
    }

    fn format_plan_mode(&self) -> String {
        let Some(path) = self.plan_path.as_ref().filter(|_| self.is_plan_mode_active) else { return String::new() };
        format!(
            "\n## Plan mode\nPlan mode is active. Until the user approves a plan, change nothing except the plan file {}.\n",
            path.display()
        )
    }

    fn format_plan(&self) -> String {
        let Some(path) = &self.plan_path else { return String::new() };
        let Ok(Some(plan)) = files::read_text(path) else { return String::new() };
        format!(
            "\n## Plan\nPlan mode saved this plan in {}. It may be complete already.\n\n{}\n",
            path.display(),
            text::truncate_middle_at_words(&plan, MAX_PLAN_BYTES)
        )
    }

    fn format_skills(&self) -> String {
        if self.skills.is_empty() {
            return String::new();
        }
        let mut section =
            "\n## Skills\nThese were invoked earlier. Their guidelines still apply, but do not repeat their \
                           one-time steps, and do not treat their arguments as a new request.\n"
                .to_owned();
        for Skill { name, instructions } in self.skills.iter().rev() {
            let is_within_limit = section.len() + instructions.len() <= MAX_TOTAL_SKILL_BYTES;
            let body = if is_within_limit { instructions } else { "[Omitted. Invoke it again if it is needed.]" };
            section += &format!("\n### {name}\n{body}\n");
        }
        section
    }
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the text of a message's `content`, which is a string or a list of blocks. Tool results are excluded.
fn join_text_blocks(content: &Value) -> String {
    let block_texts = get_array(content).iter().map(|block| get_string(&block["text"]));
    block_texts.chain(content.as_str()).collect()
}
