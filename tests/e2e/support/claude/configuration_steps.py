"""Changes that a user may have made before the client starts. Each step takes a driver and a sandbox."""

import shutil
from pathlib import Path

from tests.e2e.support.claude.driver import DISABLE_TELEMETRY_VARIABLE, ClaudeDriver
from tests.e2e.support.sandbox import Sandbox

WINDOW_300K_SETTINGS = {"autoCompactWindow": 300_000}
LOCAL_SETTINGS_PATH = ".claude/settings.local.json"


def get_plugin_directory(claude: ClaudeDriver) -> Path:
    return claude.config_directory / "skills/context-watch"


def copy_binary(sandbox: Sandbox, directory_name: str) -> Path:
    (sandbox.home / directory_name).mkdir()
    return Path(shutil.copy(sandbox.binary, sandbox.home / directory_name / "context-watch"))


def write_team_settings(claude: ClaudeDriver, _: Sandbox) -> None:
    claude.update_settings(WINDOW_300K_SETTINGS, claude.project_directory / "team.json")


def set_window_for_model_alias(claude: ClaudeDriver, _: Sandbox) -> None:
    claude.update_settings({"autoCompactWindow": 600_000, "modelSettings": {"opus": WINDOW_300K_SETTINGS}})


def set_window_in_settings_env(claude: ClaudeDriver, _: Sandbox) -> None:
    claude.update_settings({"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "500000"}})


def enable_telemetry(claude: ClaudeDriver, _: Sandbox) -> None:
    del claude.environment[DISABLE_TELEMETRY_VARIABLE]


def set_window_at_git_root(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    sandbox.run_command("git", "init", "-qb", "main", claude.project_directory)
    claude.update_settings(WINDOW_300K_SETTINGS, claude.project_directory / LOCAL_SETTINGS_PATH)


def enter_subdirectory(claude: ClaudeDriver, _: Sandbox) -> None:
    claude.project_directory /= "package"
    claude.project_directory.mkdir()


def enter_worktree(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    git_command = ("git", "-C", claude.project_directory, "-c", "user.name=Dev", "-c", "user.email=dev@example.com")
    claude.project_directory = sandbox.home / "feature"
    sandbox.run_command(*git_command, "commit", "-qm", "Start", "--allow-empty")
    sandbox.run_command(*git_command, "worktree", "add", "-q", claude.project_directory)


def set_larger_window_in_working_directory(claude: ClaudeDriver, _: Sandbox) -> None:
    """The settings file at the git root takes precedence over the file that this step writes."""
    claude.update_settings({"autoCompactWindow": 500_000}, claude.project_directory / LOCAL_SETTINGS_PATH)


def install_project_hooks(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    # Use a second path, because the client deduplicates identical hook entries.
    sandbox.run_command(copy_binary(sandbox, "bin"), "hooks", "install", "--project", claude.project_directory)


def reinstall_from_path_with_special_characters(_: ClaudeDriver, sandbox: Sandbox) -> None:
    sandbox.run_cli("hooks", "uninstall")
    sandbox.binary = copy_binary(sandbox, "Zoë's 工具 $bin")
    sandbox.run_cli("hooks", "install")


def validate_plugin(claude: ClaudeDriver, _: Sandbox) -> None:
    claude.run_cli("plugin", "validate", str(get_plugin_directory(claude)))


def delete_plugin(claude: ClaudeDriver, _: Sandbox) -> None:
    shutil.rmtree(get_plugin_directory(claude))


def inject_usage_api_error(claude: ClaudeDriver, _: Sandbox) -> None:
    """Simulates a client version that throws when the plugin queries the compaction limit."""
    module_path = get_plugin_directory(claude) / "hooks/register.ts"
    source = module_path.read_text()
    usage_call = "$.session.usage("
    assert usage_call in source, f"{module_path} no longer calls {usage_call})"
    module_path.write_text(source.replace(usage_call, '((_: unknown): never => { throw new Error("changed"); })('))
