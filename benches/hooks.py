"""The latency that the hooks and the status line add to a conversation."""

import json
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

from benches.baselines import CCSTATUSLINE_COMMAND
from benches.timing import Command, print_row, time_commands
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript

PAGE_COUNT = 15
MAX_PEAK_MEGABYTES = 100
# Each case has a description, a cycle count, the transcript's size in megabytes, and its target in milliseconds.
RESTORE_CASES = (
    ("a 4 MB cycle", 1, 4, None),
    ("a 60 MB cycle", 1, 60, 500),
    ("a 600 MB transcript of 40 cycles", 40, 600, 1_500),
    ("a 600 MB cycle", 1, 600, None),
)
# The arguments are the binary, the request file, and the prefix of the output files.
CONCURRENT_PAGE_HOOKS_SCRIPT = f"""
for page in $(seq {PAGE_COUNT}); do
    env time -a -f %M -o "$2.peaks" "$0" hook --page "$page" --pages {PAGE_COUNT} <"$1" >"$2.page$page" &
done
wait
"""


def write_measurement_transcript(sandbox: Sandbox, cycle_count: int, megabytes: int) -> Transcript:
    # The age exceeds the time that the records span, so that no timestamp is in the future.
    session = Transcript(sandbox.claude_directory, age=timedelta(hours=6))
    for cycle in range(cycle_count):
        if cycle:
            session.add_compaction(967_400)
        session.add_user_message(f"Run the benchmarks of batch {cycle}.").flush()
        step = 0
        while session.path.stat().st_size < (cycle + 1) * megabytes * 1e6 / cycle_count:
            output = "".join(f"case {case} of {cycle} took {case}.{step} ms\n" for case in range(100))
            session.add_bash_call(f"./bench {step}", output, context_tokens=967_000)
            session.add_text_response(f"Run {step} was fine.", 967_000).flush()
            step += 1
    return session


def assert_pages_were_printed(sandbox: Sandbox) -> None:
    """The hook exits 0 after an error, so only its output shows that the restore ran."""
    output_bytes = sum(path.stat().st_size for path in sandbox.home.glob("output.page*"))
    assert output_bytes > 100_000, f"the entries printed only {output_bytes} bytes"


def measure_restore(sandbox: Sandbox, session: Transcript) -> tuple[float, float]:
    """Runs all page hooks concurrently. Returns the median milliseconds, and the highest peak megabytes of a hook."""
    request = {"session_id": session.id, "transcript_path": str(session.path), "source": "compact"}
    request_path = sandbox.home / "request.json"
    request_path.write_text(json.dumps({**request, "hook_event_name": "SessionStart"}))

    def run_pre_compact_hook() -> None:
        stdin = json.dumps({**request, "hook_event_name": "PreCompact"}).encode()
        subprocess.run(
            [sandbox.binary, "hook"], env=sandbox.environment, input=stdin, stdout=subprocess.DEVNULL, check=True
        )

    command: Command = ["sh", "-c", CONCURRENT_PAGE_HOOKS_SCRIPT, sandbox.binary, request_path, sandbox.home / "output"]
    (milliseconds,) = time_commands(sandbox, 5, command, before_each=run_pre_compact_hook)
    assert_pages_were_printed(sandbox)
    return milliseconds, max(map(int, (sandbox.home / "output.peaks").read_text().split())) * 1024 / 1e6


def benchmark_instant_compaction(sandbox: Sandbox, megabytes: int) -> None:
    """Measures the plugin's hook call and the restore that follows it, which both stop the conversation."""
    sandbox.write_config("[handoff]\ninstant_compaction = true\n")
    session = write_measurement_transcript(sandbox, 1, megabytes)
    session.advance_clock_to_now().add_turns(967_000).flush()
    request = {"session_id": session.id, "transcript_path": str(session.path), "source": "compact"}
    restore_request_path, compaction_request_path = sandbox.home / "restore.json", sandbox.home / "compaction.json"
    restore_request_path.write_text(json.dumps({**request, "hook_event_name": "SessionStart"}))
    compaction_request = {"session_id": session.id, "hook_event_name": "ContextWatchCompaction"}
    compaction_request_path.write_text(json.dumps(compaction_request))

    def prepare_session() -> None:
        """Discards the previous run's state. An instant compaction needs a handoff and a recent hook call."""
        shutil.rmtree(sandbox.get_session_directory(session.id), ignore_errors=True)
        Path(sandbox.run_cli("handoff", session.id, "--path").strip()).write_text("## Goal\nRun the benchmarks.\n")
        sandbox.run_cli_unchecked("hook", stdin=json.dumps({**request, "hook_event_name": "PostToolUse"}))

    # The hook exits 0 if it declines, so `grep` makes that run fail.
    script = f'"$0" hook <"$3" | grep -q placeholder || exit 1{CONCURRENT_PAGE_HOOKS_SCRIPT}'
    paths = (sandbox.binary, restore_request_path, sandbox.home / "output", compaction_request_path)
    (milliseconds,) = time_commands(sandbox, 5, ["sh", "-c", script, *paths], before_each=prepare_session)
    assert_pages_were_printed(sandbox)
    session.path.unlink()

    description = f"Instant compaction of a {megabytes} MB cycle, with its restore"
    print_row(description, f"{milliseconds / 1000:.2f} s", "1 s", milliseconds <= 1_000)


def benchmark_restore(root: Path) -> None:
    for index, (description, cycle_count, megabytes, target_milliseconds) in enumerate(RESTORE_CASES):
        sandbox = Sandbox(root / f"restore-{index}")
        session = write_measurement_transcript(sandbox, cycle_count, megabytes)
        milliseconds, peak_megabytes = measure_restore(sandbox, session)
        session.path.unlink()

        target = f"{target_milliseconds / 1000} s" if target_milliseconds else ""
        is_target_met = target_milliseconds is None or milliseconds <= target_milliseconds
        print_row(f"Restore after {description}", f"{milliseconds / 1000:.2f} s", target, is_target_met)
        is_target_met = peak_megabytes <= MAX_PEAK_MEGABYTES
        print_row(
            f"Peak memory for {description}", f"{peak_megabytes:.0f} MB", f"{MAX_PEAK_MEGABYTES} MB", is_target_met
        )
    benchmark_instant_compaction(Sandbox(root / "instant-compaction"), 60)


def benchmark_hooks_after_append(sandbox: Sandbox, megabytes: int) -> None:
    session = Transcript(sandbox.claude_directory)
    for step in range(megabytes * 80):
        context_tokens = 60_000 + step % 1000 * 800
        if step and context_tokens == 60_000:
            session.add_compaction(967_400)
        session.add_user_message("A tool's output.\n" * 620).add_turns(context_tokens).flush()
    request = {"session_id": session.id, "transcript_path": str(session.path), "cwd": str(sandbox.home)}
    stdin = json.dumps({**request, "hook_event_name": "PostToolUse"}).encode()

    def append_turn() -> None:
        session.add_turns(800_000).flush()

    commands = ([str(sandbox.binary), argument] for argument in ("--version", "hook", "statusline"))
    version_ms, hook_ms, statusline_ms = time_commands(sandbox, 200, *commands, before_each=append_turn, stdin=stdin)
    (baseline_ms,) = time_commands(sandbox, 3, CCSTATUSLINE_COMMAND, before_each=append_turn, stdin=stdin)
    slowest_ms = max(hook_ms, statusline_ms)
    measurement = f"{hook_ms:.1f} and {statusline_ms:.1f} ms, `--version` {version_ms:.1f} ms"
    target, is_target_met = "+5 ms", slowest_ms <= version_ms + 5
    if megabytes > 1:
        measurement += f": {baseline_ms / slowest_ms:.0f}× as fast as ccstatusline"
        target, is_target_met = "+5 ms; 200×", is_target_met and baseline_ms >= 200 * slowest_ms
    print_row(f"`hook` and `statusline` after an append, {megabytes} MB transcript", measurement, target, is_target_met)
