"""The handoff on the real Claude Code, in each of the configurations that users have.

Side requests are disabled here. `test_side_requests.py` covers them.
"""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from tests.e2e.support.claude import configuration_steps as steps
from tests.e2e.support.claude.driver import MODEL_1M, MODEL_200K, ClaudeDriver
from tests.e2e.support.claude.messages import Response, build_tool_use
from tests.e2e.support.sandbox import Sandbox

MEASURED_VALUE = "p99 was 41.7 ms"


@dataclass
class Configuration:
    # The context size, in tokens, at which the client compacts.
    limit: int
    arguments: tuple[str, ...] = ()
    model: str = MODEL_1M
    environment: dict[str, str] = field(default_factory=dict)
    # These run in order, after `hooks install`.
    steps: tuple[Callable[[ClaudeDriver, Sandbox], None], ...] = ()
    # The context sizes before and after a previous compaction.
    previous_compaction_sizes: tuple[int, int] | None = None
    limit_source: str = "client"
    # The allowed error of the reported limit, where the client derives its limit from an estimate.
    tolerance_tokens: int = 0
    allows_early_handoff_prompt: bool = False


SETTINGS_ARGUMENTS = ("--settings", json.dumps(steps.WINDOW_300K_SETTINGS))
MAX_CONTEXT_ENVIRONMENT = {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "128000"}
SUBDIRECTORY_STEPS = (steps.set_window_at_git_root, steps.enter_subdirectory)
WORKTREE_STEPS = (steps.set_window_at_git_root, steps.enter_worktree, steps.set_larger_window_in_working_directory)
NO_PLUGIN_STEPS = (steps.delete_plugin,)

# `.ci/run` covers these ten through ../shared, so they run here only with `-m common_configurations`.
COMMON_CONFIGURATIONS = {
    "default": Configuration(367_000),
    "full-window": Configuration(967_000, ("--autocompact", "1m")),
    "autocompact-flag": Configuration(267_000, ("--autocompact", "300k")),
    "settings-flag": Configuration(267_000, SETTINGS_ARGUMENTS),
    "git-subdirectory": Configuration(267_000, steps=SUBDIRECTORY_STEPS),
    "percent-override": Configuration(490_000, environment={"CLAUDE_AUTOCOMPACT_PCT_OVERRIDE": "50"}),
    "declared-window": Configuration(95_000, model="glm-4.6", environment=MAX_CONTEXT_ENVIRONMENT),
    **{
        f"mode-{mode}": Configuration(267_000, ("--autocompact", "300k", "--permission-mode", mode))
        for mode in ("auto", "dontAsk", "plan")
    },
}

UNCOMMON_CONFIGURATIONS = {
    "settings-file": Configuration(267_000, ("--settings", "team.json"), steps=(steps.write_team_settings,)),
    "model-alias": Configuration(267_000, model="opus", steps=(steps.set_window_for_model_alias,)),
    "worktree": Configuration(267_000, steps=WORKTREE_STEPS),
    "settings-env": Configuration(467_000, steps=(steps.set_window_in_settings_env,)),
    "200k-model": Configuration(167_000, model=MODEL_200K),
    "1m-disabled": Configuration(167_000, environment={"CLAUDE_CODE_DISABLE_1M_CONTEXT": "1"}),
    "telemetry-allowed": Configuration(967_000, steps=(steps.enable_telemetry,)),
    # The client chooses the raised window itself, and its value varies between runs.
    "raised-window": Configuration(500_000, previous_compaction_sizes=(368_000, 250_000), tolerance_tokens=2_000),
    "installed-twice": Configuration(367_000, steps=(steps.install_project_hooks,)),
    "special-characters-in-path": Configuration(
        367_000, steps=(steps.reinstall_from_path_with_special_characters, steps.validate_plugin)
    ),
    "plugin-validates": Configuration(367_000, steps=(steps.validate_plugin,)),
    "plugin-throws": Configuration(
        367_000, steps=(steps.inject_usage_api_error, steps.validate_plugin), limit_source="assumed"
    ),
    "no-plugin": Configuration(367_000, steps=NO_PLUGIN_STEPS, limit_source="assumed"),
    "no-plugin-settings-flag": Configuration(267_000, SETTINGS_ARGUMENTS, steps=NO_PLUGIN_STEPS),
    "no-plugin-model-alias": Configuration(
        267_000, model="opus", steps=(*NO_PLUGIN_STEPS, steps.set_window_for_model_alias), limit_source="settings"
    ),
    # The client reports a raised window only after the context exceeds the default limit.
    "no-plugin-raised-window": Configuration(
        500_000,
        steps=NO_PLUGIN_STEPS,
        previous_compaction_sizes=(368_000, 250_000),
        allows_early_handoff_prompt=True,
        tolerance_tokens=2_000,
    ),
    "no-plugin-git-subdirectory": Configuration(
        267_000, steps=(*NO_PLUGIN_STEPS, *SUBDIRECTORY_STEPS), limit_source="settings"
    ),
    "no-plugin-worktree": Configuration(267_000, steps=(*NO_PLUGIN_STEPS, *WORKTREE_STEPS), limit_source="settings"),
    "no-plugin-declared-window": Configuration(
        95_000, model="glm-4.6", environment=MAX_CONTEXT_ENVIRONMENT, steps=NO_PLUGIN_STEPS
    ),
}


@pytest.mark.parametrize(
    "configuration",
    [
        *(
            pytest.param(value, id=name, marks=pytest.mark.common_configurations)
            for name, value in COMMON_CONFIGURATIONS.items()
        ),
        *(pytest.param(value, id=name) for name, value in UNCOMMON_CONFIGURATIONS.items()),
    ],
)
def test_requests_handoff_before_limit_and_restores_it_once(
    configuration: Configuration, claude: ClaudeDriver, sandbox: Sandbox
) -> None:
    sandbox.write_config("[handoff]\nbatch = true\nside_request = false\n")
    sandbox.run_cli("hooks", "install")
    claude.environment |= configuration.environment
    for apply_step in configuration.steps:
        apply_step(claude, sandbox)
    session_id = str(uuid.uuid4())
    limit = configuration.limit
    cycle = 1 if configuration.previous_compaction_sizes else 0
    handoff_path = sandbox.get_handoff_path(session_id, cycle)
    below_threshold = limit * 7 // 10  # Below the handoff threshold for every limit.
    write_tool_use = build_tool_use("Write", file_path=str(handoff_path), content=f"## Measured\n{MEASURED_VALUE}\n")
    # The client raises its default window for a session that starts large, so this one starts small.
    claude.enqueue_read_tool_calls(20_000, *(configuration.previous_compaction_sizes or ()))
    claude.enqueue_read_tool_calls(
        below_threshold, below_threshold + 500, limit - 20_000, limit - 19_000, limit - 18_000
    )
    claude.api.enqueue_responses(Response(limit - 12_000, [write_tool_use]), Response(limit - 2_000))

    claude.run_batch_turn("Work.", "--session-id", session_id, *configuration.arguments, model=configuration.model)
    first_turn_requests = claude.api.get_requests(session_id)
    status = sandbox.query_sessions(session_id)[0]
    claude.enqueue_turn(limit + 1_000, 30_000)
    claude.run_batch_turn("Go on.", "--resume", session_id, *configuration.arguments, model=configuration.model)

    requests = claude.api.get_requests(session_id)
    kinds = [request.kind for request in requests]
    assert kinds[-3:] == ["main", "compact", "main"], f"the client did not compact at {limit} tokens"
    assert kinds.count("compact") == cycle + 1
    # `line_tokens` is the compaction limit, and `line_source` is the origin of that limit.
    assert abs(status["line_tokens"] - limit) <= configuration.tolerance_tokens
    assert status["line_source"] == configuration.limit_source
    # A request contains the hook output for all previous responses, but not for its own response.
    request_below_threshold, request_before_write = first_turn_requests[-5], first_turn_requests[-2]
    assert configuration.allows_early_handoff_prompt or str(handoff_path) not in request_below_threshold.messages_json
    assert str(handoff_path) in request_before_write.messages_json
    assert handoff_path.exists(), "the client denied the Write call"
    # The client also quotes recent files after a compaction, so count only the hooks' output.
    hook_outputs = claude.read_hook_outputs()
    assert sum(output.count(MEASURED_VALUE) for output in hook_outputs) == 1
    assert MEASURED_VALUE in requests[-1].messages_json
    assert len(hook_outputs) == len(set(hook_outputs)), "a hook output was injected twice"
    assert not sandbox.hook_error_path.exists()
