"""Paths in the repository."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[3]
SCRIPTS_DIRECTORY = REPOSITORY_ROOT / "scripts"
# Holds downloaded tools, clients and generated corpora.
CACHE_DIRECTORY = REPOSITORY_ROOT / "target/lab"
RELEASE_BINARY = REPOSITORY_ROOT / "target/release/context-watch"
