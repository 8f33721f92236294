"""Side requests on the real Claude Code: the plugin requests the handoff in a separate API request."""

import threading

import pytest

from tests.e2e.support.claude.driver import ClaudeDriver
from tests.e2e.support.claude.messages import Response, build_text_block
from tests.e2e.support.claude.session import WINDOW_1M_ARGUMENTS, Session, build_handoff_response
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("claude", "daemon")

# A substring of the handoff prompt that the hook injects.
HANDOFF_PROMPT_TEXT = "It is due now"
FIRST_HANDOFF_VALUE = "4,711"
SECOND_HANDOFF_VALUE = "4,712"


@pytest.fixture
def session(claude: ClaudeDriver, sandbox: Sandbox) -> Session:
    sandbox.run_cli("hooks", "install")
    return Session(claude, sandbox)


def test_requests_handoff_at_threshold_and_at_compaction(
    claude: ClaudeDriver, sandbox: Sandbox, session: Session
) -> None:
    claude.api.enqueue_responses(
        build_handoff_response(FIRST_HANDOFF_VALUE), build_handoff_response(SECOND_HANDOFF_VALUE), kind="handoff"
    )

    with claude.start_interactive(*session.start_arguments) as terminal:
        messages = session.run_turn(terminal, 40_000, 901_000, 902_000)
        session.wait_for_side_request_completion()
        sandbox.wait_for_notification(session.id)
        messages += session.run_turn_with_delayed_summary(terminal, 940_000, 950_000, 968_000, 60_000)

    assert HANDOFF_PROMPT_TEXT not in messages
    assert FIRST_HANDOFF_VALUE not in messages
    assert SECOND_HANDOFF_VALUE in messages
    assert "in the background" in sandbox.read_notifications(session.id)[0].text
    totals = sandbox.query_json("show", session.id)["side_requests"]
    assert (totals["count"], totals["written"], totals["output_tokens"]) == (2, 2, 100)


def test_restore_does_not_wait_for_second_side_request(
    claude: ClaudeDriver, sandbox: Sandbox, session: Session
) -> None:
    release_event = threading.Event()
    claude.api.enqueue_responses(
        build_handoff_response(FIRST_HANDOFF_VALUE),
        build_handoff_response(SECOND_HANDOFF_VALUE, release_event),
        kind="handoff",
    )

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 901_000)
        session.wait_for_side_request_completion()
        messages = session.run_turn(terminal, 940_000, 968_000, 60_000)
        pending_requests = sandbox.load_state(session.id)["side_requests"]
    release_event.set()

    assert FIRST_HANDOFF_VALUE in messages
    assert [request["is_awaited"] for request in pending_requests] == [False]
    assert not sandbox.query_compactions()[0].get("added_wait_ms")


def test_restore_waits_for_delayed_response(claude: ClaudeDriver, session: Session) -> None:
    release_event = threading.Event()
    claude.api.enqueue_responses(build_handoff_response(FIRST_HANDOFF_VALUE, release_event), kind="handoff")

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 150_000)
        terminal.submit_prompt("/compact")
        terminal.wait_for_text("SessionStart")
        counts_before_release = (session.count_requests("compact"), session.count_requests("handoff"))
        release_event.set()
        terminal.wait_for_text("Compacted")
        messages = session.run_turn(terminal, 30_000)

    assert counts_before_release == (1, 1)
    assert FIRST_HANDOFF_VALUE in messages


def test_compaction_completes_after_side_request_timeout(claude: ClaudeDriver, session: Session) -> None:
    release_event = threading.Event()
    claude.api.enqueue_responses(build_handoff_response(FIRST_HANDOFF_VALUE, release_event), kind="handoff")

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 150_000)
        terminal.submit_prompt("/compact")
        wait_until(
            lambda: "Compacted" in terminal.capture_screen(), "the compaction", timeout_seconds=90, interval_seconds=0.2
        )
        messages = session.run_turn(terminal, 30_000)
    release_event.set()

    assert "No handoff was written" in messages


def test_restores_new_handoff_after_cancelled_compaction(claude: ClaudeDriver, session: Session) -> None:
    release_event = threading.Event()
    claude.api.enqueue_responses(
        build_handoff_response(FIRST_HANDOFF_VALUE, release_event),
        build_handoff_response(SECOND_HANDOFF_VALUE),
        kind="handoff",
    )
    claude.api.enqueue_responses(Response(150_000, release_event=release_event), kind="compact")

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 150_000)
        terminal.submit_prompt("/compact")
        wait_until(
            lambda: session.count_requests("compact") and session.count_requests("handoff"),
            "the compaction request and the side request",
        )
        terminal.wait_for_text("Compacting")
        terminal.press_key("Escape")
        wait_until(lambda: "Compacting" not in terminal.capture_screen(), "the compaction to be cancelled")
        release_event.set()
        terminal.press_key("C-u")
        terminal.run_turn("/compact", expected_text="Compacted")
        messages = session.run_turn(terminal, 30_000)

    assert SECOND_HANDOFF_VALUE in messages


def test_saves_handoff_after_interrupted_turn(claude: ClaudeDriver, sandbox: Sandbox, session: Session) -> None:
    release_event = threading.Event()
    claude.api.enqueue_responses(build_handoff_response(FIRST_HANDOFF_VALUE, release_event), kind="handoff")
    claude.enqueue_read_tool_calls(40_000, 901_000)
    claude.api.enqueue_responses(Response(902_000, release_event=release_event))

    with claude.start_interactive(*session.start_arguments) as terminal:
        terminal.submit_prompt("Work.")
        wait_until(
            lambda: session.count_requests("handoff") and len(claude.api.get_requests(session.id)) == 3,
            "the side request and the third main request",
        )
        terminal.press_key("Escape")
        terminal.wait_for_text("Interrupted")
        release_event.set()

        wait_until(sandbox.get_handoff_path(session.id).exists, "the handoff file")


def test_falls_back_to_injected_prompt_after_api_error(claude: ClaudeDriver, session: Session) -> None:
    # No handoff response is queued, so the mock rejects the side request.
    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 901_000)
        session.wait_for_side_request_completion()
        messages = session.run_turn(terminal, 902_000, 903_000)

    assert HANDOFF_PROMPT_TEXT in messages


def test_truncated_response_does_not_replace_handoff(claude: ClaudeDriver, sandbox: Sandbox, session: Session) -> None:
    truncated_response = Response(940_000, [build_text_block("## Measured\nThe row co")], stop_reason="max_tokens")
    claude.api.enqueue_responses(build_handoff_response(FIRST_HANDOFF_VALUE), truncated_response, kind="handoff")

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 901_000)
        session.wait_for_side_request_completion()
        messages = session.run_turn_with_delayed_summary(terminal, 940_000, 968_000, 60_000)

    assert FIRST_HANDOFF_VALUE in messages
    assert sandbox.query_json("show", session.id)["side_requests"]["count"] == 2


def test_resumed_session_restores_handoff_without_new_side_request(claude: ClaudeDriver, session: Session) -> None:
    claude.api.enqueue_responses(
        build_handoff_response(FIRST_HANDOFF_VALUE), build_handoff_response(SECOND_HANDOFF_VALUE), kind="handoff"
    )
    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 40_000, 901_000)
        session.wait_for_side_request_completion()
        session.run_turn(terminal, 930_000, 940_000)

    with claude.start_interactive("--resume", session.id, *WINDOW_1M_ARGUMENTS) as terminal:
        terminal.run_turn("/compact", expected_text="Compacted")
        messages = session.run_turn(terminal, 30_000)

    assert FIRST_HANDOFF_VALUE in messages
    assert session.count_requests("handoff") == 1


def test_falls_back_to_injected_prompt_when_plugin_is_disabled(claude: ClaudeDriver, session: Session) -> None:
    claude.update_settings({"enabledPlugins": {"context-watch@skills-dir": False}, "autoCompactWindow": 1_000_000})

    with claude.start_interactive(*session.start_arguments) as terminal:
        messages = session.run_turn(terminal, 40_000, 901_000, 902_000, 903_000)

    assert HANDOFF_PROMPT_TEXT in messages
    assert session.count_requests("handoff") == 0
