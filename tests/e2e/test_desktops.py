"""Alerts on GNOME, Plasma and Xfce. The screenshots in --screenshot-directory are for visual inspection."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.e2e.support.transcript import Transcript

pytestmark = pytest.mark.desktops

SESSION_TITLES = ["Feed parser", "Docs site", "Slippage", "Importer", "Billing", "Checkout bug"]
# Takes one screenshot right after the alerts, and one after the transient notifications have expired.
DESKTOP_SCRIPT = """
./context-watch run 2>daemon.log &
for transcript in $(cat transcripts.txt); do
    alert_count=$((alert_count + 1))
    install -D "projects/$transcript" "$CLAUDE_CONFIG_DIR/projects/$transcript"
    until [ "$(grep -c 'went to desktop' daemon.log)" -ge $alert_count ]; do sleep 0.1; done
done
sleep 2 && xwd -root -out first.xwd
# GNOME expires a banner only while the user is active.
for x in $(seq 14); do xdotool mousemove "$x" 400 sleep 1; done
xwd -root -out later.xwd
"""


def test_delivers_alerts_of_six_sessions(
    binary: Path,
    temporary_directory: Path,
    desktop_name: str,
    run_in_desktop_environment: Callable[[str], int],
    pytestconfig: pytest.Config,
) -> None:
    shutil.copy(binary, temporary_directory / "context-watch")
    transcript_paths = []
    for index, title in enumerate(SESSION_TITLES):
        session = Transcript(temporary_directory).add_title(title).add_turns(40_000, 901_000, 902_000, 903_114)
        # The first and the last session need a handoff. The others have been compacted.
        if 0 < index < len(SESSION_TITLES) - 1:
            session.add_compaction(967_400)
        transcript_paths.append(str(session.flush().path.relative_to(temporary_directory / "projects")))
    (temporary_directory / "transcripts.txt").write_text("\n".join(transcript_paths))
    output_directory: Path = pytestconfig.getoption("--screenshot-directory")
    output_directory.mkdir(parents=True, exist_ok=True)

    exit_status = run_in_desktop_environment(DESKTOP_SCRIPT)

    assert exit_status == 0
    for screenshot_name in ("first", "later"):
        output_path = output_directory / f"{desktop_name}-{screenshot_name}.png"
        subprocess.run(["convert", temporary_directory / f"{screenshot_name}.xwd", output_path], check=True)
