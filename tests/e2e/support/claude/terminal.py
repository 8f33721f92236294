"""Controls Claude Code's terminal interface through a private tmux server."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.support.waiting import wait_until

PROMPT_SYMBOL = "❯"
BUSY_INDICATOR = "esc to interrupt"


class Terminal:
    def __init__(self, socket_path: Path) -> None:
        self.socket_path = socket_path

    def run_tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", str(self.socket_path), *arguments]
        environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(self.socket_path.parent)}
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8").stdout

    def capture_screen(self) -> str:
        return self.run_tmux("capture-pane", "-p")

    def _wait_for_screen(self, predicate: Callable[[str], bool], description: str) -> None:
        try:
            wait_until(lambda: predicate(self.capture_screen()), description, interval_seconds=0.05)
        except TimeoutError as error:
            error.add_note(self.capture_screen())
            raise

    def wait_for_text(self, text: str) -> None:
        self._wait_for_screen(lambda screen: text in screen, repr(text))

    def press_key(self, key: str) -> None:
        self.run_tmux("send-keys", key)

    def submit_prompt(self, prompt: str) -> None:
        self.run_tmux("send-keys", "-l", prompt)
        # The client treats an Enter that arrives together with the text as part of a paste.
        self._wait_for_screen(lambda screen: prompt in screen.rpartition(PROMPT_SYMBOL)[2], f"the echo of {prompt!r}")
        self.press_key("Enter")

    def run_turn(self, prompt: str, expected_text: str) -> None:
        """Submits `prompt`, and waits until `expected_text` is on the screen and the client is idle."""
        self.submit_prompt(prompt)
        self.wait_for_idle(expected_text)

    def rewind_before_prompt(self, prompt: str) -> None:
        """Restores the conversation to the point before the last prompt that starts with `prompt`."""

        def get_selected_row(screen: str) -> str:
            return screen.rpartition(PROMPT_SYMBOL)[2].partition("\n")[0].strip()

        self.submit_prompt("/rewind")
        self.wait_for_text("(current)")
        while not (row := get_selected_row(self.capture_screen())).startswith(prompt):
            self.press_key("Up")
            self._wait_for_screen(lambda screen: get_selected_row(screen) != row, f"the row above {row!r}")
        self.press_key("Enter")
        self.wait_for_text("Restore conversation")
        self.press_key("Enter")
        self.wait_for_text("rewound")
        # The client copies the prompt into the input box.
        self.press_key("C-c")
        self._wait_for_screen(lambda screen: not get_selected_row(screen).startswith(prompt), "an empty input box")

    def wait_for_idle(self, expected_text: str) -> None:
        self._wait_for_screen(
            lambda screen: expected_text in screen and BUSY_INDICATOR not in screen, repr(expected_text)
        )


@contextmanager
def open_terminal(command: list[str], working_directory: Path, socket_path: Path) -> Iterator[Terminal]:
    terminal = Terminal(socket_path)
    terminal.run_tmux("new-session", "-d", "-x", "160", "-y", "50", "-c", str(working_directory), *command)
    client_pid = int(terminal.run_tmux("display-message", "-p", "#{pane_pid}"))
    try:
        terminal.wait_for_text(PROMPT_SYMBOL)
        yield terminal
    finally:
        terminal.run_tmux("kill-server")
        # The client still writes files during its shutdown.
        wait_until(lambda: not Path(f"/proc/{client_pid}/cwd").exists(), f"client process {client_pid} to exit")
