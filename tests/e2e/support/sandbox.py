"""Runs context-watch with a temporary home directory and a cleared environment."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.e2e.support.paths import RELEASE_BINARY, SCRIPTS_DIRECTORY
from tests.e2e.support.waiting import wait_until


class Notification(NamedTuple):
    # The time at which dbus-monitor logged the `Notify` call, in seconds since the Unix epoch.
    timestamp: float
    text: str


@contextmanager
def start_process(command: list[str], **popen_options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts `command`, and terminates it on exit from the context."""
    with subprocess.Popen(command, **popen_options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Sandbox:
    def __init__(self, home: Path, claude_directory: Path | None = None, binary: Path = RELEASE_BINARY) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.binary = binary
        self.claude_directory = claude_directory or home / ".claude"
        self.data_directory = home / ".local/share/context-watch"
        self.hook_error_path = self.data_directory / "hook-problem.txt"
        self.daemon_log_path = home / "daemon.log"
        self.bus_log_path = home / "bus.log"
        self.environment = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(home),
            "CLAUDE_CONFIG_DIR": str(self.claude_directory),
            "CODEX_HOME": str(home / ".codex"),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "XDG_DATA_HOME": str(self.data_directory.parent),
            "XDG_RUNTIME_DIR": str(home / "run"),
        }

    def write_config(self, toml: str) -> None:
        config_path = self.home / ".config/context-watch/config.toml"
        config_path.parent.mkdir(parents=True, exist_ok=True)
        config_path.write_text(toml)

    def run_command(self, *command: str | Path) -> str:
        """Runs any program in the sandbox's environment. Returns its stdout, and raises if it fails."""
        return subprocess.check_output(command, env=self.environment, encoding="utf-8")

    def run_cli(self, *arguments: str | Path) -> str:
        """Runs context-watch. Returns its stdout, and raises if it fails."""
        return self.run_command(self.binary, *arguments)

    def run_cli_unchecked(self, *arguments: str, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        command = [str(self.binary), *arguments]
        return subprocess.run(command, env=self.environment, input=stdin, capture_output=True, encoding="utf-8")

    def query_json(self, *arguments: str) -> Any:
        return json.loads(self.run_cli(*arguments, "--json"))

    def query_sessions(self, *status_arguments: str) -> Any:
        return self.query_json("status", *status_arguments)["sessions"]

    def query_alerts(self) -> Any:
        return self.query_json("alerts")["alerts"]

    def query_compactions(self) -> Any:
        return self.query_json("compactions")["compactions"]

    def get_session_directory(self, session_id: str) -> Path:
        return self.data_directory / "handoffs" / session_id

    def get_handoff_path(self, session_id: str, cycle: int = 0) -> Path:
        return self.get_session_directory(session_id) / f"cycle-{cycle}.md"

    def load_state(self, session_id: str) -> Any:
        return json.loads((self.get_session_directory(session_id) / "state.json").read_text())

    def read_daemon_log(self) -> str:
        return self.daemon_log_path.read_text(errors="replace")

    def wait_for_log(self, text: str, timeout_seconds: float = 60) -> None:
        wait_until(lambda: text in self.read_daemon_log(), f"{text!r} in the daemon log", timeout_seconds)

    @contextmanager
    def start_daemon(self, *command_prefix: str) -> Iterator[subprocess.Popen[bytes]]:
        command = [*command_prefix, str(self.binary), "run"]
        with (
            self.daemon_log_path.open("wb") as log_file,
            start_process(command, env=self.environment, stderr=log_file) as daemon,
        ):
            self.wait_for_log("watching")
            yield daemon

    @contextmanager
    def start_desktop(self) -> Iterator[None]:
        """Starts an X display, a session bus and dunst, and records the `Notify` calls on that bus."""
        # `cat` keeps the desktop running until its stdin is closed.
        script = 'echo "$DISPLAY $DBUS_SESSION_BUS_ADDRESS"; cat'
        command = [str(SCRIPTS_DIRECTORY / "with-desktop"), "sh", "-c", script]
        with subprocess.Popen(command, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as desktop:
            assert desktop.stdout
            display, bus_address = desktop.stdout.readline().decode().split()
            self.environment |= {"DISPLAY": display, "DBUS_SESSION_BUS_ADDRESS": bus_address}
            with (
                self.bus_log_path.open("wb") as log_file,
                start_process(["dbus-monitor", "member=Notify"], env=self.environment, stdout=log_file),
            ):
                wait_until(lambda: b"NameLost" in self.bus_log_path.read_bytes(), "dbus-monitor to start")
                yield

    def read_notifications(self, session_id: str) -> list[Notification]:
        parts = re.split(r"^method call time=([\d.]+) .*$", self.bus_log_path.read_text(), flags=re.MULTILINE)
        calls = zip(parts[1::2], parts[2::2], strict=True)
        return [Notification(float(timestamp), text) for timestamp, text in calls if session_id[:8] in text]

    def wait_for_notification(self, session_id: str, min_count: int = 1, timeout_seconds: float = 60) -> None:
        description = f"notification {min_count} of session {session_id}"
        wait_until(lambda: len(self.read_notifications(session_id)) >= min_count, description, timeout_seconds)

    def wait_for_exact_notification_count(self, session_id: str, count: int) -> None:
        description = f"exactly {count} notifications of session {session_id}"
        wait_until(lambda: len(self.read_notifications(session_id)) == count, description)
