"""Compatibility with a real ntfy server and with promtool."""

import json
import subprocess
from urllib.request import ProxyHandler, build_opener

from tests.e2e.support.paths import CACHE_DIRECTORY
from tests.e2e.support.sandbox import Sandbox
from tests.e2e.support.transcript import Transcript
from tests.e2e.support.waiting import wait_until

SPECIAL_CHARACTERS_TITLE = '"a" <b>&*c*\n$(id) @everyone 設計'


def test_delivers_each_alert_once_to_rate_limited_ntfy(sandbox: Sandbox, ntfy_url: str) -> None:
    topic_url = f"{ntfy_url}/alerts"
    sandbox.write_config(f"[channels.ntfy]\nurl = '{topic_url}'\n[channels.desktop]\nenabled = false\n")

    with sandbox.start_daemon():
        for _ in range(3):
            Transcript(sandbox.claude_directory).add_title(SPECIAL_CHARACTERS_TITLE).add_turns(905_000).flush()
        wait_until(lambda: [alert["delivered"] for alert in sandbox.query_alerts()] == [True] * 3, "three deliveries")
        with build_opener(ProxyHandler({})).open(f"{topic_url}/json?poll=1") as response:
            titles = [json.loads(line)["title"] for line in response]

    assert titles == ["Write the handoff: " + SPECIAL_CHARACTERS_TITLE.replace("\n", " ")] * 3
    assert "429" in sandbox.read_daemon_log()


def test_metrics_pass_promtool_check(sandbox: Sandbox) -> None:
    Transcript(sandbox.claude_directory).add_turns(965_000).add_compaction(967_400).flush()
    command = [str(CACHE_DIRECTORY / "prometheus/usr/bin/promtool"), "check", "metrics"]

    metrics = sandbox.run_cli("metrics")
    result = subprocess.run(command, input=metrics, env=sandbox.environment, text=True)

    assert result.returncode == 0
