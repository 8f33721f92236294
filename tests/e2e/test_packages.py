"""Installs each package in an empty home directory with no Rust on PATH, then runs a handoff cycle and `uninstall`."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.e2e.support.npm_registry import NpmRegistry, read_manifest
from tests.e2e.support.sandbox import Sandbox, start_process
from tests.e2e.support.transcript import Transcript
from tests.e2e.support.waiting import wait_until

pytestmark = pytest.mark.packages

# No real service manager runs in these tests. This stub runs the unit's ExecStart, with no Node.js on PATH.
SYSTEMCTL_STUB = """#!/bin/sh
PATH=/usr/bin:/bin
case $2 in restart | stop)
    [ ! -e ~/pid ] || { kill "$(cat ~/pid)"; rm ~/pid; flock "$XDG_DATA_HOME/context-watch/daemon.lock" true; }
esac
if [ "$2" = restart ]; then
    command=$(sed -n 's/^ExecStart=//p' "$XDG_CONFIG_HOME/systemd/user/context-watch.service")
    PATH= /bin/sh -c "exec $command" >~/daemon.log 2>&1 &
    echo $! >~/pid
fi
"""


@pytest.fixture(scope="module")
def node_platform() -> str:
    return subprocess.check_output(["node", "-p", "process.platform + '-' + process.arch"], text=True).strip()


@pytest.fixture
def release_directory(pytestconfig: pytest.Config) -> Path:
    directory: Path | None = pytestconfig.getoption("--release-directory")
    if directory is None:
        pytest.skip("requires --release-directory")
    return directory


@pytest.fixture
def sandbox(temporary_directory: Path) -> Iterator[Sandbox]:
    """A sandbox with a desktop, whose `binary` does not exist until the test installs it."""
    home = temporary_directory / "home with spaces"
    bin_directory = home / "bin"
    sandbox = Sandbox(home, binary=bin_directory / "context-watch")
    bin_directory.mkdir()
    for program_name in ("node", "npm", "sh"):
        program_path = shutil.which(program_name)
        assert program_path, f"{program_name} is not on PATH"
        (bin_directory / program_name).symlink_to(program_path)
    (bin_directory / "systemctl").write_text(SYSTEMCTL_STUB)
    (bin_directory / "systemctl").chmod(0o755)
    (sandbox.claude_directory / "projects").mkdir(parents=True)
    with sandbox.start_desktop():
        sandbox.environment |= {
            "PATH": str(bin_directory),
            "npm_config_prefix": str(home),
            "npm_config_offline": "true",
        }
        sandbox.environment |= {f"npm_config_{option}": "false" for option in ("audit", "fund", "update_notifier")}
        yield sandbox
        sandbox.run_command("systemctl", "--user", "stop")


def assert_setup_succeeds(sandbox: Sandbox) -> None:
    result = sandbox.run_cli_unchecked("setup")
    assert result.returncode == 0, result
    assert "All is set up" in result.stdout


def run_installed_hook(sandbox: Sandbox, session: Transcript, event: str, **fields: str) -> str:
    """Runs the command that the client's settings file lists for `event`."""
    entry = json.loads((sandbox.claude_directory / "settings.json").read_text())["hooks"][event][0]["hooks"][0]
    assert Path(entry["command"]).read_bytes().startswith(b"\x7fELF"), "a hook must run the binary, not the launcher"
    request = {"session_id": session.id, "transcript_path": str(session.path), "hook_event_name": event, **fields}
    command = [entry["command"], *entry["args"]]
    return subprocess.check_output(
        command, env=sandbox.environment | {"PATH": ""}, input=json.dumps(request), text=True
    )


def assert_handoff_cycle_succeeds(sandbox: Sandbox) -> None:
    session = Transcript(sandbox.claude_directory).add_bash_call("./bench", "p99 latency 41.7 ms")
    session.add_turns(905_000).flush()
    sandbox.wait_for_exact_notification_count(session.id, 1)
    handoff_prompt_output = run_installed_hook(sandbox, session, "PostToolUse")
    assert "handoff" in handoff_prompt_output

    run_installed_hook(sandbox, session, "PreCompact")
    session.add_compaction(967_400).flush()
    restore_output = run_installed_hook(sandbox, session, "SessionStart", source="compact")
    assert "41.7 ms" in restore_output

    session.add_turns(89_911).flush()
    sandbox.wait_for_exact_notification_count(session.id, 2)
    assert sandbox.query_sessions(session.id)[0]["context_tokens"] == 89_911


def assert_purge_removes_installation(sandbox: Sandbox) -> None:
    sandbox.run_cli("uninstall", "--purge")
    assert not (sandbox.claude_directory / "settings.json").exists()
    assert not sandbox.data_directory.exists()


def assert_lifecycle_succeeds(sandbox: Sandbox) -> None:
    assert_setup_succeeds(sandbox)
    assert_handoff_cycle_succeeds(sandbox)
    assert_purge_removes_installation(sandbox)


def test_cargo_installed_binary_completes_lifecycle(sandbox: Sandbox, installed_binary: Path) -> None:
    shutil.copy(installed_binary, sandbox.binary)

    assert_lifecycle_succeeds(sandbox)


def test_archive_completes_lifecycle(release_directory: Path, sandbox: Sandbox, node_platform: str) -> None:
    (archive_path,) = release_directory.glob(f"archives/*-{node_platform}.tar.gz")

    subprocess.run(["tar", "-xf", archive_path, "-C", sandbox.home, "--strip-components=1"], check=True)
    shutil.copy(sandbox.home / "context-watch", sandbox.binary)

    assert (sandbox.home / "man/context-watch-setup.1").exists()
    assert_lifecycle_succeeds(sandbox)


def test_npm_packages_have_no_install_scripts(release_directory: Path) -> None:
    manifests = [read_manifest(package_path) for package_path in release_directory.glob("npm/*")]

    assert not any("scripts" in manifest for manifest in manifests)


def test_npm_tarballs_complete_lifecycle(release_directory: Path, sandbox: Sandbox, node_platform: str) -> None:
    (launcher_package,) = release_directory.glob("npm/context-watch-[0-9]*")
    (platform_package,) = release_directory.glob(f"npm/*-{node_platform}-*")

    sandbox.run_command("npm", "install", "--global", launcher_package)
    launcher_only_result = sandbox.run_cli_unchecked()

    assert launcher_only_result.returncode == 1
    assert f"@context-watch/{node_platform} is missing" in launcher_only_result.stderr

    sandbox.run_command("npm", "install", "--global", launcher_package, platform_package)
    usage_error_result = sandbox.run_cli_unchecked("--no-such-flag")
    with start_process([str(sandbox.binary), "run"], env=sandbox.environment, stderr=subprocess.DEVNULL):
        wait_until(lambda: sandbox.query_json("status")["daemon"]["running"], "the daemon to start")

    assert usage_error_result.returncode == 2, "the launcher did not forward the exit status"
    assert not sandbox.query_json("status")["daemon"]["running"], "the launcher did not forward SIGTERM"
    assert_lifecycle_succeeds(sandbox)


def publish_release(registry: NpmRegistry, release_directory: Path, version: str) -> None:
    for package_path in release_directory.glob("npm/*"):
        registry.publish_package(package_path, version)


def get_daemon_executable(sandbox: Sandbox) -> str:
    return os.readlink(f"/proc/{sandbox.query_json('service', 'status')['pid']}/exe")


def test_npm_upgrade_preserves_running_installation(
    release_directory: Path, sandbox: Sandbox, npm_registry: NpmRegistry
) -> None:
    settings_path = sandbox.claude_directory / "settings.json"
    sandbox.environment |= {"npm_config_registry": npm_registry.url, "npm_config_offline": "false"}
    publish_release(npm_registry, release_directory, "0.0.1")
    npx_command = ["npm", "exec", "--yes", "context-watch", "setup"]

    npx_result = subprocess.run(npx_command, env=sandbox.environment, cwd=sandbox.home, capture_output=True, text=True)

    assert npx_result.returncode == 1, npx_result
    assert "npm install --global" in npx_result.stdout
    assert not settings_path.exists()

    sandbox.run_command("npm", "install", "--global", "context-watch")
    assert_setup_succeeds(sandbox)
    original_executable = get_daemon_executable(sandbox)
    original_settings = settings_path.read_text()

    publish_release(npm_registry, release_directory, "0.0.2")
    sandbox.run_command("npm", "install", "--global", "--cache", sandbox.home / "new-cache", "context-watch@latest")

    assert get_daemon_executable(sandbox).endswith("(deleted)"), "npm did not replace the running daemon's binary"
    assert_handoff_cycle_succeeds(sandbox)
    assert_setup_succeeds(sandbox)
    assert get_daemon_executable(sandbox) == original_executable
    assert settings_path.read_text() == original_settings
    assert_handoff_cycle_succeeds(sandbox)
    assert_purge_removes_installation(sandbox)
