"""The commands that read a whole history."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from benches.baselines import CACHE_AUDIT_COMMAND, CCUSAGE_BINARY, CCUSAGE_COMMAND
from benches.timing import (
    REPORT_COMMAND,
    SIMULATE_COMMAND,
    STATUS_COMMAND,
    Command,
    delete_data_directories,
    measure_peak_megabytes,
    print_row,
    time_cold_commands,
    time_commands,
)
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript

COMMAND_TEMPLATES = (
    *("status", "status --all", "status --all --json", "compactions", "alerts", "metrics", "doctor"),
    *("show SESSION", "show SESSION --lost", "handoff SESSION", "handoff --list", "check SESSION"),
    *("report", "report --json", "report losses", "report --html FILE", "simulate"),
)


def benchmark_history(sandbox: Sandbox) -> None:
    wc_command: Command = ["find", sandbox.claude_directory, "-name", "*.jsonl", "-exec", "wc", "-l", "{}", "+"]
    wc_ms, ccusage_ms, import_ms = time_cold_commands(sandbox, 11, wc_command, CCUSAGE_COMMAND, STATUS_COMMAND)
    measurement = f"{import_ms:.0f} ms: {import_ms / ccusage_ms:.2f}× ccusage, {import_ms / wc_ms:.2f}× `wc -l`"
    print_row("First import", measurement, "0.5×; 2×", import_ms <= min(0.5 * ccusage_ms, 2 * wc_ms))

    ccusage_megabytes = measure_peak_megabytes(sandbox, CCUSAGE_COMMAND)
    import_megabytes = measure_peak_megabytes(sandbox, STATUS_COMMAND)
    measurement = f"{import_megabytes:.0f} MB (ccusage: {ccusage_megabytes:.0f} MB)"
    print_row("Peak memory of the first import", measurement, "40 MB", import_megabytes <= 40)

    # This command checkpoints the import's write-ahead log.
    sandbox.run_command(*STATUS_COMMAND)
    with closing(sqlite3.connect(sandbox.data_directory / "ledger.db")) as database:
        (response_count,) = database.execute("SELECT count(*) FROM responses").fetchone()
    bytes_per_response = sum(path.stat().st_size for path in sandbox.data_directory.glob("ledger.db*")) / response_count
    print_row("Database size", f"{bytes_per_response:.0f} bytes per response", "200", bytes_per_response < 200)

    (report_ms,) = time_cold_commands(sandbox, 5, REPORT_COMMAND)
    print_row("First `report`, with the import", f"{report_ms:.0f} ms", "1 s", report_ms <= 1000)
    (losses_ms,) = time_cold_commands(sandbox, 3, [*REPORT_COMMAND, "losses"])
    print_row("First `report losses`, which scores every summary", f"{losses_ms / 1000:.1f} s")

    find_ms, status_ms = time_commands(sandbox, 60, ["find", sandbox.claude_directory, "-printf", "%s"], STATUS_COMMAND)
    measurement = (
        f"{status_ms:.1f} ms: {ccusage_ms / status_ms:.0f}× as fast as ccusage, {status_ms / find_ms:.2f}× `find`"
    )
    print_row("Warm `status`", measurement, "25×; 2×", status_ms <= min(ccusage_ms / 25, 2 * find_ms))

    audit_ms, *durations_ms = time_commands(sandbox, 3, CACHE_AUDIT_COMMAND, REPORT_COMMAND, SIMULATE_COMMAND)
    for command_name, duration_ms in zip(("report", "simulate"), durations_ms, strict=True):
        measurement = f"{duration_ms:.0f} ms: {audit_ms / duration_ms:.0f}× as fast as claude-cache-audit"
        print_row(f"`{command_name}`", measurement, "10×", audit_ms >= 10 * duration_ms)


def benchmark_scaling(default_sandbox: Sandbox, tenfold_sandbox: Sandbox) -> None:
    def measure_ratio(run_count: int, command: Command, before_each: Callable[[], object] = lambda: None) -> float:
        commands = (
            [*command, "--claude-dir", str(sandbox.claude_directory), "--data-dir", str(sandbox.data_directory)]
            for sandbox in (default_sandbox, tenfold_sandbox)
        )
        default_ms, tenfold_ms = time_commands(default_sandbox, run_count, *commands, before_each=before_each)
        return tenfold_ms / default_ms

    ratios = [
        measure_ratio(3, STATUS_COMMAND, lambda: delete_data_directories(default_sandbox, tenfold_sandbox)),
        measure_ratio(5, REPORT_COMMAND),
        measure_ratio(5, SIMULATE_COMMAND),
    ]
    measurement = "import {:.1f}×, `report` {:.1f}×, `simulate` {:.1f}×".format(*ratios)
    print_row("Ten times the corpus", measurement, "12×", max(ratios) <= 12)
    peak_megabytes = measure_peak_megabytes(tenfold_sandbox, STATUS_COMMAND)
    print_row("Peak memory of the tenfold import", f"{peak_megabytes:.0f} MB", "80 MB", peak_megabytes <= 80)


def benchmark_last_day_report(*sandboxes: Sandbox) -> None:
    ratios = []
    for sandbox in sandboxes:
        last_day = sandbox.query_sessions()[0]["last_activity"][:10]
        status_ms, report_ms = time_commands(sandbox, 21, STATUS_COMMAND, [*REPORT_COMMAND, "--since", last_day])
        ratios.append(report_ms / status_ms)
    measurement = ", then ".join(f"{ratio:.1f}×" for ratio in ratios) + " a warm `status`"
    print_row("`report --since` the last day, also on ten times the corpus", measurement, "3×", max(ratios) <= 3)


def benchmark_many_sessions(root: Path) -> None:
    sandbox = Sandbox(root / "sessions")
    for index in range(50_000):
        session = Transcript(sandbox.claude_directory, f"/home/dev/p{index % 200}", age=timedelta(days=3))
        session.add_turns(30_000, 31_000).flush()
    peak_megabytes = measure_peak_megabytes(sandbox, [*STATUS_COMMAND, "--all", "--json"])
    print_row("`status --all --json` on 50,000 sessions", f"{peak_megabytes:.0f} MB", "100 MB", peak_megabytes <= 100)


def benchmark_many_compactions(root: Path) -> None:
    def time_import(compaction_count: int) -> float:
        sandbox = Sandbox(root / f"compactions-{compaction_count}")
        session = Transcript(sandbox.claude_directory)
        for _ in range(compaction_count):
            session.add_turns(*range(60_000, 960_001, 100_000)).add_compaction(967_400).flush()
        return time_cold_commands(sandbox, 5, STATUS_COMMAND)[0]

    ratio = time_import(2_000) / time_import(200)
    print_row("Import of a session with 2,000 compactions", f"{ratio:.1f}× one with 200", "12×", ratio <= 12)


def benchmark_codex_import(sandbox: Sandbox, codex_home: Path) -> None:
    sandbox.environment["CODEX_HOME"] = str(codex_home)
    ccusage_command: Command = [CCUSAGE_BINARY, "codex", "session", "--offline", "--json"]
    ccusage_ms, import_ms = time_cold_commands(sandbox, 21, ccusage_command, STATUS_COMMAND)
    measurement = f"{import_ms:.0f} ms: {import_ms / ccusage_ms:.2f}× ccusage"
    print_row("First import of Codex's rollouts", measurement, "1×", import_ms <= ccusage_ms)


def benchmark_recall(sandbox: Sandbox, tenfold_sandbox: Sandbox | None = None) -> None:
    """The rare terms do not occur in the corpus, and the common terms occur on nearly every line."""
    bytes_by_session = {path.stem: path.stat().st_size for path in sandbox.claude_directory.glob("projects/*/*.jsonl")}
    session_id = min(bytes_by_session, key=lambda candidate_id: abs(bytes_by_session[candidate_id] - 20e6))
    for frequency, terms in (("rare", ["p99", "latency"]), ("common", ["error", "value"])):
        all_command: Command = [sandbox.binary, "recall", "--all", *terms]
        session_command: Command = [sandbox.binary, "recall", "--session", session_id, *terms]
        ripgrep_command = ["sh", "-c", f'rg -ci -e {terms[0]} -e {terms[1]} "$0"; true', str(sandbox.claude_directory)]
        ripgrep_ms, all_ms, session_ms = time_commands(sandbox, 7, ripgrep_command, all_command, session_command)
        peak_megabytes = measure_peak_megabytes(sandbox, all_command)
        measurement = f"{all_ms:.0f} ms: {all_ms / ripgrep_ms:.1f}× `rg -c`, {peak_megabytes:.0f} MB"
        measurement += f"; {session_ms:.0f} ms for a session of 20 MB"
        is_target_met = all_ms <= 2 * ripgrep_ms and peak_megabytes < 100 and session_ms <= 50
        print_row(f"`recall --all`, {frequency} words", measurement, "2×, 100 MB; 50 ms", is_target_met)
    if tenfold_sandbox:
        (tenfold_ms,) = time_commands(tenfold_sandbox, 3, all_command)
        ratio = tenfold_ms / all_ms
        print_row("`recall --all` on ten times the corpus", f"{ratio:.1f}×", "12×", ratio <= 12)


def benchmark_all_commands(*sandboxes: Sandbox) -> None:
    """Prints a separate table, with one column for each of `sandboxes`."""
    print("\n| Milliseconds, with the database up to date |", *(f"{sandbox.home.name} |" for sandbox in sandboxes))
    print("|---" * (len(sandboxes) + 1) + "|")
    longest_session_ids = [
        max(sandbox.query_sessions("--all"), key=lambda session: session["responses"])["id"] for sandbox in sandboxes
    ]
    for template in COMMAND_TEMPLATES:
        durations_ms = []
        for sandbox, session_id in zip(sandboxes, longest_session_ids, strict=True):
            substitutions = {"SESSION": session_id, "FILE": str(sandbox.home / "page.html")}
            arguments = [substitutions.get(argument, argument) for argument in template.split()]
            must_succeed = arguments[0] not in ("doctor", "check")
            durations_ms += time_commands(sandbox, 5, [sandbox.binary, *arguments], check=must_succeed)
        print(f"| `{template}` |", *(f"{duration_ms:,.0f} |" for duration_ms in durations_ms), flush=True)
