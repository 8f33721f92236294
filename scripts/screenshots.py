"""Takes screenshots of `top`, `show` and the HTML report, for each sample history."""

import argparse
import random
import subprocess
import tempfile
from datetime import timedelta
from itertools import accumulate, takewhile
from pathlib import Path

from playwright.sync_api import Browser

from tests.e2e.support.browser import launch_chromium, open_report
from tests.e2e.support.histories import HISTORY_NAMES, prepare_history
from tests.e2e.support.sandbox import Sandbox, start_process
from tests.e2e.support.transcript import Transcript
from tests.e2e.support.waiting import wait_until

# Each theme has a background, a foreground, a red and a green color.
THEMES = {"dark": ("#14171b", "#e7eaee", "#ff7b72", "#56d364"), "light": ("#ffffff", "#1b2026", "#cf222e", "#1a7f37")}
# Each session has a title, a project, a compaction count and a context size in tokens.
README_SESSIONS = (
    ("Checkout bug", "shop", 2, 903_000),
    ("Backtest", "trader", 1, 620_000),
    ("Feed parser", "blog", 0, 440_000),
    ("Release notes", "shop", 0, 130_000),
)


def capture_terminal(
    sandbox: Sandbox, arguments: list[str], geometry: str, theme: str, expected_text: str, output_path: Path
) -> None:
    """Runs context-watch in xterm. It runs inside tmux, so that the screen can be polled for `expected_text`."""
    background, foreground, red, green = THEMES[theme]
    tmux_command = ["tmux", "-u", "-f", "/dev/null", "-S", str(sandbox.home / "tmux")]
    xterm_command = ["xterm", "-geometry", geometry, "-fa", "DejaVu Sans Mono", "-fs", "13", "-b", "14"]
    xterm_command += ["-bg", background, "-fg", foreground, "-cr", background]
    xterm_command += ["-xrm", f"*color1: {red}", "-xrm", f"*color2: {green}", "-e", *tmux_command]
    xterm_command += ["start-server", ";", "set", "-g", "status", "off", ";", "new", "sh", "-c", '"$@"; read x', "sh"]
    xvfb_command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1200x24", "-nolisten", "tcp"]

    def capture_screen() -> bytes:
        return subprocess.run(
            [*tmux_command, "capture-pane", "-p"], env=sandbox.environment, capture_output=True
        ).stdout

    with start_process(xvfb_command, env=sandbox.environment, stdout=subprocess.PIPE) as x_server:
        assert x_server.stdout
        sandbox.environment["DISPLAY"] = ":" + x_server.stdout.readline().decode().strip()
        with start_process([*xterm_command, str(sandbox.binary), *arguments], env=sandbox.environment):
            wait_until(lambda: expected_text.encode() in capture_screen(), repr(expected_text))
            sandbox.run_command("import", "-pause", "1", "-window", "root", "-trim", "+repage", "-strip", output_path)
            sandbox.run_command(*tmux_command, "kill-server")


def capture_readme_image(sandbox: Sandbox, output_path: Path) -> None:
    """Captures `top` with the live sessions of `README_SESSIONS`."""
    rng = random.Random(5)
    for index, (title, project, compaction_count, context_tokens) in enumerate(README_SESSIONS):
        age = timedelta(hours=compaction_count, minutes=1 + 9 * index)
        session = Transcript(sandbox.claude_directory, f"/home/dev/{project}", age=age, rng=rng)
        for final_tokens in [*[960_000] * compaction_count, context_tokens]:
            context_sizes = accumulate(iter(lambda: int(rng.lognormvariate(7, 1.2)), None), initial=70_000)
            session.add_title(title).add_turns(*takewhile(final_tokens.__gt__, context_sizes), final_tokens)
            if final_tokens != context_tokens:
                session.add_compaction(967_400).advance_clock(hours=1)
        session.flush()
    with sandbox.start_desktop(), sandbox.start_daemon():
        capture_terminal(sandbox, ["top"], "104x30", "dark", "write-handoff", output_path)


def capture_history(browser: Browser, sandbox: Sandbox, output_prefix: Path) -> None:
    sessions = sandbox.query_sessions("--all")
    with sandbox.start_daemon():
        capture_terminal(sandbox, ["top"], "104x28", "dark", "q quit", Path(f"{output_prefix}-top.png"))
        capture_terminal(sandbox, ["top"], "80x24", "light", "q quit", Path(f"{output_prefix}-top-light.png"))
    if sessions:
        longest_session_id = max(sessions, key=lambda session: session["responses"])["id"]
        capture_terminal(
            sandbox, ["show", longest_session_id], "104x36", "dark", "-", Path(f"{output_prefix}-show.png")
        )
    for variant, width, color_scheme in (("page", 800, "light"), ("page-dark", 800, "dark"), ("phone", 375, "dark")):
        with open_report(browser, sandbox, viewport={"width": width, "height": 900}, color_scheme=color_scheme) as page:
            page.screenshot(path=f"{output_prefix}-{variant}.png", full_page=True)
            if variant == "page-dark":
                page.pdf(path=f"{output_prefix}-print.pdf", format="A4")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m scripts.screenshots", description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory: Path = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as root, launch_chromium(Sandbox(Path(root, "browser"))) as browser:
        capture_readme_image(Sandbox(Path(root, "live")), output_directory / "top.png")
        for history_name in HISTORY_NAMES:
            home = Path(root, history_name)
            if claude_directory := prepare_history(history_name, home):
                capture_history(browser, Sandbox(home, claude_directory), output_directory / history_name)
            else:
                print(f"Skipped the history {history_name!r}, which is unavailable.")


if __name__ == "__main__":
    main()
