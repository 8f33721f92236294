"""Options, isolation and fixtures for the end-to-end tests.

If a selected test needs a real client or private mounts, pytest installs the clients after collection and then
re-executes itself in new Linux namespaces with a cleared environment. The `desktops`, `packages`, `systemd` and `wine`
tests need real root, the network or the caller's PATH, so run them separately from the default selection.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser

pytest.register_assert_rewrite("tests.e2e.support")

from tests.e2e.support.browser import launch_chromium
from tests.e2e.support.claude.driver import ClaudeDriver
from tests.e2e.support.client_packages import CLAUDE_CODE, CODEX, install_client
from tests.e2e.support.codex.driver import CodexDriver
from tests.e2e.support.http_server import serve_in_background
from tests.e2e.support.isolation import build_isolation_prefix, is_in_single_user_namespace
from tests.e2e.support.npm_registry import NpmRegistry
from tests.e2e.support.paths import CACHE_DIRECTORY, RELEASE_BINARY, SCRIPTS_DIRECTORY
from tests.e2e.support.sandbox import Sandbox, start_process
from tests.e2e.support.waiting import wait_until
from tests.e2e.support.webhook import WebhookServer

# These variables are set only in the re-executed process.
IS_ISOLATED_ENV_VAR = "E2E_ISOLATED"
CLAUDE_EXECUTABLE_VARIABLE = "E2E_CLAUDE_EXECUTABLE"
CODEX_EXECUTABLE_VARIABLE = "E2E_CODEX_EXECUTABLE"


def resolve_path(value: str) -> Path:
    return Path(value).resolve()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("context-watch")
    for option, package in (("--claude-version", CLAUDE_CODE), ("--codex-version", CODEX)):
        help_text = f"a version or npm tag of {package.name} (default: {package.pinned_version})"
        group.addoption(option, default=package.pinned_version, metavar="VERSION", help=help_text)
    for option, default, help_text in (
        ("--binary", RELEASE_BINARY, "the binary under test (default: the release build)"),
        ("--windows-binary", None, "for -m wine: the Windows build"),
        ("--release-directory", None, "for -m packages: the output directory of `scripts/release pack`"),
        ("--screenshot-directory", CACHE_DIRECTORY / "screenshots", "for -m desktops: the output directory"),
    ):
        group.addoption(option, type=resolve_path, default=default, metavar="PATH", help=help_text)
    help_text = "for -m packages: a binary from `cargo install`; may be repeated"
    group.addoption(
        "--installed-binary", type=resolve_path, action="append", default=[], metavar="PATH", help=help_text
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "installed_binary" in metafunc.fixturenames:
        metafunc.parametrize("installed_binary", metafunc.config.getoption("--installed-binary"), ids=str)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    """Re-executes pytest in the namespaces that the selected tests need."""
    config = session.config
    if IS_ISOLATED_ENV_VAR in os.environ or config.getoption("--collect-only") or session.testsfailed:
        return
    fixture_names = {name for item in session.items if isinstance(item, pytest.Function) for name in item.fixturenames}
    isolate_network = not fixture_names.isdisjoint({"claude", "codex"})
    isolate_mounts = "user_namespace" in fixture_names
    if not (isolate_network or isolate_mounts):
        return

    # Output capture is suspended between tests, so the new process inherits the original stdout and stderr.
    variables = {IS_ISOLATED_ENV_VAR: "1"}
    if "claude" in fixture_names:
        variables[CLAUDE_EXECUTABLE_VARIABLE] = str(install_client(CLAUDE_CODE, config.getoption("--claude-version")))
    if "codex" in fixture_names:
        variables[CODEX_EXECUTABLE_VARIABLE] = str(install_client(CODEX, config.getoption("--codex-version")))
    prefix = build_isolation_prefix(variables, isolate_network=isolate_network, isolate_mounts=isolate_mounts)
    print("Restarting pytest in isolated namespaces", flush=True)
    os.execvp(prefix[0], [*prefix, sys.executable, "-B", "-m", "pytest", *config.invocation_params.args])


@pytest.fixture(scope="session")
def binary(pytestconfig: pytest.Config) -> Path:
    path: Path = pytestconfig.getoption("--binary")
    if not path.is_file():
        pytest.exit(
            f"{path} does not exist: run `cargo build --release`, or pass --binary", pytest.ExitCode.USAGE_ERROR
        )
    return path


@pytest.fixture
def temporary_directory() -> Iterator[Path]:
    """Replaces `tmp_path`, whose long paths can exceed the length limit of a Unix socket address."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


@pytest.fixture
def sandbox(temporary_directory: Path, binary: Path) -> Iterator[Sandbox]:
    sandbox = Sandbox(temporary_directory / "home", binary=binary)
    yield sandbox
    # pytest shows this output only if the test failed.
    if sandbox.daemon_log_path.exists():
        print(sandbox.read_daemon_log())


@pytest.fixture
def user_namespace() -> None:
    """Requests a private user and mount namespace, so that mounts and the inotify limit do not affect the host."""
    assert IS_ISOLATED_ENV_VAR in os.environ and is_in_single_user_namespace()


@pytest.fixture
def claude(sandbox: Sandbox, temporary_directory: Path) -> Iterator[ClaudeDriver]:
    """The real Claude Code and its mock API, in the sandbox's home directory."""
    driver = ClaudeDriver(Path(os.environ[CLAUDE_EXECUTABLE_VARIABLE]), sandbox.home, temporary_directory / "tmp")
    with serve_in_background(driver.api):
        yield driver


@pytest.fixture
def codex(sandbox: Sandbox, temporary_directory: Path) -> Iterator[CodexDriver]:
    """The real Codex and its mock API, in the sandbox's home directory."""
    driver = CodexDriver(Path(os.environ[CODEX_EXECUTABLE_VARIABLE]), sandbox.home, temporary_directory / "tmp")
    with serve_in_background(driver.api):
        yield driver


@pytest.fixture
def desktop(sandbox: Sandbox) -> Iterator[None]:
    """An X display, a session bus and dunst for the sandbox."""
    with sandbox.start_desktop():
        yield


@pytest.fixture
def daemon(sandbox: Sandbox, desktop: None) -> Iterator[None]:
    """A running daemon that sends its alerts to `desktop`."""
    with sandbox.start_daemon():
        yield


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with tempfile.TemporaryDirectory() as home, launch_chromium(Sandbox(Path(home))) as browser:
        yield browser


def is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def ntfy_url(sandbox: Sandbox) -> Iterator[str]:
    """The URL of a real ntfy server, whose rate limit is a burst of two requests and then one every 2 s."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(CACHE_DIRECTORY / "conda/bin/ntfy"), "serve", "--listen-http", f"127.0.0.1:{port}"]
    command += ["--log-level", "error", "--visitor-request-limit-burst", "2", "--visitor-request-limit-replenish", "2s"]
    with start_process(command, env=sandbox.environment):
        wait_until(lambda: is_port_open(port), f"ntfy to listen on port {port}")
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def webhook_server() -> Iterator[WebhookServer]:
    with serve_in_background(WebhookServer()) as server:
        yield server


@pytest.fixture
def npm_registry(temporary_directory: Path) -> Iterator[NpmRegistry]:
    with serve_in_background(NpmRegistry(temporary_directory / "registry")) as registry:
        yield registry


@pytest.fixture(params=["gnome", "kde", "xfce"])
def desktop_name(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def run_in_desktop_environment(desktop_name: str, temporary_directory: Path) -> Callable[[str], int]:
    """Runs a shell script on the desktop `desktop_name`, in `temporary_directory`. Returns the exit status."""
    launcher = SCRIPTS_DIRECTORY / "with-desktop-environment"

    def run_script(script: str) -> int:
        return subprocess.call([launcher, desktop_name, temporary_directory, "sh", "-c", script], timeout=900)

    return run_script


@pytest.fixture
def run_in_systemd_guest(temporary_directory: Path) -> Callable[[str], int]:
    """Runs a bash script in a virtual machine, in a copy of `temporary_directory`. Returns the exit status."""

    def run_script(script_name: str) -> int:
        return subprocess.call([SCRIPTS_DIRECTORY / "with-systemd", temporary_directory, "bash", script_name])

    return run_script
