"""Polling with a timeout."""

import time
from collections.abc import Callable


def wait_until(
    condition: Callable[[], object], description: str, timeout_seconds: float = 60, interval_seconds: float = 0.005
) -> None:
    """Polls `condition` until it is truthy. Raises `TimeoutError` after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(interval_seconds)
