"""The time that `forget` takes for a large project."""

import os
import time
from datetime import timedelta
from pathlib import Path

from benches.timing import print_row
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript

SESSION_COUNT = 10_000
TARGET_SECONDS = 5


def create_session_with_handoff(sandbox: Sandbox, project: str) -> Transcript:
    session = Transcript(sandbox.claude_directory, project, age=timedelta(hours=1)).add_turns(40_000, 60_000).flush()
    session_directory = sandbox.get_session_directory(session.id)
    session_directory.mkdir(parents=True)
    (session_directory / "cycle-0.md").write_text(f"## Goal\nFinish the work of session {session.id}.\n")
    return session


def benchmark_forget(root: Path, session_count: int = SESSION_COUNT) -> None:
    sandbox = Sandbox(root / "forget")
    for _ in range(session_count):
        create_session_with_handoff(sandbox, "/home/dev/shop")
    other_session = create_session_with_handoff(sandbox, "/home/dev/blog")
    # The import and the state files are not part of the measurement.
    assert len(sandbox.query_sessions("--all")) == session_count + 1
    assert len(list(sandbox.data_directory.glob("handoffs/*/state.json"))) == session_count + 1
    os.sync()

    start_time = time.perf_counter()
    sandbox.run_cli("forget", "--project", "shop", "--yes")
    elapsed_seconds = time.perf_counter() - start_time

    assert [path.name for path in sandbox.data_directory.glob("handoffs/[!.]*")] == [other_session.id]
    assert [session["id"] for session in sandbox.query_sessions("--all")] == [other_session.id]
    description = f"`forget --project` for {session_count:,} sessions with handoffs"
    print_row(description, f"{elapsed_seconds:.1f} s", f"{TARGET_SECONDS} s", elapsed_seconds < TARGET_SECONDS)
