//! Builds the Claude Code plugin from the sources in `plugin/`.
//!
//! The plugin reports each session's compaction limit, makes side requests, compacts instantly, and provides the
//! `/handoff` skill.

use std::path::Path;

use serde_json::json;

use crate::clients::install::{Plugin, PluginFile};

const COMMAND_FILE_PREFIX: &str = "export const COMMAND: readonly string[] = ";

/// Builds the plugin for `client_directory`. The client automatically loads plugins from its `skills` directory.
pub fn build_plugin(client_directory: &Path, hook_command: &[String]) -> Plugin {
    let directory = client_directory.join("skills").join("context-watch");
    let build_file = |name: &str, content: &str, ownership_marker| PluginFile {
        path: directory.join(name),
        content: content.into(),
        ownership_marker,
    };
    macro_rules! embed_file {
        ($name:literal, $ownership_marker:literal) => {
            build_file($name, include_str!(concat!("../../../plugin/", $name)), $ownership_marker)
        };
    }
    let files = vec![
        embed_file!(".claude-plugin/plugin.json", r#""name": "context-watch""#),
        embed_file!("README.md", "`context-watch hooks install` puts this plugin"),
        embed_file!("hooks/hooks.json", r#"{ "modules": ["./register.ts"] }"#),
        embed_file!("hooks/register.ts", "ContextWatchLine"),
        embed_file!("hooks/exchanges.ts", "selectLastExchanges"),
        embed_file!("skills/handoff/SKILL.md", "context-watch has named its file"),
        build_file(
            "hooks/command.ts",
            &format!("{COMMAND_FILE_PREFIX}{};\n", json!(hook_command)),
            COMMAND_FILE_PREFIX,
        ),
    ];
    Plugin { directory, files }
}
