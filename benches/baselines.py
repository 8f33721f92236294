"""The third-party tools that the benchmarks compare against."""

import shutil
import subprocess
import sys
from pathlib import Path

from benches.timing import Command
from tests.e2e.support.paths import CACHE_DIRECTORY, SCRIPTS_DIRECTORY

INSTALL_DIRECTORY = CACHE_DIRECTORY / "baselines"
NODE_MODULES = INSTALL_DIRECTORY / "node_modules"
VIRTUAL_ENVIRONMENT = INSTALL_DIRECTORY / "venv"
CCUSAGE_BINARY = NODE_MODULES / "@ccusage/ccusage-linux-x64/bin/ccusage"
CCUSAGE_COMMAND: Command = [CCUSAGE_BINARY, "claude", "session", "--offline", "--json"]
CCSTATUSLINE_COMMAND: Command = [shutil.which("node") or "node", NODE_MODULES / "ccstatusline/dist/ccstatusline.js"]
CACHE_AUDIT_COMMAND: Command = [VIRTUAL_ENVIRONMENT / "bin/claude-cache-audit", "--all", "--json"]


def install_baselines() -> None:
    subprocess.run([SCRIPTS_DIRECTORY / "install-apt-packages", "time", "ripgrep"], check=True)
    if not Path(CACHE_AUDIT_COMMAND[0]).exists():
        packages = ["ccusage@20.0.24", "ccstatusline@2.2.30"]
        subprocess.run(
            ["npm", "install", "--silent", "--ignore-scripts", "--prefix", INSTALL_DIRECTORY, *packages], check=True
        )
        subprocess.run([sys.executable, "-m", "venv", VIRTUAL_ENVIRONMENT], check=True)
        subprocess.run([VIRTUAL_ENVIRONMENT / "bin/pip", "install", "-q", "claude-cache-audit==0.1.0"], check=True)
    CCUSAGE_BINARY.chmod(0o755)
