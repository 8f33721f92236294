"""Fault injection: full and read-only disks, exhausted inotify watches, clock changes and blocking files.

The daemon must log each fault once, and recover without intervention.
"""

import fcntl
import json
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pytest

from tests.e2e.support import over_budget_cycle
from tests.e2e.support.sandbox import Sandbox, start_process
from tests.e2e.support.transcript import Transcript, build_usage
from tests.e2e.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("user_namespace", "desktop")

# A restore that waits for a side request takes 60 s.
MAX_RESTORE_SECONDS = 20
PAGE_COUNT = 15


class SmallDisk:
    """A 4 MB tmpfs that is mounted on the sandbox's data directory."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.mount_point = sandbox.data_directory
        self.filler_path = self.mount_point / "filler"

    def exhaust_space(self) -> None:
        with suppress(OSError):
            self.filler_path.write_bytes(bytes(8_000_000))
        assert shutil.disk_usage(self.mount_point).free == 0

    def release_space(self) -> None:
        self.filler_path.unlink()

    def remount_read_only(self) -> None:
        self.sandbox.run_command("mount", "-o", "remount,ro", self.mount_point)

    def remount_writable(self) -> None:
        self.sandbox.run_command("mount", "-o", "remount,rw", self.mount_point)


@pytest.fixture
def disk(sandbox: Sandbox, user_namespace: None) -> Iterator[SmallDisk]:
    sandbox.data_directory.mkdir(parents=True)
    sandbox.run_command("mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", sandbox.data_directory)
    yield SmallDisk(sandbox)
    sandbox.run_command("umount", "--lazy", sandbox.data_directory)


def create_alerting_session(sandbox: Sandbox, project: str = "shop") -> Transcript:
    """Writes a session whose context exceeds the alert threshold."""
    return Transcript(sandbox.claude_directory, f"/home/dev/{project}").add_turns(905_000).flush()


def assert_daemon_recovered(sandbox: Sandbox, expected_warning: str, *sessions: Transcript) -> None:
    """Asserts that each of `sessions` alerts once, a new session alerts, and `expected_warning` is the only warning."""
    for session in (*sessions, create_alerting_session(sandbox)):
        sandbox.wait_for_notification(session.id)
    assert [len(sandbox.read_notifications(session.id)) for session in sessions] == [1] * len(sessions)
    warnings = [line for line in sandbox.read_daemon_log().splitlines() if "WARN" in line]
    assert len(warnings) == 1, warnings
    assert expected_warning in warnings[0]


def run_hook(sandbox: Sandbox, session: Transcript, event: str, *flags: str, **fields: object) -> str:
    request = {"session_id": session.id, "transcript_path": str(session.flush().path), "hook_event_name": event}
    environment = sandbox.environment | {"CLAUDE_PID": "4001"}
    command = [str(sandbox.binary), "hook", *flags]
    return subprocess.check_output(command, input=json.dumps(request | fields), env=environment, text=True)


def run_session_start_hook(sandbox: Sandbox, session: Transcript, source: str, page_number: int) -> str:
    flags = ("--page", str(page_number), "--pages", str(PAGE_COUNT))
    return run_hook(sandbox, session, "SessionStart", *flags, source=source)


def restore_pages(sandbox: Sandbox, session: Transcript, source: str) -> list[str]:
    """Runs all `SessionStart` hooks concurrently, and returns their pages."""
    session.flush()
    with ThreadPoolExecutor(PAGE_COUNT) as executor:
        outputs = list(
            executor.map(
                lambda number: run_session_start_hook(sandbox, session, source, number), range(1, PAGE_COUNT + 1)
            )
        )
    return over_budget_cycle.extract_pages(f"[{','.join(output for output in outputs if output)}]")


def create_over_budget_session(sandbox: Sandbox) -> Transcript:
    session = Transcript(sandbox.claude_directory).add_user_message(over_budget_cycle.USER_INSTRUCTION)
    for suite in over_budget_cycle.list_suite_numbers(0):
        session.add_bash_call(f"./bench {suite}", over_budget_cycle.format_suite_output(suite))
    session.add_text_response("All suites ran.", context_tokens=960_000).flush()
    over_budget_cycle.write_handoff(Path(sandbox.run_cli("handoff", session.id, "--path").strip()))
    return session


def assert_restores_at_compaction_and_clear(sandbox: Sandbox, session: Transcript) -> None:
    run_hook(sandbox, session, "PreCompact")
    pages = restore_pages(sandbox, session, "compact")
    over_budget_cycle.assert_restored(pages, cycle=0, compacted_tokens=960_000)

    run_hook(sandbox, session, "SessionEnd", reason="clear")
    successor = Transcript(sandbox.claude_directory)
    pages = restore_pages(sandbox, successor, "clear")
    over_budget_cycle.assert_restored(pages, cycle=0, compacted_tokens=960_000)

    prompt_output = run_hook(sandbox, successor, "UserPromptSubmit")
    assert prompt_output == ""


def test_daemon_recovers_from_full_disk(sandbox: Sandbox, disk: SmallDisk) -> None:
    with sandbox.start_daemon():
        disk.exhaust_space()
        session = Transcript(sandbox.claude_directory).add_turns(*range(5_000, 905_001, 500)).flush()
        sandbox.wait_for_log("disk is full")
        time.sleep(5)  # The fault persists through several retries.

        disk.release_space()

        assert_daemon_recovered(sandbox, "disk is full", session)
        assert sandbox.query_sessions(session.id)[0]["responses"] == 1801


def test_restores_all_pages_on_full_disk(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_over_budget_session(sandbox)

    disk.exhaust_space()

    assert_restores_at_compaction_and_clear(sandbox, session)


def test_restores_all_pages_with_corrupt_database(sandbox: Sandbox) -> None:
    session = create_over_budget_session(sandbox)

    for path in sandbox.data_directory.glob("ledger.db*"):
        path.write_bytes(b"not a database" * 1_000)

    assert_restores_at_compaction_and_clear(sandbox, session)
    assert sandbox.hook_error_path.exists(), "the hook did not report the corrupt database"


def test_defers_pending_pages_while_disk_is_read_only(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_over_budget_session(sandbox)
    run_hook(sandbox, session, "PreCompact")
    # Only the hook for page 1 runs, so the other pages stay pending.
    first_output = run_session_start_hook(sandbox, session, "compact", page_number=1)
    session.add_compaction(960_000).add_turns(40_000)

    disk.remount_read_only()
    read_only_outputs = [run_hook(sandbox, session, "PostToolUse") for _ in range(3)]
    disk.remount_writable()
    writable_outputs = [run_hook(sandbox, session, "PostToolUse") for _ in range(2)]

    assert first_output
    assert read_only_outputs == [""] * 3
    assert "page 2 of" in writable_outputs[0]
    assert "page 3 of" in writable_outputs[1]


def test_restores_once_on_read_only_disk(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_over_budget_session(sandbox)
    run_hook(sandbox, session, "PreCompact")
    disk.remount_read_only()

    pages = restore_pages(sandbox, session, "compact")
    session.add_compaction(960_000).add_turns(40_000)
    later_outputs = [run_hook(sandbox, session, "PostToolUse") for _ in range(3)]

    over_budget_cycle.assert_restored(pages, cycle=0, compacted_tokens=960_000)
    assert later_outputs == [""] * 3


def create_session_with_hook_state(sandbox: Sandbox) -> Transcript:
    session = Transcript(sandbox.claude_directory, age=timedelta(seconds=10))
    session.add_user_message(over_budget_cycle.USER_INSTRUCTION).add_turns(500_000)
    run_hook(sandbox, session, "UserPromptSubmit")
    return session


def offer_side_request(sandbox: Sandbox, session: Transcript) -> object:
    """Returns the request token (the `ticket` field), or `None` if the hook rejects the offer."""
    last_request = {"model": session.model, "sentAt": int(time.time() * 1000), "usage": build_usage(500_000)}
    # `occasion` is the trigger of the offer.
    offer = {"occasion": "compaction", "model": session.model, "last": last_request}
    output = run_hook(sandbox, session, "ContextWatchOffer", offer=offer)
    return json.loads(output)["ticket"] if output else None


def assert_restores_without_waiting(sandbox: Sandbox, session: Transcript) -> None:
    run_hook(sandbox, session, "PreCompact")
    start_time = time.monotonic()
    pages = restore_pages(sandbox, session, "compact")
    elapsed_seconds = time.monotonic() - start_time
    assert elapsed_seconds < MAX_RESTORE_SECONDS
    assert over_budget_cycle.USER_INSTRUCTION in "".join(pages)


def test_rejected_side_request_does_not_delay_restore(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_session_with_hook_state(sandbox)
    disk.exhaust_space()

    request_token = offer_side_request(sandbox, session)

    assert request_token is None
    assert_restores_without_waiting(sandbox, session)

    disk.release_space()
    request_token = offer_side_request(sandbox, session)

    assert request_token, "the full disk was not the cause of the rejection"


def test_unsaved_side_request_response_does_not_delay_restore(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_session_with_hook_state(sandbox)
    request_token = offer_side_request(sandbox, session)
    assert request_token
    assert sandbox.load_state(session.id)["side_requests"]
    disk.exhaust_space()
    result = {"text": "## Goal\nShip the importer.\nEND OF HANDOFF", "usage": build_usage(500_000)}

    # `ending` holds the outcome of the side request.
    run_hook(sandbox, session, "ContextWatchReply", ending={"ticket": request_token, "result": result})

    assert not sandbox.get_handoff_path(session.id).exists()
    assert_restores_without_waiting(sandbox, session)


def assert_disk_full_error(result: subprocess.CompletedProcess[str]) -> None:
    assert result.returncode == 1
    assert "disk is full" in result.stderr
    assert not result.stdout


def assert_only_session_forgotten(sandbox: Sandbox, session: Transcript, other_session: Transcript) -> None:
    assert not sandbox.get_session_directory(session.id).exists()
    assert [status["id"] for status in sandbox.query_sessions("--all")] == [other_session.id]
    assert over_budget_cycle.HANDOFF_LINES[0] in sandbox.run_cli("handoff", other_session.id)

    session.advance_clock_to_now().add_user_message("Start the exporter.").add_text_response("Started.")
    restored_text = "".join(restore_pages(sandbox, session, "compact"))

    assert "Start the exporter." in restored_text
    assert over_budget_cycle.USER_INSTRUCTION not in restored_text


def test_forget_is_repeatable_after_full_disk(sandbox: Sandbox, disk: SmallDisk) -> None:
    # No process has the database open, so SQLite cannot create its shared-memory file.
    session, other_session = create_over_budget_session(sandbox), create_over_budget_session(sandbox)
    disk.exhaust_space()

    first_result = sandbox.run_cli_unchecked("forget", session.id, "--yes")
    disk.release_space()
    sandbox.run_cli("forget", session.id, "--yes")

    assert_disk_full_error(first_result)
    assert_only_session_forgotten(sandbox, session, other_session)


def test_forget_deletes_files_on_full_disk_with_daemon(sandbox: Sandbox, disk: SmallDisk) -> None:
    session, other_session = create_over_budget_session(sandbox), create_over_budget_session(sandbox)
    with sandbox.start_daemon():
        sandbox.wait_for_log("caught up")
        disk.exhaust_space()

        first_result = sandbox.run_cli_unchecked("forget", session.id, "--yes")

        assert_disk_full_error(first_result)
        assert not sandbox.get_session_directory(session.id).exists()

        disk.release_space()
        sandbox.run_cli("forget", session.id, "--yes")

        assert_only_session_forgotten(sandbox, session, other_session)


def test_purge_completes_on_full_disk(sandbox: Sandbox, disk: SmallDisk) -> None:
    # The client's settings are on the same disk, so they cannot be written until the purge has freed space.
    settings_path = disk.mount_point / "claude/settings.json"
    settings_path.parent.mkdir()
    settings_path.write_text('{"model": "opus"}')
    directory_arguments = ("--claude-dir", str(settings_path.parent))
    sandbox.run_cli(*directory_arguments, "hooks", "install")
    session = Transcript(settings_path.parent).add_turns(905_000).flush()
    Path(sandbox.run_cli(*directory_arguments, "handoff", session.id, "--path").strip()).write_text("The goal.")
    disk.exhaust_space()

    sandbox.run_cli(*directory_arguments, "uninstall", "--purge")

    assert sorted(path.name for path in disk.mount_point.iterdir()) == ["claude", "filler"]
    assert settings_path.read_text() == '{"model": "opus"}'


def test_daemon_recovers_from_read_only_data_directory(sandbox: Sandbox, disk: SmallDisk) -> None:
    session = create_alerting_session(sandbox)
    disk.remount_read_only()
    # `start_daemon` would wait for a startup message, which the daemon cannot log yet.
    with (
        sandbox.daemon_log_path.open("wb") as log_file,
        start_process([str(sandbox.binary), "run"], env=sandbox.environment, stderr=log_file),
    ):
        sandbox.wait_for_log("Read-only")
        time.sleep(3)  # The fault persists through several retries.

        disk.remount_writable()

        assert_daemon_recovered(sandbox, "Read-only", session)


@contextmanager
def limit_inotify_watches(max_watches: int) -> Iterator[None]:
    """Lowers the limit of the current user namespace, which all tests share."""
    limit_path = Path("/proc/sys/user/max_inotify_watches")
    original_limit = limit_path.read_text()
    limit_path.write_text(str(max_watches))
    try:
        yield
    finally:
        limit_path.write_text(original_limit)


def test_daemon_polls_while_inotify_watches_are_exhausted(sandbox: Sandbox) -> None:
    with sandbox.start_daemon():
        sandbox.wait_for_notification(create_alerting_session(sandbox).id)

        with limit_inotify_watches(2):
            first_session = create_alerting_session(sandbox, "blog")
            sandbox.wait_for_log("max_user_watches")
            second_session = create_alerting_session(sandbox, "trader")
            sandbox.wait_for_notification(second_session.id)

        sandbox.wait_for_log("file events: working again")
        assert_daemon_recovered(sandbox, "max_user_watches", first_session, second_session)


def test_daemon_recovers_after_projects_directory_is_recreated(sandbox: Sandbox) -> None:
    with sandbox.start_daemon():
        sandbox.wait_for_notification(create_alerting_session(sandbox).id)

        shutil.rmtree(sandbox.claude_directory)
        sandbox.wait_for_log("has gone")
        session = create_alerting_session(sandbox)

        assert_daemon_recovered(sandbox, "has gone", session)


def test_daemon_recovers_from_unreadable_projects_directory(sandbox: Sandbox) -> None:
    existing_session = Transcript(sandbox.claude_directory, age=timedelta(days=1)).add_turns(50_000).flush()
    projects_directory = sandbox.claude_directory / "projects"
    # With these capabilities, root would ignore the directory's mode.
    with sandbox.start_daemon("setpriv", "--bounding-set=-dac_override,-dac_read_search"):
        sandbox.wait_for_log("caught up")

        projects_directory.chmod(0)
        sandbox.wait_for_log("Permission denied")
        projects_directory.chmod(0o755)
        existing_session.advance_clock_to_now().add_turns(905_000).flush()
        new_session = create_alerting_session(sandbox, "blog")

        assert_daemon_recovered(sandbox, "Permission denied", existing_session, new_session)


def test_clock_changes_cause_no_stale_or_duplicate_alerts(sandbox: Sandbox) -> None:
    offset_path = sandbox.home / "offset"

    def set_clock_offset(offset: str) -> None:
        offset_path.with_suffix(".new").write_text(offset)
        offset_path.with_suffix(".new").replace(offset_path)

    set_clock_offset("+0")
    sandbox.environment |= {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(offset_path),
        "FAKETIME_NO_CACHE": "1",
        "DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    stale_session = Transcript(sandbox.claude_directory, age=timedelta(days=9)).add_turns(920_000).flush()
    idle_session = Transcript(sandbox.claude_directory, age=timedelta(minutes=20)).add_turns(500_000).flush()
    with sandbox.start_daemon():
        alerted_session = create_alerting_session(sandbox)
        sandbox.wait_for_notification(alerted_session.id)

        for offset, expected_warning in (("+3h", "jumped ahead, by 3h"), ("-30d", "jumped back by 30d")):
            set_clock_offset(offset)
            sandbox.wait_for_log(expected_warning)
        set_clock_offset("+0")
        wait_until(lambda: sandbox.read_daemon_log().count("WARN") == 3, "the warning about the third clock change")
        sandbox.wait_for_notification(create_alerting_session(sandbox).id)

    sessions = (stale_session, idle_session, alerted_session)
    assert [len(sandbox.read_notifications(session.id)) for session in sessions] == [0, 0, 1]


def test_daemon_recovers_from_suspend(sandbox: Sandbox) -> None:
    with sandbox.start_daemon() as daemon:
        daemon.send_signal(signal.SIGSTOP)
        session = create_alerting_session(sandbox)
        time.sleep(14)  # The duration of the simulated suspend.

        daemon.send_signal(signal.SIGCONT)

        assert_daemon_recovered(sandbox, "suspended", session)


@contextmanager
def hold_write_lease(path: Path) -> Iterator[None]:
    """Blocks other processes' `open` calls on `path`, as an unresponsive mount does."""
    previous_handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    try:
        with path.open("rb+") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            yield
    finally:
        signal.signal(signal.SIGIO, previous_handler)


def test_blocking_files_do_not_delay_alerts(sandbox: Sandbox) -> None:
    project_directory = sandbox.home / "blocked"
    settings_path = project_directory / ".claude/settings.json"
    settings_path.parent.mkdir(parents=True)
    settings_path.write_text("{}")
    project_session = Transcript(sandbox.claude_directory, str(project_directory)).add_turns(905_000).flush()
    blocked_session = create_alerting_session(sandbox, "leased")

    with hold_write_lease(settings_path), hold_write_lease(blocked_session.path), sandbox.start_daemon():
        sandbox.wait_for_log("does not respond")
        sandbox.wait_for_log(f"skipped {blocked_session.path}")
        new_session = create_alerting_session(sandbox)

        # This timeout expires before the kernel breaks the leases.
        for session in (project_session, new_session):
            sandbox.wait_for_notification(session.id, timeout_seconds=20)
