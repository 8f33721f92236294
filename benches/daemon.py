"""The daemon's import time, alert latency and idle resource usage."""

import json
import shutil
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from benches.timing import STATUS_COMMAND, delete_data_directories, print_row, time_cold_commands
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript

IMPORT_COMPLETE_MESSAGE = "caught up"
IMPORT_TIMEOUT_SECONDS = 600
LATENCY_SAMPLE_COUNT = 200


def time_daemon_import(sandbox: Sandbox) -> float:
    """Returns the milliseconds from the daemon's start to the end of its first import."""
    delete_data_directories(sandbox)
    start_time = time.perf_counter()
    with sandbox.start_daemon():
        sandbox.wait_for_log(IMPORT_COMPLETE_MESSAGE, IMPORT_TIMEOUT_SECONDS)
        return (time.perf_counter() - start_time) * 1000


def benchmark_first_import(sandbox: Sandbox) -> None:
    daemon_ms = statistics.median(time_daemon_import(sandbox) for _ in range(7))
    (query_ms,) = time_cold_commands(sandbox, 7, STATUS_COMMAND)
    measurement = f"{daemon_ms:.0f} ms: {daemon_ms / query_ms:.1f}× a query's"
    print_row("First import by the daemon", measurement, "2×", daemon_ms <= 2 * query_ms)


@contextmanager
def run_background_sessions(sandbox: Sandbox) -> Iterator[None]:
    """Appends a turn to each of 100 sessions about twice per second."""
    sessions = [Transcript(sandbox.claude_directory) for _ in range(100)]
    stop_event = threading.Event()

    def append_turns() -> None:
        while not stop_event.is_set():
            for session in sessions:
                session.advance_clock_to_now().add_turns(50_000).flush()
                time.sleep(0.005)

    writer_thread = threading.Thread(target=append_turns)
    writer_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        writer_thread.join()


def measure_alert_latency(sandbox: Sandbox) -> float:
    """Returns the milliseconds from an append to its notification on the session bus."""
    session = Transcript(sandbox.claude_directory).add_turns(905_000)
    append_time = time.time()
    session.flush()
    sandbox.wait_for_notification(session.id)
    latency_ms = (sandbox.read_notifications(session.id)[0].timestamp - append_time) * 1000
    sandbox.run_command("dunstctl", "close-all")
    return latency_ms


def add_history_to_config(sandbox: Sandbox, history_directory: Path) -> None:
    sandbox.write_config(f"claude_dirs = {json.dumps([str(sandbox.claude_directory), str(history_directory)])}")


def benchmark_alert_latency(sandbox: Sandbox, history_directory: Path) -> None:
    add_history_to_config(sandbox, history_directory)
    (sandbox.claude_directory / "projects").mkdir(parents=True)
    import_latencies: list[float] = []
    with sandbox.start_desktop(), ExitStack() as exit_stack:
        while len(import_latencies) < LATENCY_SAMPLE_COUNT:
            exit_stack.close()
            delete_data_directories(sandbox)
            shutil.rmtree(sandbox.claude_directory / "projects/-home-dev-shop", ignore_errors=True)
            exit_stack.enter_context(sandbox.start_daemon())
            exit_stack.enter_context(run_background_sessions(sandbox))
            import_latencies.append(measure_alert_latency(sandbox))
            while IMPORT_COMPLETE_MESSAGE not in sandbox.read_daemon_log():
                import_latencies.append(measure_alert_latency(sandbox))
        steady_state_latencies = [measure_alert_latency(sandbox) for _ in range(LATENCY_SAMPLE_COUNT)]
    for description_suffix, latencies in (("", steady_state_latencies), (", during a first import", import_latencies)):
        percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
        median_ms, p99_ms = percentiles[49], percentiles[98]
        description = f"Append to notification, 100 sessions writing{description_suffix}"
        print_row(description, f"median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms", "50 ms", p99_ms < 50)


def read_proc_field(pid: int, file_name: str, label: str) -> int:
    return int(Path(f"/proc/{pid}/{file_name}").read_text().split(label)[1].split()[0])


def sample_counters(pid: int) -> tuple[float, float, int]:
    """Returns the monotonic time, and the CPU seconds and written bytes of process `pid`."""
    # The clock ID that clock_getcpuclockid(3) returns. This clock includes threads that have exited.
    cpu_clock_id = ~pid << 3 | 2
    return time.monotonic(), time.clock_gettime(cpu_clock_id), read_proc_field(pid, "io", "\nwrite_bytes:")


@contextmanager
def benchmark_idle_daemon(
    sandbox: Sandbox, min_seconds: float, description: str, max_cpu_seconds: float | None
) -> Iterator[None]:
    """Measures a daemon from the end of its import until the context exits, and for at least `min_seconds`.

    `max_cpu_seconds` is the target for 600 s.
    """
    with sandbox.start_daemon() as daemon:
        sandbox.wait_for_log(IMPORT_COMPLETE_MESSAGE, IMPORT_TIMEOUT_SECONDS)
        start_counters = sample_counters(daemon.pid)
        yield
        time.sleep(max(0, start_counters[0] + min_seconds - time.monotonic()))
        counter_pairs = zip(start_counters, sample_counters(daemon.pid), strict=True)
        elapsed_seconds, cpu_seconds, written_bytes = (end - start for start, end in counter_pairs)
        resident_megabytes = read_proc_field(daemon.pid, "status", "VmRSS:") * 1024 / 1e6
    measurement = f"{resident_megabytes:.1f} MB, {cpu_seconds:.3f} s of CPU in {elapsed_seconds:.0f} s"
    measurement += f", {written_bytes} bytes written"
    if max_cpu_seconds:
        is_target_met = (
            resident_megabytes <= 15 and cpu_seconds / elapsed_seconds < max_cpu_seconds / 600 and not written_bytes
        )
        print_row(description, measurement, f"15 MB; {max_cpu_seconds} s in 600 s; 0", is_target_met)
    else:
        print_row(description, measurement)


@contextmanager
def benchmark_idle_daemons(root: Path, history_directory: Path, min_seconds: float) -> Iterator[None]:
    idle_sandbox = Sandbox(root / "idle", history_directory)
    recent_sandbox = Sandbox(root / "recent")
    add_history_to_config(recent_sandbox, history_directory)
    for _ in range(32):
        Transcript(recent_sandbox.claude_directory, age=timedelta(minutes=2)).add_turns(50_000).flush()
    polling_sandbox = Sandbox(root / "polling", history_directory)
    polling_sandbox.write_config('poll_every = "2s"')
    with (
        benchmark_idle_daemon(polling_sandbox, min_seconds, 'Idle daemon with `poll_every = "2s"`', None),
        benchmark_idle_daemon(recent_sandbox, min_seconds, "Idle daemon with 32 recent sessions", 0.25),
        benchmark_idle_daemon(idle_sandbox, min_seconds, "Idle daemon", 0.1),
    ):
        yield
