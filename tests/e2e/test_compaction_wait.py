"""The two compactions with no wait, on the real Claude Code: a precomputed summary, and `instant_compaction`."""

import json
import re
import threading
from pathlib import Path
from typing import Literal

import pytest

from tests.e2e.support.claude import configuration_steps
from tests.e2e.support.claude.driver import ClaudeDriver
from tests.e2e.support.claude.messages import (
    Response,
    build_text_response,
    build_tool_use,
)
from tests.e2e.support.claude.session import WINDOW_1M_ARGUMENTS, Session, build_handoff_response
from tests.e2e.support.claude.terminal import BUSY_INDICATOR, Terminal
from tests.e2e.support.over_budget_cycle import extract_pages, iterate_strings
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.waiting import wait_until

CompactionKind = Literal["precomputed", "instant"]
parametrize_kind = pytest.mark.parametrize("kind", ["precomputed", "instant"])

USER_INSTRUCTION = "Never touch the refund queue."
HANDOFF_VALUE = "4,711"
PLACEHOLDER_TEXT = "context-watch compacted this conversation without a summary."
SUMMARY_TEXT = "Mock summary."
PARALLEL_OUTPUTS = ("first-parallel-output", "second-parallel-output", "third-parallel-output")
MANAGED_SETTINGS_ARGUMENTS = ("--managed-settings", json.dumps({"permissions": {"deny": ["Bash(sudo *)"]}}))


class CompactingSession(Session):
    def __init__(self, claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
        super().__init__(claude, sandbox)
        self.kind = kind
        if kind == "instant":
            sandbox.write_config("[handoff]\ninstant_compaction = true\n")
        else:
            # The cached feature flag replaces the one that the server would send.
            flags = {"cachedGrowthBookFeatures": {"tengu_sepia_moth": True}}
            claude.update_settings(flags, claude.config_directory / ".claude.json")
            claude.environment["CLAUDE_CODE_GB_DISK_CACHE_WHEN_TELEMETRY_OFF"] = "1"
        sandbox.run_cli("hooks", "install")

    def build_parallel_reads(self, context_tokens: int) -> Response:
        tool_uses = []
        for index, output in enumerate(PARALLEL_OUTPUTS):
            path = self.claude.project_directory / f"parallel-{index}.txt"
            path.write_text(output)
            tool_uses.append(build_tool_use("Read", file_path=str(path)))
        return Response(context_tokens, tool_uses)

    def start_cycle(
        self,
        terminal: Terminal,
        *responses: Response,
        prompt: str = USER_INSTRUCTION,
        handoff_value: str = HANDOFF_VALUE,
    ) -> threading.Event:
        """Starts a turn, and returns once its handoff is written. The returned event releases `responses`."""
        release_event = responses[0].release_event = threading.Event()
        request_count = self.count_requests("handoff") + 1
        self.claude.api.enqueue_responses(build_handoff_response(handoff_value), kind="handoff")
        # The client precomputes its summary at about 80% of the window.
        self.claude.enqueue_read_tool_calls(70_000, 850_000, 860_000, 901_000)
        self.claude.api.enqueue_responses(*responses)
        terminal.submit_prompt(prompt)
        self.wait_for_side_request_completion(request_count)
        return release_event

    def finish_cycle(self, terminal: Terminal, release_event: threading.Event, final_text: str) -> str:
        """Waits for the end of the turn, and returns the messages of its last request."""
        release_event.set()
        terminal.wait_for_idle(final_text)
        return self.get_last_messages()

    def build_compaction_responses(self, final_text: str) -> list[Response]:
        """Returns responses that cause an automatic compaction directly after parallel tool calls."""
        last_responses = [self.build_parallel_reads(968_000), build_text_response(60_000, final_text)]
        return [*self.claude.build_read_responses(960_000), *last_responses]

    def run_cycle(self, terminal: Terminal, final_text: str = "Past the limit.", prompt: str = USER_INSTRUCTION) -> str:
        """Runs a turn with a handoff and a compaction. Returns the messages of the request after the compaction."""
        release_event = self.start_cycle(terminal, *self.build_compaction_responses(final_text), prompt=prompt)
        return self.finish_cycle(terminal, release_event, final_text)

    def interrupt_request(self, terminal: Terminal) -> None:
        self.claude.api.get_requests(self.id, ("main",))[-1].is_cancelled = True
        terminal.press_key("Escape")
        terminal.wait_for_text("Interrupted")

    def get_last_messages(self) -> str:
        session_id = self.claude.api.get_latest_session_id()
        return self.claude.api.get_requests(session_id, ("main",))[-1].messages_json

    def run_single_response_turn(self, terminal: Terminal, context_tokens: int) -> str:
        self.run_turn(terminal, context_tokens)
        return self.get_last_messages()

    def list_precomputed_flags(self) -> list[bool]:
        """Returns, for each compaction in the transcript, whether it used a precomputed summary."""
        (path,) = (path for path in self.claude.list_transcripts() if path.stem == self.id)
        records = map(json.loads, path.read_bytes().splitlines())
        return [
            record["compactMetadata"].get("precomputed", False) for record in records if "compactMetadata" in record
        ]

    def list_instant_flags(self) -> list[bool]:
        compactions = sorted(self.sandbox.query_compactions(), key=lambda compaction: compaction["at"])
        return [compaction["instant"] for compaction in compactions]

    def assert_restored(self, messages: str) -> None:
        """Asserts that `messages` have each restored page once, and the summary or its placeholder."""
        restored_text = "".join(extract_pages(messages))
        assert restored_text.count(HANDOFF_VALUE) == 1
        assert USER_INSTRUCTION in restored_text
        assert PLACEHOLDER_TEXT not in restored_text
        expected_counts = (1, 0) if self.kind == "instant" else (0, 1)
        assert (messages.count(PLACEHOLDER_TEXT), messages.count(SUMMARY_TEXT)) == expected_counts


def assert_parallel_calls_have_results(messages: str) -> None:
    contents = (message["content"] for message in json.loads(messages))
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    results = [block for block in blocks if block["type"] == "tool_result"]
    assert sorted(call["id"] for call in calls) == sorted(result["tool_use_id"] for result in results)
    outputs_by_id = {result["tool_use_id"]: str(result["content"]) for result in results}
    parallel_calls = [call for call in calls if "parallel-" in call["input"].get("file_path", "")]
    for call, expected_output in zip(parallel_calls, PARALLEL_OUTPUTS, strict=True):
        assert expected_output in outputs_by_id[call["id"]]


def measure_length_without_pages(messages: str) -> int:
    """Returns the text length of `messages` without the restored pages, which grow until they fill their budget."""
    return sum(map(len, iterate_strings(json.loads(messages)))) - sum(map(len, extract_pages(messages)))


@parametrize_kind
def test_context_survives_resume_and_fork(claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
    session = CompactingSession(claude, sandbox, kind)

    with claude.start_interactive(*session.start_arguments) as terminal:
        next_messages = session.run_cycle(terminal)
    with claude.start_interactive("--resume", session.id, *WINDOW_1M_ARGUMENTS) as terminal:
        resumed_messages = session.run_single_response_turn(terminal, 61_000)
    with claude.start_interactive("--resume", session.id, "--fork-session", *WINDOW_1M_ARGUMENTS) as terminal:
        forked_messages = session.run_single_response_turn(terminal, 62_000)
        fork_id = claude.api.get_latest_session_id()
        terminal.run_turn("/branch", expected_text="ranched")
        branched_messages = session.run_single_response_turn(terminal, 63_000)

    assert len({session.id, fork_id, claude.api.get_latest_session_id()}) == 3
    for messages in (next_messages, resumed_messages, forked_messages, branched_messages):
        session.assert_restored(messages)
        assert_parallel_calls_have_results(messages)
    assert session.count_requests("handoff") == 1
    assert session.count_requests("compact") == (0 if kind == "instant" else 1)
    assert session.list_precomputed_flags() == [kind == "precomputed"]
    (compaction,) = sandbox.query_compactions()
    assert (compaction["instant"], compaction["after_tokens"]) == (kind == "instant", 60_000)
    assert not compaction.get("added_wait_ms")
    (status,) = sandbox.query_sessions(session.id)
    assert (status["responses"], status["compactions"]) == (session.count_requests("main"), 1)
    assert not sandbox.hook_error_path.exists()


@parametrize_kind
def test_rewind_across_compaction_drops_handoff(claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
    session = CompactingSession(claude, sandbox, kind)

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.run_turn(terminal, 30_000)
        session.run_cycle(terminal)
        terminal.rewind_before_prompt(USER_INSTRUCTION)
        rewound_messages = session.run_turn(terminal, 31_000, 32_000)
        release_event = session.start_cycle(
            terminal, *session.build_compaction_responses("Compacted again."), prompt="Retry.", handoff_value="4,712"
        )
        restored_text = "".join(extract_pages(session.finish_cycle(terminal, release_event, "Compacted again.")))

    assert "Now at 30000." in rewound_messages
    for abandoned_text in (USER_INSTRUCTION, HANDOFF_VALUE, PLACEHOLDER_TEXT, SUMMARY_TEXT):
        assert abandoned_text not in rewound_messages
        assert abandoned_text not in restored_text
    assert "4,712" in restored_text
    assert "Now at 30000." in restored_text
    assert session.list_instant_flags() == [kind == "instant"] * 2
    assert not sandbox.hook_error_path.exists()


@parametrize_kind
def test_context_survives_escape_during_compaction(
    claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind
) -> None:
    session = CompactingSession(claude, sandbox, kind)
    # The user's own hook blocks the compaction, which is otherwise too short to interrupt.
    marker_path, release_path = sandbox.home / "compaction-started", sandbox.home / "release"
    hook = {"type": "command", "command": f"touch {marker_path}; until test -e {release_path}; do sleep 0.05; done"}
    settings = json.dumps({"hooks": {"SessionStart": [{"matcher": "compact", "hooks": [hook]}]}})

    with claude.start_interactive(*session.start_arguments, "--settings", settings) as terminal:
        session.start_cycle(terminal, *session.build_compaction_responses("Unused.")[:-1]).set()
        wait_until(marker_path.exists, "the SessionStart hook")
        wait_until(lambda: sandbox.load_state(session.id).get("last_receipt"), "the restore")
        terminal.press_key("Escape")
        wait_until(lambda: BUSY_INDICATOR not in terminal.capture_screen(), "the turn to be cancelled")
        release_path.touch()
        terminal.wait_for_idle("Interrupted")
        session.run_turn(terminal, 60_000, 61_000)

    session.assert_restored(session.get_last_messages())
    assert session.list_instant_flags() == [kind == "instant"]


@parametrize_kind
def test_context_survives_escape_after_compaction(claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
    session = CompactingSession(claude, sandbox, kind)
    responses = session.build_compaction_responses("Past the limit.")
    final_release_event = responses[-1].release_event = threading.Event()

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.start_cycle(terminal, *responses).set()
        wait_until(lambda: HANDOFF_VALUE in session.get_last_messages(), "the request after the compaction")
        session.interrupt_request(terminal)
        final_release_event.set()
        messages = session.run_single_response_turn(terminal, 61_000)

    session.assert_restored(messages)
    assert_parallel_calls_have_results(messages)
    assert session.list_instant_flags() == [kind == "instant"]


@parametrize_kind
def test_client_compacts_as_usual_without_binary(claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
    sandbox.binary = configuration_steps.copy_binary(sandbox, "bin")
    session = CompactingSession(claude, sandbox, kind)

    with claude.start_interactive(*session.start_arguments) as terminal:
        release_event = session.start_cycle(terminal, *session.build_compaction_responses("Past the limit."))
        sandbox.binary.unlink()
        messages = session.finish_cycle(terminal, release_event, "Past the limit.")

    assert SUMMARY_TEXT in messages
    assert PLACEHOLDER_TEXT not in messages
    assert session.list_precomputed_flags() == [kind == "precomputed"]


@parametrize_kind
def test_restores_under_managed_settings(claude: ClaudeDriver, sandbox: Sandbox, kind: CompactionKind) -> None:
    """Managed settings hide compactions from the plugin, so the client always uses a summary."""
    session = CompactingSession(claude, sandbox, kind)

    with claude.start_interactive(*session.start_arguments, *MANAGED_SETTINGS_ARGUMENTS) as terminal:
        messages = session.run_cycle(terminal)

    assert HANDOFF_VALUE in "".join(extract_pages(messages))
    assert SUMMARY_TEXT in messages
    assert session.list_precomputed_flags() == [kind == "precomputed"]
    assert session.list_instant_flags() == [False]


def test_turn_end_requests_no_summary_under_managed_settings(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")

    with claude.start_interactive(*session.start_arguments, *MANAGED_SETTINGS_ARGUMENTS) as terminal:
        release_event = session.start_cycle(terminal, build_text_response(960_000, "Finished."))
        session.finish_cycle(terminal, release_event, "Finished.")
        session.run_turn(terminal, 961_000)
        session.run_turn(terminal, 962_000)

    assert session.count_requests("compact") == 0


def test_compacts_instantly_at_end_of_turn(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")

    with claude.start_interactive(*session.start_arguments) as terminal:
        release_event = session.start_cycle(terminal, session.build_parallel_reads(959_000), Response(960_000))
        terminal.run_tmux("send-keys", "-l", "Unsent draft. ")
        terminal.wait_for_text("Unsent draft.")
        release_event.set()
        terminal.wait_for_idle("Compacted")
        messages = session.run_single_response_turn(terminal, 60_000)

    assert "Unsent draft. Work." in messages
    session.assert_restored(messages)
    assert_parallel_calls_have_results(messages)
    assert session.count_requests("compact") == 0
    assert session.list_instant_flags() == [True]


def test_uses_summary_after_hook_command_timeout(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")
    # The wrapper runs the hook command, and then delays the exit after a compaction event.
    script = 'input=$(cat); printf %s "$input" | "$@"; case $input in *ContextWatchCompaction*) exec sleep 60;; esac'
    module_path = configuration_steps.get_plugin_directory(claude) / "hooks/command.ts"
    module_path.write_text(module_path.read_text().replace("= [", f'= ["sh", "-c", {json.dumps(script)}, "sh", '))

    with claude.start_interactive(*session.start_arguments) as terminal:
        messages = session.run_cycle(terminal)

    assert "".join(extract_pages(messages)).count(HANDOFF_VALUE) == 1
    assert SUMMARY_TEXT in messages
    assert session.list_instant_flags() == [False]


def test_uses_summary_with_instructions_or_without_handoff(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")

    with claude.start_interactive(*session.start_arguments) as terminal:
        session.start_cycle(terminal, *claude.build_read_responses(960_000))
        # An interrupted turn starts no compaction.
        wait_until(lambda: session.count_requests("main") == 5, "the delayed request")
        session.interrupt_request(terminal)
        terminal.run_turn("/compact Keep the schema.", expected_text="Compacted")
        # No handoff response is queued, so the second cycle has no handoff.
        session.run_turn(terminal, 70_000, 960_000, 968_000, 60_000)

    first_summary_request, _ = claude.api.get_requests(session.id, ("compact",))
    assert "Keep the schema." in first_summary_request.messages_json
    assert SUMMARY_TEXT in session.get_last_messages()
    assert session.list_instant_flags() == [False, False]


def test_instant_compaction_retains_skill_plan_and_jobs(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")
    skill_path = claude.config_directory / "skills/deploy/SKILL.md"
    skill_path.parent.mkdir()
    skill_path.write_text("---\nname: deploy\ndescription: Deploys.\n---\nDrain the canary pool first.\n")
    agent_release_event = threading.Event()
    claude.api.enqueue_responses(Response(20_000, release_event=agent_release_event), kind="sub-agent")
    tool_uses = [
        build_tool_use("Skill", skill="deploy"),
        build_tool_use("Bash", command="sleep 120", run_in_background=True),
        build_tool_use("Agent", description="Profile the feed", prompt="Profile it.", run_in_background=True),
        build_tool_use("EnterPlanMode"),
    ]
    claude.api.enqueue_responses(*(Response(30_000, [tool_use]) for tool_use in tool_uses))

    with claude.start_interactive(*session.start_arguments, "--allowedTools", "Skill,Bash(sleep *)") as terminal:
        session.run_turn(terminal, 31_000)
        plan_path_match = re.search(r"/[^\s\"]+/plans/[\w-]+\.md", session.get_last_messages())
        assert plan_path_match, "the request names no plan file"
        plan_path = Path(plan_path_match[0])
        plan_path.parent.mkdir(exist_ok=True)
        plan_path.write_text("Migrate the ledger in three batches.")
        first_messages = session.run_cycle(terminal, "First cycle ended.")
        second_messages = session.run_cycle(terminal, "Second cycle ended.")
    agent_release_event.set()

    for messages in (first_messages, second_messages):
        assert messages.count("Drain the canary pool first.") == 1
        assert messages.count("Migrate the ledger in three batches.") == 1
        assert "Plan mode is active" in messages
        assert "shell `sleep 120`, id " in messages
        assert 'agent \\"Profile the feed\\", id ' in messages
    assert session.list_instant_flags() == [True, True]


def test_context_does_not_grow_over_ten_instant_compactions(claude: ClaudeDriver, sandbox: Sandbox) -> None:
    session = CompactingSession(claude, sandbox, "instant")

    with claude.start_interactive(*session.start_arguments) as terminal:
        messages_by_cycle = [
            session.run_cycle(terminal, f"Cycle {cycle} ended.", f"Run batch {cycle}." if cycle else USER_INSTRUCTION)
            for cycle in range(10)
        ]

    second_length, tenth_length = (measure_length_without_pages(messages_by_cycle[index]) for index in (1, 9))
    assert tenth_length <= second_length
    session.assert_restored(messages_by_cycle[-1])
    assert_parallel_calls_have_results(messages_by_cycle[-1])
    restored_text = "".join(extract_pages(messages_by_cycle[-1]))
    assert [restored_text.count(f"Run batch {cycle}.") for cycle in range(1, 9)] == [1] * 8
    assert session.count_requests("compact") == 0
    assert session.list_instant_flags() == [True] * 10
    (status,) = sandbox.query_sessions(session.id)
    assert (status["responses"], status["compactions"]) == (session.count_requests("main"), 10)
