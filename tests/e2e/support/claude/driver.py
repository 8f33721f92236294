"""Runs Claude Code against the mock API, with a temporary home directory."""

import json
import subprocess
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from tests.e2e.support.claude.messages import (
    JsonObject,
    Response,
    build_text_block,
    build_text_response,
    build_tool_use,
)
from tests.e2e.support.claude.mock_api import MockMessagesApi
from tests.e2e.support.claude.terminal import Terminal, open_terminal
from tests.e2e.support.isolation import require_network_isolation

API_KEY = "placeholder-key-for-the-mock-api"
MODEL_1M = "claude-opus-5-5"
MODEL_200K = "claude-sonnet-4-6"
# With this variable set, the client's default window on a 1M model is 400k tokens.
DISABLE_TELEMETRY_VARIABLE = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"


class ClaudeDriver:
    def __init__(self, executable: Path, home: Path, temporary_directory: Path) -> None:
        require_network_isolation()
        self.executable = executable
        self.temporary_directory = temporary_directory
        self.config_directory = home / ".claude"
        self.project_directory = home / "demo"
        for directory in (self.config_directory, self.project_directory, temporary_directory):
            directory.mkdir(parents=True, exist_ok=True)
        self.api = MockMessagesApi(self.is_message_persisted)
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "TMPDIR": str(temporary_directory),
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_DATA_HOME": str(home / ".local/share"),
            "CODEX_HOME": str(home / ".codex"),
            "CLAUDE_CONFIG_DIR": str(self.config_directory),
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": self.api.url,
            DISABLE_TELEMETRY_VARIABLE: "1",
        }
        onboarding_state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [API_KEY[-20:]], "rejected": []},
            "projects": {str(self.project_directory): {"hasTrustDialogAccepted": True}},
        }
        (self.config_directory / ".claude.json").write_text(json.dumps(onboarding_state))

    def update_settings(self, settings: JsonObject, path: Path | None = None) -> None:
        """Merges `settings` into the file at `path`, by default the user's settings file."""
        path = path or self.config_directory / "settings.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))

    def build_read_responses(self, *context_sizes: int) -> list[Response]:
        """Returns one response for each of `context_sizes`. Each calls the Read tool, so the turn continues."""
        notes_path = self.project_directory / "notes.txt"
        notes_path.write_text("hello\n")
        blocks = [build_text_block("Reading."), build_tool_use("Read", file_path=str(notes_path))]
        return [Response(context_tokens, blocks) for context_tokens in context_sizes]

    def enqueue_read_tool_calls(self, *context_sizes: int) -> None:
        self.api.enqueue_responses(*self.build_read_responses(*context_sizes))

    def enqueue_turn(self, *context_sizes: int, final_text: str = "Done.") -> None:
        """Queues one response for each of `context_sizes`: Read calls, then `final_text`, which ends the turn."""
        self.enqueue_read_tool_calls(*context_sizes[:-1])
        self.api.enqueue_responses(build_text_response(context_sizes[-1], final_text))

    def _build_command(self, *arguments: str) -> list[str]:
        assignments = (f"{name}={value}" for name, value in self.environment.items())
        return ["env", "-i", *assignments, str(self.executable), *arguments]

    def run_cli(self, *arguments: str) -> str:
        command = self._build_command(*arguments)
        result = subprocess.run(
            command, cwd=self.project_directory, input="", capture_output=True, encoding="utf-8", timeout=120
        )
        if result.returncode:
            raise RuntimeError(f"Claude Code exited with status {result.returncode}: {result.stdout}{result.stderr}")
        return result.stdout

    def run_batch_turn(self, prompt: str, *arguments: str, model: str = MODEL_1M) -> str:
        """Runs one turn in print mode, and returns the session ID."""
        options = ("--model", model, "--permission-mode", "default", "--output-format", "json")
        return str(json.loads(self.run_cli("-p", prompt, *options, *arguments))["session_id"])

    def start_interactive(self, *arguments: str) -> AbstractContextManager[Terminal]:
        command = self._build_command("--model", MODEL_1M, "--permission-mode", "default", *arguments)
        socket_path = Path(tempfile.mkdtemp(dir=self.temporary_directory), "tmux")
        return open_terminal(command, self.project_directory, socket_path)

    def list_transcripts(self) -> list[Path]:
        return sorted((self.config_directory / "projects").rglob("*.jsonl"))

    def is_message_persisted(self, message_id: str) -> bool:
        return any(f'"{message_id}"'.encode() in path.read_bytes() for path in self.list_transcripts())

    def read_hook_outputs(self) -> list[str]:
        """Returns the context that hooks added to the conversation, with one item for each hook response."""
        records = (json.loads(line) for path in self.list_transcripts() for line in path.read_bytes().splitlines())
        attachments = (record["attachment"] for record in records if record["type"] == "attachment")
        return [
            output
            for attachment in attachments
            if attachment["type"] == "hook_additional_context"
            for output in attachment["content"]
        ]
