"""One interactive session with a 1M window, and its side requests."""

import fcntl
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.support.claude.driver import ClaudeDriver
from tests.e2e.support.claude.messages import Response, build_text_block
from tests.e2e.support.claude.mock_api import RequestKind
from tests.e2e.support.claude.terminal import Terminal
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.waiting import wait_until

WINDOW_1M_ARGUMENTS = ("--autocompact", "1m")


def build_handoff_response(value: str, release_event: threading.Event | None = None) -> Response:
    handoff = f"## Measured\nThe row count was {value}.\nEND OF HANDOFF"
    return Response(900_000, [build_text_block(handoff)], release_event=release_event)


class Session:
    def __init__(self, claude: ClaudeDriver, sandbox: Sandbox) -> None:
        self.claude = claude
        self.sandbox = sandbox
        self.id = str(uuid.uuid4())
        self.start_arguments = ("--session-id", self.id, *WINDOW_1M_ARGUMENTS)

    def run_turn(self, terminal: Terminal, *context_sizes: int) -> str:
        """Runs a turn with one response for each of `context_sizes`. Returns the messages of all its requests."""
        previous_count = len(self.claude.api.get_requests(self.id))
        final_text = f"Now at {context_sizes[-1]}."
        self.claude.enqueue_turn(*context_sizes, final_text=final_text)
        terminal.run_turn("Work.", expected_text=final_text)
        return "".join(request.messages_json for request in self.claude.api.get_requests(self.id)[previous_count:])

    def count_requests(self, kind: RequestKind) -> int:
        return len(self.claude.api.get_requests(self.id, (kind,)))

    def wait_for_side_request_completion(self, request_count: int = 1) -> None:
        wait_until(lambda: self.count_requests("handoff") >= request_count, f"side request {request_count}")
        wait_until(lambda: not self.has_pending_request(), "the response to the side request")

    def has_pending_request(self) -> bool:
        # A request is removed before its handoff is written, and both happen under the session's lock.
        with (self.sandbox.get_session_directory(self.id) / "state.lock").open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH)
            return bool(self.sandbox.load_state(self.id)["side_requests"])

    def run_turn_with_delayed_summary(self, terminal: Terminal, *context_sizes: int) -> str:
        """Like `run_turn`, but delays the summary until the compaction's side request has completed."""
        release_event = threading.Event()
        summary_block = build_text_block("<summary>Mock summary.</summary>")
        summary = Response(max(context_sizes), [summary_block], release_event=release_event)
        self.claude.api.enqueue_responses(summary, kind="compact")
        request_count = self.count_requests("handoff") + 1
        with ThreadPoolExecutor(1) as executor:
            turn = executor.submit(self.run_turn, terminal, *context_sizes)
            try:
                self.wait_for_side_request_completion(request_count)
            finally:
                release_event.set()
            return turn.result()
