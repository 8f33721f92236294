"""Installs a version of Claude Code or Codex from npm."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.support.paths import CACHE_DIRECTORY


@dataclass(frozen=True)
class ClientPackage:
    name: str
    pinned_version: str
    directory_prefix: str
    # Relative to node_modules.
    executable_glob: str


CLAUDE_CODE = ClientPackage("@anthropic-ai/claude-code", "2.1.361", "client", ".bin/claude")
CODEX = ClientPackage("@openai/codex", "0.177.4", "codex", "@openai/codex-linux-*/vendor/*/bin/codex")


def install_client(package: ClientPackage, version: str) -> Path:
    """Returns the path of the executable. `version` is a version number, or an npm tag such as `latest`."""
    if not version[:1].isdigit():
        version = subprocess.check_output(["npm", "view", f"{package.name}@{version}", "version"], text=True).strip()
    directory_suffix = "current" if version == package.pinned_version else version
    install_directory = CACHE_DIRECTORY / f"{package.directory_prefix}-{directory_suffix}"
    manifest_path = install_directory / "node_modules" / package.name / "package.json"
    if not manifest_path.exists() or json.loads(manifest_path.read_text())["version"] != version:
        command = ["npm", "install", "--no-audit", "--no-fund", "--prefix", str(install_directory)]
        subprocess.run([*command, f"{package.name}@{version}"], check=True)
    print(f"{package.name} {version}", flush=True)
    return next((install_directory / "node_modules").glob(package.executable_glob))
