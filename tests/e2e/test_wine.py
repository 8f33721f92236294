"""The Windows build under Wine. Wine displays no toast notifications, so the alerts go to a webhook."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from tests.e2e.support.sandbox import Sandbox, start_process
from tests.e2e.support.transcript import Transcript
from tests.e2e.support.waiting import wait_until
from tests.e2e.support.webhook import WebhookServer

pytestmark = pytest.mark.wine


def to_windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def windows_binary(pytestconfig: pytest.Config) -> Path:
    path: Path | None = pytestconfig.getoption("--windows-binary")
    if path is None:
        pytest.skip("requires --windows-binary; `scripts/cross-check --wine` builds one")
    return path


@pytest.fixture
def sandbox(windows_binary: Path, temporary_directory: Path, webhook_server: WebhookServer) -> Iterator[Sandbox]:
    """A sandbox with its own Wine prefix."""
    sandbox = Sandbox(temporary_directory / "R&D 100% 設定", binary=windows_binary)
    config_path = sandbox.home / "config.toml"
    config_path.write_text(f"[channels.webhook]\nurl = '{webhook_server.url}'\n")
    sandbox.environment |= {
        "WINEPREFIX": str(temporary_directory / "wine"),
        "WINEDLLOVERRIDES": "mscoree,mshtml=",
        "WINEDEBUG": "-all",
        "CLAUDE_CONFIG_DIR": to_windows_path(sandbox.claude_directory),
        "CONTEXT_WATCH_CONFIG": to_windows_path(config_path),
        "CONTEXT_WATCH_DATA_DIR": to_windows_path(sandbox.data_directory),
    }
    try:
        subprocess.run(["wine", "wineboot"], env=sandbox.environment, check=True)
        yield sandbox
    finally:
        for flag in ("--kill", "--wait"):  # These affect only the server of WINEPREFIX.
            subprocess.run(["wineserver", flag], env=sandbox.environment)


def test_daemon_alerts_before_and_after_compaction(sandbox: Sandbox, webhook_server: WebhookServer) -> None:
    program = ["wine", str(sandbox.binary)]
    session = (
        Transcript(sandbox.claude_directory, cwd="C:\\Users\\dev\\shop").add_title("設計").add_turns(40_000).flush()
    )

    with start_process([*program, "run"], env=sandbox.environment):
        wait_until(
            lambda: json.loads(sandbox.run_command(*program, "status", "--json"))["daemon"]["running"],
            "the daemon to start",
        )
        second_daemon_result = subprocess.run([*program, "run"], env=sandbox.environment)
        session.add_turns(905_000).flush()
        wait_until(lambda: len(webhook_server.payloads) == 1, "the write-handoff alert")
        session.add_compaction(967_400).add_turns(89_911).flush()
        wait_until(lambda: len(webhook_server.payloads) == 2, "the read-handoff alert")

    assert second_daemon_result.returncode == 1
    assert [alert["summary"] for alert in webhook_server.payloads] == [
        "Write the handoff: 設計",
        "Read the handoff: 設計",
    ]
    compactions = json.loads(sandbox.run_command(*program, "compactions", "--json"))["compactions"]
    assert compactions[0]["after_tokens"] == 89_911
    registry_key = r"HKCU\SOFTWARE\Classes\AppUserModelId\context-watch"
    assert "DisplayName" in sandbox.run_command("wine", "reg", "query", registry_key)


def test_service_task_runs_through_conhost(sandbox: Sandbox) -> None:
    output = sandbox.run_command("wine", sandbox.binary, "service", "install", "--dry-run")

    assert "conhost.exe" in output


def ends_with_bytes(path: Path, trailer: bytes) -> bool:
    return path.exists() and path.read_bytes().endswith(trailer)


def try_overwrite_binary(sandbox: Sandbox, destination: Path, trailer: bytes) -> bool:
    """Copies the binary, with `trailer` appended, to `destination` through Wine. Returns whether that succeeded."""
    (sandbox.home / "new").write_bytes(sandbox.binary.read_bytes() + trailer)
    relative_destination = os.path.relpath(destination, sandbox.home).replace("/", "\\")
    command = ["wine", "cmd", "/c", "copy", "/y", "new", relative_destination]
    subprocess.run(command, env=sandbox.environment, cwd=sandbox.home, capture_output=True)
    return ends_with_bytes(destination, trailer)


def test_service_install_replaces_running_binary(sandbox: Sandbox) -> None:
    installed_binary = sandbox.home / "context-watch.exe"
    service_binary = sandbox.data_directory / "context-watch-service.exe"
    # Let the program create its data directory.
    sandbox.run_command("wine", sandbox.binary, "status")
    for directory in (sandbox.home, sandbox.data_directory):
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(sandbox.binary.with_name("bcryptprimitives.dll"), directory)
    service_command = ["wine", str(installed_binary), "service"]

    with ExitStack() as exit_stack:
        for trailer in (b"first release", b"second release"):
            assert try_overwrite_binary(sandbox, installed_binary, trailer)

            installer = exit_stack.enter_context(start_process([*service_command, "install"], env=sandbox.environment))
            wait_until(partial(ends_with_bytes, service_binary, trailer), "the service's binary", interval_seconds=0.2)
            # Wine's Task Scheduler runs no tasks, so start the task's program directly.
            exit_stack.enter_context(
                start_process(["wine", str(service_binary), "run", "--as-service"], env=sandbox.environment)
            )

            assert installer.wait() == 0
            assert not try_overwrite_binary(sandbox, service_binary, b"anything"), (
                "Wine did not lock the running binary"
            )
        sandbox.run_command(*service_command, "uninstall")

    assert not service_binary.exists()
