"""The real Codex against a mock API, with the daemon and a real notification server."""

import json
import re
from collections.abc import Callable

import pytest

from tests.e2e.support import over_budget_cycle
from tests.e2e.support.codex.driver import CodexDriver
from tests.e2e.support.codex.mock_api import JsonObject, Response, build_javascript_call, build_shell_call
from tests.e2e.support.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("codex", "daemon")

LIMIT_KEY = "model_auto_compact_token_limit"
GROWTH_LIMIT_SETTING = f'{LIMIT_KEY}_scope = "body_after_prefix"'
# Each case has a model, the client's settings, and the expected compaction limit in tokens.
LIMIT_CASES = {
    "default": ("gpt-5.5", "", 244_800),
    "larger-model": ("gpt-6.2-sol", "", 450_000),
    "unknown-model": ("no-such-model", "", 244_800),
    "custom-window": ("gpt-5.5", "model_context_window = 100000", 90_000),
    "window-above-maximum": ("gpt-6.2-sol", "model_context_window = 1000000", 784_800),
    "custom-limit": ("gpt-5.5", f"{LIMIT_KEY} = 60000", 60_000),
    "limit-above-default": ("gpt-5.5", f"{LIMIT_KEY} = 270000", 244_800),
    "large-growth-limit": ("gpt-5.5", f"{LIMIT_KEY} = 900000\n{GROWTH_LIMIT_SETTING}", 258_400),
    "small-growth-limit": ("gpt-5.5", f"{LIMIT_KEY} = 60000\n{GROWTH_LIMIT_SETTING}", 79_900),
    "post-turn-threshold": ("gpt-5.5", "model_post_turn_compact_threshold_percent = 50", 129_200),
}


def get_hooks_check_status(sandbox: Sandbox) -> str:
    checks = json.loads(sandbox.run_cli_unchecked("doctor", "--json").stdout)["checks"]
    (status,) = (check["status"] for check in checks if check["check"] == "hooks")
    return str(status)


@pytest.mark.parametrize(("provider", "model"), [("mock", "gpt-5.5"), ("OpenAI", "gpt-6.2-sol")])
def test_installed_hooks_require_user_approval(codex: CodexDriver, sandbox: Sandbox, provider: str, model: str) -> None:
    codex.write_config(model, provider=provider)
    original_config = codex.config_path.read_bytes()

    sandbox.run_cli("hooks", "install", "--client", "codex")

    assert codex.config_path.read_bytes() == original_config
    assert get_hooks_check_status(sandbox) == "fail"

    codex.approve_hooks()

    assert get_hooks_check_status(sandbox) == "ok"


@pytest.mark.parametrize(
    ("provider", "model", "limit", "build_tool_call", "compaction_kind"),
    [
        pytest.param("mock", "gpt-5.5", 244_800, build_shell_call, "local-compaction", id="local"),
        pytest.param("OpenAI", "gpt-6.2-sol", 450_000, build_javascript_call, "remote-compaction", id="remote"),
    ],
)
def test_restores_handoff_and_transcript_after_compaction(
    codex: CodexDriver,
    sandbox: Sandbox,
    provider: str,
    model: str,
    limit: int,
    build_tool_call: Callable[[str], JsonObject],
    compaction_kind: str,
) -> None:
    codex.write_config(model, provider=provider)
    sandbox.run_cli("hooks", "install", "--client", "codex")
    codex.approve_hooks()
    (codex.project_directory / "bench").write_text(over_budget_cycle.BENCH_SCRIPT)
    no_op_call = build_tool_call("true")

    with codex.start_app_server() as server:
        thread_id = server.start_thread()
        server.run_turn(
            thread_id,
            Response(30_000, build_tool_call("sh bench")),
            Response(limit - 25_000, no_op_call),
            Response(limit - 24_000),
        )

        path_match = re.search(r"as the file (\S+?\.md)", codex.api.requests[-1].input_json)
        assert path_match, "no handoff request with a file path arrived during the turn"
        sandbox.wait_for_notification(thread_id)

        # This handoff exceeds the client's default limit on hook output.
        write_command = f"python3 -c \"print('測定' * 3000, 'build', 7 * 11111)\" > {path_match[1]}"
        server.run_turn(thread_id, Response(limit - 23_000, build_tool_call(write_command)), Response(limit - 22_000))

        assert sandbox.query_sessions(thread_id)[0]["handoff"]["state"] == "written"

        server.run_turn(thread_id, Response(limit + 1_000, no_op_call), Response(30_000, no_op_call), Response(31_000))

        assert codex.api.get_request_kinds()[-3:] == [compaction_kind, "main", "main"]
        first_input, second_input = (request.input_json for request in codex.api.requests[-2:])
        assert "測定" * 3000 + " build 77777" in first_input
        assert "shard 987654 is ready" not in second_input
        assert [text.count("`sh bench`: p99 latency 41.7 ms") for text in (first_input, second_input)] == [1, 1]
        sandbox.wait_for_notification(thread_id, min_count=2)
        recall_command_match = re.search(r"looked up with `(.+?) WORDS`", first_input)
        assert recall_command_match

        server.run_turn(
            thread_id, Response(32_000, build_tool_call(f"{recall_command_match[1]} 987654")), Response(33_000)
        )

        assert "shard 987654 is ready" in codex.api.requests[-1].input_json

    assert [path.name for path in codex.project_directory.iterdir()] == ["bench"]
    assert [alert["rule"] for alert in sandbox.query_alerts()] == ["write-handoff", "read-handoff"]
    assert [(row["trigger"], row["after_tokens"]) for row in sandbox.query_compactions()] == [("auto", 29_900)]
    assert sandbox.query_sessions()[0]["responses"] == codex.api.get_request_kinds().count("main")
    assert not sandbox.hook_error_path.exists()


def test_restores_whole_page_after_each_of_three_960k_cycles(codex: CodexDriver, sandbox: Sandbox) -> None:
    # No bundled model compacts above 784,800 tokens by default, so a custom catalog raises the window.
    catalog_path = codex.write_model_catalog("gpt-6.2-sol", window_tokens=1_070_000)
    codex.write_config("gpt-6.2-sol", f'model_catalog_json = "{catalog_path}"')
    sandbox.run_cli("hooks", "install", "--client", "codex")
    codex.approve_hooks()
    with codex.start_app_server() as server:
        thread_id = server.start_thread()
        over_budget_cycle.write_handoff(sandbox.get_handoff_path(thread_id))
        goal = {"threadId": thread_id, "objective": "Halve p99", "status": "paused", "origin": "user"}
        server.call_method("thread/goal/set", goal)
        for cycle in range(3):
            calls = map(build_javascript_call, over_budget_cycle.write_suite_scripts(codex.project_directory, cycle))
            responses = [Response(70_000 + index * 11_000, call) for index, call in enumerate(calls)]
            responses += [Response(total_tokens, build_javascript_call()) for total_tokens in (960_000, 968_000)]
            prompt = over_budget_cycle.USER_INSTRUCTION if cycle == 0 else f"Measure batch {cycle}."

            server.run_turn(thread_id, *responses, Response(60_000), prompt=prompt)

            kinds = codex.api.get_request_kinds()
            assert kinds[-2:] == ["local-compaction", "main"]
            assert kinds.count("local-compaction") == cycle + 1
            (page,) = over_budget_cycle.extract_pages(codex.api.requests[-1].input_json)
            over_budget_cycle.assert_restored([page], cycle, compacted_tokens=968_000)
            assert re.search(r"user set the goal.*: Halve p99", page), page[:2_000]
            assert "Goal, paused: Halve p99" in page, page[:2_000]
    assert not sandbox.hook_error_path.exists()


@pytest.mark.parametrize(("model", "settings", "limit"), LIMIT_CASES.values(), ids=LIMIT_CASES)
def test_client_compacts_exactly_at_reported_limit(
    codex: CodexDriver, sandbox: Sandbox, model: str, settings: str, limit: int
) -> None:
    codex.write_config(model, settings)

    with codex.start_app_server() as server:
        thread_id = server.start_thread()
        server.run_turn(thread_id, Response(20_000))
        server.run_turn(thread_id, Response(limit - 1))
        # `line_tokens` is the compaction limit.
        reported_limit = sandbox.query_sessions()[0]["line_tokens"]
        server.run_turn(thread_id, Response(limit))
        server.run_turn(thread_id, Response(20_000))

    assert reported_limit == limit
    assert codex.api.get_request_kinds() == ["main", "main", "main", "local-compaction", "main"]


def test_context_size_includes_reasoning_of_previous_turns(codex: CodexDriver, sandbox: Sandbox) -> None:
    responses = (Response(50_000, reasoning_length=160_000), Response(214_962), Response(20_000))

    with codex.start_app_server() as server:
        thread_id = server.start_thread()
        for response in responses:
            server.run_turn(thread_id, response)

    assert [(row["trigger"], row["before_tokens"]) for row in sandbox.query_compactions()] == [("auto", 244_800)]


def test_reverted_thread_remains_one_session(codex: CodexDriver, sandbox: Sandbox) -> None:
    with codex.start_app_server() as server:
        thread_id = server.start_thread()
        server.run_turn(thread_id, Response(50_000))
        server.call_method("thread/compact/start", {"threadId": thread_id}, awaited_notification="turn/completed")
        server.run_turn(thread_id, Response(10_000))
        reverted_turn_id = server.run_turn(thread_id, Response(19_000))

        server.call_method("thread/revert", {"threadId": thread_id, "beforeTurnId": reverted_turn_id})
        server.run_turn(thread_id, Response(11_000))

    (status,) = sandbox.query_sessions("--all")
    assert (status["responses"], status["context_tokens"]) == (4, 11_000)
    assert status["last_compaction"]["trigger"] == "manual"


def test_check_fails_only_for_batch_run_that_compacted(codex: CodexDriver, sandbox: Sandbox) -> None:
    for total_tokens, expected_exit_status in ((50_000, 0), (250_000, 1)):
        client_output = codex.run_batch_turn(Response(total_tokens, build_shell_call()), Response(51_000))

        result = sandbox.run_cli_unchecked("check", stdin=client_output)

        assert result.returncode == expected_exit_status
    assert [session["mode"] for session in sandbox.query_sessions()] == ["batch", "batch"]
