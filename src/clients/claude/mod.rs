//! The Claude Code adapter.

mod agent_messages;
mod arguments;
mod batch_results;
mod content_block;
mod defaults;
mod hooks;
mod install;
mod limit;
mod locator;
mod message_parts;
mod plugin;
mod processes;
mod record;
mod releases;
mod retained_state;
mod settings;
mod side_request;
mod sub_agents;
mod tags;
mod tool_calls;
mod tool_results;
mod user_text;

use super::Client;

struct ClaudeCode;

pub static CLAUDE_CODE: Client = Client {
    name: "claude",
    product_name: "Claude Code",
    agent_name: "Claude",
    default_directory: ".claude",
    directory_env_var: "CLAUDE_CONFIG_DIR",
    directory_flag: "claude-dir",
    resume_command: "claude --resume",
    batch_command: "claude -p --output-format json",
    compaction_loop_advice: "Type /clear, or find with /context what fills it. The likely cause is a large CLAUDE.md, skill, \
                  tool list or file that comes back after each summary.",
    default_cache_lifetime: Some(record::SHORT_CACHE_LIFETIME),
    is_sandboxed: false,
    rewrites_timestamps_on_fork: false,
    locator: &ClaudeCode,
    parser: &ClaudeCode,
    limit_resolver: &ClaudeCode,
    hook_protocol: &ClaudeCode,
    installer: &ClaudeCode,
};
