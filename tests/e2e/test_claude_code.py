"""The real Claude Code against a mock API, with the daemon and a real notification server."""

import json
import re
import sqlite3
import uuid
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

import pytest

from tests.e2e.support import over_budget_cycle
from tests.e2e.support.claude.driver import MODEL_1M, MODEL_200K, ClaudeDriver
from tests.e2e.support.claude.messages import Response, build_bash_response, build_text_response, build_tool_use
from tests.e2e.support.claude.terminal import Terminal
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript
from tests.e2e.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("claude", "daemon")

WINDOW_1M_SETTINGS = {"autoCompactWindow": 1_000_000}
# Substrings of the injected handoff prompt and of its reminder. The reminder can start with "This" or "this".
HANDOFF_PROMPT_TEXT = "handoff note for this moment"
HANDOFF_REMINDER_TEXT = "his is the last "
MEASURED_VALUES = ("p99 was 41.7 ms", "build 7f3a9c")


def install_hooks_without_side_requests(sandbox: Sandbox, *flags: str) -> None:
    """The hooks then inject a prompt that requests the handoff. `test_side_requests.py` covers the default."""
    sandbox.write_config("[handoff]\nside_request = false\n")
    sandbox.run_cli("hooks", "install", *flags)


def grow_context(claude: ClaudeDriver, terminal: Terminal, context_tokens: int) -> None:
    final_text = f"Now at {context_tokens}."
    claude.enqueue_turn(context_tokens - 1_000, context_tokens, final_text=final_text)
    terminal.run_turn("Fix the checkout.", expected_text=final_text)


def exceed_handoff_threshold(claude: ClaudeDriver, terminal: Terminal) -> None:
    claude.enqueue_turn(901_000, 902_000, 903_000, final_text="Noted.")
    terminal.run_turn("Do a long piece of work.", expected_text="Noted.")


def enqueue_handoff_write(claude: ClaudeDriver, path: Path, value: str, context_tokens: int) -> None:
    write_tool_use = build_tool_use("Write", file_path=str(path), content=f"## Measured\n{value}\n")
    claude.api.enqueue_responses(
        Response(context_tokens, [write_tool_use]), build_text_response(context_tokens + 1_000, "Written.")
    )


def wait_for_daemon_ingest(sandbox: Sandbox, context_tokens: int) -> None:
    """Queries the database directly, because a CLI query would ingest the transcript instead of the daemon."""
    query = "SELECT 1 FROM responses WHERE input + cache_write + cache_read = ?"
    description = f"the daemon to ingest the response with {context_tokens} tokens"
    with closing(sqlite3.connect(f"file:{sandbox.data_directory}/ledger.db?mode=ro", uri=True)) as database:
        wait_until(lambda: database.execute(query, (context_tokens,)).fetchall(), description)


def trigger_auto_compaction(claude: ClaudeDriver, terminal: Terminal, session_id: str) -> tuple[str, str]:
    """Returns the messages of the compaction request and of the next request.

    Asserts that the handoff was requested before the compaction, and that no handoff request was repeated.
    """
    claude.enqueue_turn(940_000, 941_000, 942_000, 968_000, 60_000, 61_000, final_text="Past it.")
    terminal.run_turn("Go on.", expected_text="Past it.")

    requests = claude.api.get_requests(session_id)
    messages = [request.messages_json for request in requests]
    (compaction_index,) = (index for index, request in enumerate(requests) if request.kind == "compact")
    assert messages[compaction_index - 1].count(HANDOFF_PROMPT_TEXT) == 1
    assert all(text.count(HANDOFF_PROMPT_TEXT) <= 1 and text.count(HANDOFF_REMINDER_TEXT) <= 1 for text in messages)
    assert "Keep these in the summary" in messages[compaction_index]
    return messages[compaction_index], messages[compaction_index + 1]


@pytest.mark.parametrize(
    ("settings", "sizes_below_threshold", "alert_tokens", "limit"),
    [
        pytest.param({}, (329_100,), 330_712, 367_000, id="default-window"),
        pytest.param(WINDOW_1M_SETTINGS, (340_000, 899_100), 900_412, 967_000, id="1m-window"),
    ],
)
def test_daemon_alerts_at_threshold_and_after_compaction_without_hooks(
    claude: ClaudeDriver,
    sandbox: Sandbox,
    settings: dict[str, int],
    sizes_below_threshold: tuple[int, ...],
    alert_tokens: int,
    limit: int,
) -> None:
    if settings:
        claude.update_settings(settings)
    sandbox.run_command("git", "init", "-qb", "main", claude.project_directory)
    session_id = str(uuid.uuid4())

    with claude.start_interactive("--session-id", session_id) as terminal:
        terminal.run_turn("/rename Checkout bug", expected_text="renamed")
        # The client raises its default window for a session that starts large, so this one starts small.
        for context_tokens in (21_000, *sizes_below_threshold):
            grow_context(claude, terminal, context_tokens)
            wait_for_daemon_ingest(sandbox, context_tokens)
        grow_context(claude, terminal, alert_tokens)
        sandbox.wait_for_notification(session_id)
        claude.enqueue_turn(limit - 1_000, limit + 1_000, 89_911, final_text="All done.")
        terminal.run_turn("Go on.", expected_text="All done.")

        kinds = [request.kind for request in claude.api.get_requests(session_id)]
        assert kinds[-2] == "compact", f"the client did not compact at {limit} tokens"
        assert kinds.count("compact") == 1
        sandbox.wait_for_notification(session_id, min_count=2)
        assert sandbox.query_sessions()[0]["open"] is True

    write_notification, read_notification = sandbox.read_notifications(session_id)
    assert "Write the handoff: Checkout bug" in write_notification.text
    assert f"{alert_tokens:,}" in write_notification.text
    assert "Read the handoff" in read_notification.text
    assert [alert["rule"] for alert in sandbox.query_alerts()] == ["write-handoff", "read-handoff"]
    assert [compaction["after_tokens"] for compaction in sandbox.query_compactions()] == [89_911]
    assert sandbox.query_sessions()[0]["open"] is False


def test_concurrent_sessions_restore_only_their_own_handoffs(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    claude.update_settings(WINDOW_1M_SETTINGS)
    install_hooks_without_side_requests(sandbox, "--statusline")
    values_by_session = {str(uuid.uuid4()): value for value in MEASURED_VALUES}
    terminals: dict[str, Terminal] = {}

    with ExitStack() as exit_stack:
        for session_id, value in values_by_session.items():
            terminal = exit_stack.enter_context(claude.start_interactive("--session-id", session_id))
            terminals[session_id] = terminal
            claude.enqueue_read_tool_calls(40_000)
            exceed_handoff_threshold(claude, terminal)
            path_match = re.search(r"as the file (\S+?\.md)", claude.api.get_requests(session_id)[-1].messages_json)
            assert path_match, "no handoff request with a file path arrived during the turn"
            handoff_path = Path(path_match[1])

            enqueue_handoff_write(claude, handoff_path, value, context_tokens=904_000)
            terminal.run_turn("Carry on.", expected_text="Written.")  # Times out on a permission prompt.

            assert value in handoff_path.read_text()
            terminal.wait_for_text("905,000 / 967k")

        for session_id, terminal in terminals.items():
            compaction_messages, next_messages = trigger_auto_compaction(claude, terminal, session_id)

            assert compaction_messages.count(HANDOFF_REMINDER_TEXT) == 1
            assert [value for value in MEASURED_VALUES if value in next_messages] == [values_by_session[session_id]]
            sandbox.wait_for_exact_notification_count(session_id, 2)
            assert "Handoff restored" in sandbox.read_notifications(session_id)[1].text
    assert not sandbox.hook_error_path.exists()


def test_clear_restores_on_demand_handoff_of_same_terminal(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    claude.update_settings(WINDOW_1M_SETTINGS)
    install_hooks_without_side_requests(sandbox)
    values_by_session = {str(uuid.uuid4()): value for value in MEASURED_VALUES}

    with ExitStack() as exit_stack:
        terminals = {
            session_id: exit_stack.enter_context(claude.start_interactive("--session-id", session_id))
            for session_id in values_by_session
        }
        for session_id, terminal in terminals.items():
            grow_context(claude, terminal, 30_000)
            handoff_path = sandbox.get_handoff_path(session_id)
            enqueue_handoff_write(claude, handoff_path, values_by_session[session_id], context_tokens=31_000)
            terminal.run_turn("/handoff now", expected_text="Written.")  # Times out on a permission prompt.
            assert f"as the file {handoff_path}" in claude.api.get_requests(session_id)[-2].messages_json

        for terminal in terminals.values():
            terminal.run_turn("/clear", expected_text="the handoff is back")

        for session_id, terminal in terminals.items():
            grow_context(claude, terminal, 25_000)
            successor_id = claude.api.get_latest_session_id()
            messages_after_clear = claude.api.get_requests(successor_id)[0].messages_json
            exceed_handoff_threshold(claude, terminal)
            terminal.wait_for_text("Claude is asked for its handoff")
            _, messages_after_compaction = trigger_auto_compaction(claude, terminal, successor_id)

            assert successor_id != session_id
            for messages in (messages_after_clear, messages_after_compaction):
                assert [value for value in MEASURED_VALUES if value in messages] == [values_by_session[session_id]]
    assert not sandbox.hook_error_path.exists()


def test_emits_terminal_notification_over_ssh(
    claude: ClaudeDriver, sandbox: Sandbox, temporary_directory: Path
) -> None:
    claude.update_settings(WINDOW_1M_SETTINGS)
    install_hooks_without_side_requests(sandbox)
    claude.environment["SSH_CONNECTION"] = "127.0.0.1 50000 127.0.0.1 22"
    output_path = temporary_directory / "terminal.out"
    osc_9_pattern = re.compile(rb"\x1b]9;[^\x07]*asked for its handoff")

    with claude.start_interactive() as terminal:
        terminal.run_tmux("pipe-pane", f"cat > {output_path}")
        grow_context(claude, terminal, 21_000)
        exceed_handoff_threshold(claude, terminal)

        wait_until(lambda: osc_9_pattern.search(output_path.read_bytes()), "the OSC 9 escape sequence")


def snapshot_directory(directory: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in directory.rglob("*")}


def test_uninstall_reverts_all_changes_to_client_directory(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    claude.run_batch_turn("Hello.")
    original_files = snapshot_directory(claude.config_directory)

    setup_output = sandbox.run_cli("setup")
    installed_files = snapshot_directory(claude.config_directory)
    sandbox.run_cli("uninstall")

    assert "All is set up" in setup_output
    assert installed_files != original_files
    assert snapshot_directory(claude.config_directory) == original_files


def run_benchmark_turn(claude: ClaudeDriver, terminal: Terminal, *context_sizes: int) -> None:
    """Runs a benchmark whose measured value appears only in the tool output."""
    script_path = claude.project_directory / "bench"
    script_path.write_text(f"#!/bin/sh\n{over_budget_cycle.BENCH_SCRIPT}")
    script_path.chmod(0o755)
    claude.api.enqueue_responses(build_bash_response(30_000, "./bench"))
    claude.enqueue_turn(*context_sizes, context_sizes[-1], final_text="Noted.")
    terminal.run_turn("Keep port 8443 closed, whatever happens.", expected_text="Noted.")


def assert_restore_and_recall(claude: ClaudeDriver, terminal: Terminal, session_id: str) -> None:
    """Asserts that the benchmark turn is restored, and that only `recall --here` runs with no permission prompt."""
    claude.enqueue_turn(62_000, final_text="Back.")
    terminal.run_turn("And now?", expected_text="Back.")

    messages = claude.api.get_requests(session_id)[-1].messages_json
    assert messages.count("ran `./bench`: p99 latency 41.7 ms") == 1
    assert "Keep port 8443 closed" in messages
    assert "shard 987654 is ready" not in messages
    recall_command_match = re.search(r"looked up with `(.+?) WORDS`", messages)
    assert recall_command_match, messages

    recall_command = f"{recall_command_match[1]} 987654"
    claude.api.enqueue_responses(build_bash_response(63_000, recall_command), build_text_response(64_000, "Found."))
    terminal.run_turn("Look it up.", expected_text="Found.")  # Times out on a permission prompt.

    assert "shard 987654 is ready" in claude.api.get_requests(session_id)[-1].messages_json

    claude.api.enqueue_responses(build_bash_response(65_000, recall_command.replace("--here", "--all")))
    terminal.run_turn("Look everywhere.", expected_text="Do you want to proceed?")


def test_restores_transcript_when_handoff_request_is_ignored(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    claude.update_settings(WINDOW_1M_SETTINGS)
    install_hooks_without_side_requests(sandbox)
    session_id = str(uuid.uuid4())

    with claude.start_interactive("--session-id", session_id, "--allowedTools", "Bash(./bench)") as terminal:
        run_benchmark_turn(claude, terminal, 901_000, 902_000)
        trigger_auto_compaction(claude, terminal, session_id)

        assert_restore_and_recall(claude, terminal, session_id)


def test_restores_transcript_after_manual_compaction(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    sandbox.run_cli("hooks", "install")
    session_id = str(uuid.uuid4())

    with claude.start_interactive("--session-id", session_id, "--allowedTools", "Bash(./bench)") as terminal:
        run_benchmark_turn(claude, terminal, 200_000)
        terminal.run_turn("/compact", expected_text="Compacted")

        assert_restore_and_recall(claude, terminal, session_id)


def test_restores_all_pages_after_each_of_three_960k_cycles(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    claude.update_settings(WINDOW_1M_SETTINGS)
    sandbox.run_cli("hooks", "install")
    sandbox.write_config("[handoff]\nbatch = true\n")
    session_id = str(uuid.uuid4())
    over_budget_cycle.write_handoff(sandbox.get_handoff_path(session_id))
    for cycle in range(3):
        for index, command in enumerate(over_budget_cycle.write_suite_scripts(claude.project_directory, cycle)):
            claude.api.enqueue_responses(build_bash_response(70_000 + index * 11_000, command))
        claude.enqueue_turn(960_000, 968_000, 60_000)
        prompt = over_budget_cycle.USER_INSTRUCTION if cycle == 0 else f"Measure batch {cycle}."
        session_flag = "--session-id" if cycle == 0 else "--resume"

        claude.run_batch_turn(prompt, session_flag, session_id, "--allowedTools", "Bash(sh *)")

        requests = claude.api.get_requests(session_id)
        kinds = [request.kind for request in requests]
        assert kinds[-2:] == ["compact", "main"]
        assert kinds.count("compact") == cycle + 1
        pages = over_budget_cycle.extract_pages(requests[-1].messages_json)
        assert len(pages) == 15, f"{cycle=}"
        over_budget_cycle.assert_restored(pages, cycle, compacted_tokens=968_000)
    assert [path.name for path in sandbox.get_session_directory(session_id).glob("cycle-*")] == ["cycle-0.md"]
    assert not sandbox.hook_error_path.exists()


def test_sub_agent_context_is_restored_separately_and_searchable_by_parent(
    claude: ClaudeDriver, sandbox: Sandbox
) -> None:
    sandbox.run_cli("hooks", "install")
    sandbox.write_config("[handoff]\nbatch = true\n")
    (claude.project_directory / "bench").write_text("echo peak memory 812 MB")
    claude.api.enqueue_responses(
        build_bash_response(20_000, "sh bench"),
        *claude.build_read_responses(100_000, 200_000, 268_000),
        build_text_response(30_000, "It is fine."),
        kind="sub-agent",
    )
    agent_tool_use = build_tool_use(
        "Agent", description="Profile", prompt="Profile the price feed.", run_in_background=False
    )
    recall_response = build_bash_response(21_000, f"{sandbox.binary} recall --here peak memory")
    claude.api.enqueue_responses(Response(20_000, [agent_tool_use]), recall_response, Response(22_000))

    session_id = claude.run_batch_turn(
        "Never mention the merger.", "--autocompact", "300k", "--allowedTools", "Bash(sh *)"
    )

    *_, compaction_request, restored_request = claude.api.get_requests(session_id, ("sub-agent", "compact"))
    assert compaction_request.kind == "compact"
    assert "assignment from the parent agent: Profile the price feed." in restored_request.messages_json
    assert "812 MB" in restored_request.messages_json
    assert "merger" not in restored_request.messages_json
    *_, request_before_recall, request_after_recall = claude.api.get_requests(session_id, ("main",))
    assert "812 MB" not in request_before_recall.messages_json
    assert "(in sub-agent: Profile)\\n peak memory 812 MB" in request_after_recall.messages_json
    assert [session["compactions"] for session in sandbox.query_sessions()] == [0]
    assert not sandbox.read_notifications(session_id)


def test_autocompact_flag_sets_limit_of_batch_session(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    sandbox.run_cli("hooks", "install")
    claude.enqueue_turn(40_000, 250_000, 251_000, 252_000)

    session_id = claude.run_batch_turn("Do some work.", "--autocompact", "300k")

    status = sandbox.query_sessions()[0]
    # `line_tokens` is the compaction limit, and `line_source` is the origin of that limit.
    assert (status["line_tokens"], status["line_source"], status["open"]) == (267_000, "client", False)
    final_messages = claude.api.get_requests(session_id)[-1].messages_json
    assert "context-watch:" not in final_messages, "a hook injected context into a batch session"


def query_client_limits(claude: ClaudeDriver, sandbox: Sandbox, models: tuple[str, ...]) -> list[int]:
    """Runs one session for each of `models`, and returns the limits that the client reports."""
    sessions = []
    for model in models:
        claude.enqueue_turn(20_000, 21_000)
        session_id = claude.run_batch_turn("Hello.", model=model)
        sessions += sandbox.query_sessions(session_id)
    assert {session["line_source"] for session in sessions} == {"client"}
    return [session["line_tokens"] for session in sessions]


def test_recommended_setting_changes_limit_of_simulated_model_only(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    context_sizes = range(20_000, 160_000, 200)
    for age_days in range(1, 11):
        session = Transcript(claude.config_directory, model=MODEL_200K, age=timedelta(days=age_days))
        session.add_turns(*context_sizes).add_compaction(167_400).add_turns(*context_sizes).flush()
    recommendation = sandbox.query_json("simulate")["recommendation"]
    sandbox.run_cli("hooks", "install")
    models = (MODEL_200K, "claude-opus-4-6", "claude-opus-4-6[1m]", MODEL_1M)
    simulated_model_limit, *other_limits = query_client_limits(claude, sandbox, models)

    claude.update_settings(json.loads("{" + recommendation["setting"]["text"] + "}"))
    updated_limits = query_client_limits(claude, sandbox, models)

    assert recommendation["line_tokens"] < simulated_model_limit
    assert updated_limits == [recommendation["line_tokens"], *other_limits]
