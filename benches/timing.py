"""Measures whole processes, and prints the results."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.e2e.support.paths import RELEASE_BINARY
from tests.e2e.support.sandbox import Sandbox

Command = Sequence[str | Path]
STATUS_COMMAND = [str(RELEASE_BINARY), "status"]
REPORT_COMMAND = [str(RELEASE_BINARY), "report"]
SIMULATE_COMMAND = [str(RELEASE_BINARY), "simulate"]


def print_row(description: str, measurement: str, target: str = "", is_target_met: bool = True) -> None:
    verdict = ("yes" if is_target_met else "**no**") if target else ""
    print(f"| {description} | {measurement} | {target} | {verdict} |", flush=True)


def time_commands(
    sandbox: Sandbox,
    run_count: int,
    *commands: Command,
    before_each: Callable[[], object] = lambda: None,
    stdin: bytes = b"",
    check: bool = True,
) -> list[float]:
    """Returns the median milliseconds of each of `commands`, after one warm-up run.

    The runs are interleaved, so that noise affects all commands equally.
    """
    samples_by_command: list[list[float]] = [[] for _ in commands]
    for _ in range(run_count + 1):
        for command, samples in zip(commands, samples_by_command, strict=True):
            before_each()
            start_time = time.perf_counter()
            subprocess.run(
                command,
                env=sandbox.environment,
                input=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=check,
            )
            samples.append((time.perf_counter() - start_time) * 1000)
    return [statistics.median(samples[1:]) for samples in samples_by_command]


def delete_data_directories(*sandboxes: Sandbox) -> None:
    for sandbox in sandboxes:
        shutil.rmtree(sandbox.data_directory, ignore_errors=True)


def time_cold_commands(sandbox: Sandbox, run_count: int, *commands: Command) -> list[float]:
    """Like `time_commands`, but deletes the data directory before each run."""
    return time_commands(sandbox, run_count, *commands, before_each=lambda: delete_data_directories(sandbox))


def measure_peak_megabytes(sandbox: Sandbox, command: Command) -> float:
    """Returns the peak resident set size of `command`, starting with no data directory."""
    delete_data_directories(sandbox)
    output_path = sandbox.home / "peak"
    sandbox.run_command("time", "-f", "%M", "-o", output_path, *command)
    return int(output_path.read_text()) * 1024 / 1e6
