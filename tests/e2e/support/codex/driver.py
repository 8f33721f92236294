"""Runs Codex against the mock API, with a temporary home directory."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.support.codex.mock_api import JsonObject, MockResponsesApi, Response
from tests.e2e.support.isolation import require_network_isolation

# Disables every feature that contacts another host or leaves a process running. Tools cannot write to /tmp or TMPDIR.
CONFIG_TEMPLATE = """\
model = "{model}"
model_provider = "mock"
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
sandbox_mode = "workspace-write"
web_search = "disabled"
{settings}
[analytics]
enabled = false
[feedback]
enabled = false
[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
api_key_model_discovery = false
shell_snapshot = false
unbounded_connection_retries = false
[sandbox_workspace_write]
exclude_slash_tmp = true
exclude_tmpdir_env_var = true
[model_providers.mock]
name = "{provider}"
base_url = "{url}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


class AppServer:
    """A JSON-RPC connection to `codex app-server`, which is also the backend of the terminal interface."""

    def __init__(self, process: subprocess.Popen[str], driver: "CodexDriver") -> None:
        self.process = process
        self.driver = driver
        client_info = {"name": "e2e", "version": "0"}
        self.call_method("initialize", {"clientInfo": client_info, "capabilities": {"experimentalApi": True}})

    def call_method(self, method: str, params: JsonObject, awaited_notification: str | None = None) -> JsonObject:
        """Returns the result of `method`, after `awaited_notification` has arrived if one is given."""
        assert self.process.stdout
        print(json.dumps({"id": method, "method": method, "params": params}), file=self.process.stdin, flush=True)
        result: JsonObject | None = None
        for message in map(json.loads, self.process.stdout):
            if message.get("id") == method:
                assert "error" not in message, message
                result = message["result"]
            assert "requestApproval" not in message.get("method", ""), f"unexpected approval request: {message}"
            if result is not None and awaited_notification in (None, message.get("method")):
                return result
        raise RuntimeError(f"codex app-server exited during {method}")

    def start_thread(self) -> str:
        """Returns the thread ID."""
        return str(self.call_method("thread/start", {"cwd": str(self.driver.project_directory)})["thread"]["id"])

    def run_turn(self, thread_id: str, *responses: Response, prompt: str = "Go on.") -> str:
        """Returns the turn ID."""
        self.driver.api.response_queue.extend(responses)
        params = {"threadId": thread_id, "input": [{"type": "text", "text": prompt}]}
        return str(self.call_method("turn/start", params, awaited_notification="turn/completed")["turn"]["id"])


class CodexDriver:
    def __init__(self, executable: Path, home: Path, temporary_directory: Path) -> None:
        require_network_isolation()
        self.executable = executable
        self.config_path = home / ".codex/config.toml"
        self.project_directory = home / "demo"
        for directory in (self.config_path.parent, self.project_directory, temporary_directory):
            directory.mkdir(parents=True, exist_ok=True)
        self.api = MockResponsesApi()
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": str(temporary_directory),
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_DATA_HOME": str(home / ".local/share"),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "CODEX_HOME": str(self.config_path.parent),
        }
        self.write_config()

    def write_config(self, model: str = "gpt-5.5", settings: str = "", provider: str = "mock") -> None:
        """If `provider` is `OpenAI`, the client uses remote compaction."""
        config = CONFIG_TEMPLATE.format(model=model, settings=settings, provider=provider, url=self.api.url)
        self.config_path.write_text(config)

    def run_cli(self, *arguments: str) -> str:
        return subprocess.run(
            [self.executable, *arguments],
            cwd=self.project_directory,
            env=self.environment,
            input="",
            capture_output=True,
            encoding="utf-8",
            timeout=60,
            check=True,
        ).stdout

    def write_model_catalog(self, model: str, window_tokens: int) -> Path:
        """Copies the client's bundled catalog, with `window_tokens` as the window of `model`. Returns its path."""
        catalog = json.loads(self.run_cli("debug", "models", "--bundled"))
        (entry,) = (entry for entry in catalog["models"] if entry["slug"] == model)
        entry |= {"context_window": window_tokens, "max_context_window": window_tokens}
        entry.pop("auto_compact_token_limit", None)
        catalog_path = self.config_path.with_name("catalog.json")
        catalog_path.write_text(json.dumps(catalog))
        return catalog_path

    def run_batch_turn(self, *responses: Response) -> str:
        """Runs one turn of `codex exec`, and returns its stdout."""
        self.api.response_queue.extend(responses)
        return self.run_cli("exec", "--skip-git-repo-check", "--json", "Work.")

    @contextmanager
    def start_app_server(self) -> Iterator[AppServer]:
        with subprocess.Popen(
            [self.executable, "app-server"],
            cwd=self.project_directory,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        ) as process:
            try:
                yield AppServer(process, self)
                process.communicate(timeout=30)
            finally:
                process.kill()

    def approve_hooks(self) -> None:
        """Writes the config entries that a user's approval on the /hooks screen would write."""
        with self.start_app_server() as server:
            hooks = server.call_method("hooks/list", {"cwds": [str(self.project_directory)]})["data"][0]["hooks"]
        with self.config_path.open("a") as config_file:
            config_file.writelines(
                f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n' for hook in hooks
            )
