//! The Codex adapter. Codex calls a transcript a rollout, and a session a thread.

mod agent_messages;
mod batch_results;
mod event;
mod extra_tokens;
mod hooks;
mod install;
mod limit;
mod locator;
mod message_parts;
mod reader;
mod record;
mod settings;
mod sub_agents;
mod tool_calls;
mod tool_results;
mod user_text;

use super::Client;

struct Codex;

pub static CODEX: Client = Client {
    name: "codex",
    product_name: "Codex",
    agent_name: "Codex",
    default_directory: ".codex",
    directory_env_var: "CODEX_HOME",
    directory_flag: "codex-dir",
    resume_command: "codex resume",
    batch_command: "codex exec --json",
    compaction_loop_advice: "Type /new, or raise model_auto_compact_token_limit. The likely cause is a low limit, or a large \
                  AGENTS.md or tool list that comes back after each summary.",
    default_cache_lifetime: None,
    is_sandboxed: true,
    rewrites_timestamps_on_fork: true,
    locator: &Codex,
    parser: &Codex,
    limit_resolver: &Codex,
    hook_protocol: &Codex,
    installer: &Codex,
};
