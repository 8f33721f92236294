"""The service under a real systemd, in a virtual machine. It takes a few minutes."""

import shutil
from collections.abc import Callable
from pathlib import Path

import pytest

pytestmark = pytest.mark.systemd

GUEST_SCRIPT = Path(__file__).with_name("systemd_lifecycle.sh")


def test_service_completes_lifecycle(
    binary: Path, temporary_directory: Path, run_in_systemd_guest: Callable[[str], int]
) -> None:
    shutil.copy(binary, temporary_directory / "context-watch")
    shutil.copy(GUEST_SCRIPT, temporary_directory)

    exit_status = run_in_systemd_guest(GUEST_SCRIPT.name)

    assert exit_status == 0
