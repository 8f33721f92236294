"""Measures the release build against its targets and against comparable tools, and prints Markdown tables."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benches import daemon, deletion, hooks, queries
from benches.baselines import install_baselines
from benches.corpus import CorpusGenerator, get_cached_corpus
from tests.e2e.support.sandbox import Sandbox

BENCHMARK_NAMES = ["history", "tenfold", "extremes", "recall", "restore", "forget", "hooks", "latency", "commands"]
# These benchmarks need no baseline tool, no corpus and no idle daemon.
STANDALONE_BENCHMARKS = {"restore": hooks.benchmark_restore, "forget": deletion.benchmark_forget}
TABLE_HEADER = "| What | Measured | Target | Met |\n|---|---|---|---|"
IS_ISOLATED_ENV_VAR = "BENCH_ISOLATED"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m benches", description=__doc__)
    parser.add_argument("claude_directory", nargs="?", type=Path, help="a directory with projects/; it is only read")
    parser.add_argument("--codex-home", type=Path, help="a directory with sessions/; it is only read")
    parser.add_argument("--idle-seconds", type=float, default=600, help="the minimum time to measure idle daemons")
    parser.add_argument("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
    return parser.parse_args()


def restart_without_network() -> None:
    """Re-executes this program in a new network namespace, so that the baseline tools have no network."""
    os.environ[IS_ISOLATED_ENV_VAR] = "1"
    unshare_flags = "-n" if os.geteuid() == 0 else "-rn"
    os.execvp("unshare", ["unshare", unshare_flags, sys.executable, "-m", "benches", *sys.argv[1:]])


def run_benchmarks(arguments: argparse.Namespace, root: Path) -> None:
    history_directory = arguments.claude_directory.resolve() if arguments.claude_directory else get_cached_corpus(1)
    default_sandbox = Sandbox(root / "Default", history_directory)
    # The list is empty if the caller supplied `claude_directory`.
    tenfold_sandboxes = [] if arguments.claude_directory else [Sandbox(root / "Ten times", get_cached_corpus(10))]
    with daemon.benchmark_idle_daemons(root, history_directory, arguments.idle_seconds):
        if "history" in arguments.only:
            queries.benchmark_history(default_sandbox)
            daemon.benchmark_first_import(default_sandbox)
            queries.benchmark_last_day_report(default_sandbox, *tenfold_sandboxes)
        if arguments.codex_home:
            queries.benchmark_codex_import(Sandbox(root / "codex"), arguments.codex_home.resolve())
        if "tenfold" in arguments.only and tenfold_sandboxes:
            queries.benchmark_scaling(default_sandbox, *tenfold_sandboxes)
        if "extremes" in arguments.only:
            queries.benchmark_many_sessions(root)
            queries.benchmark_many_compactions(root)
        if "recall" in arguments.only:
            queries.benchmark_recall(default_sandbox, *tenfold_sandboxes)
        if "restore" in arguments.only:
            hooks.benchmark_restore(root)
        if "forget" in arguments.only:
            deletion.benchmark_forget(root)
        if "hooks" in arguments.only:
            for megabytes in (1, 500):
                hooks.benchmark_hooks_after_append(Sandbox(root / f"hooks-{megabytes}"), megabytes)
        if "latency" in arguments.only:
            daemon.benchmark_alert_latency(Sandbox(root / "live"), history_directory)
    if "commands" in arguments.only:
        small_sandbox = Sandbox(root / "Small")
        CorpusGenerator(small_sandbox.claude_directory).write_history(scale=0.02)
        queries.benchmark_all_commands(small_sandbox, default_sandbox, *tenfold_sandboxes)


def main() -> None:
    arguments = parse_arguments()
    is_standalone = set(arguments.only) <= STANDALONE_BENCHMARKS.keys()
    if not is_standalone and IS_ISOLATED_ENV_VAR not in os.environ:
        install_baselines()
        if not arguments.claude_directory:
            for scale in (1, 10):
                get_cached_corpus(scale)
        restart_without_network()

    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory() as root:
        if is_standalone:
            for name in arguments.only:
                STANDALONE_BENCHMARKS[name](Path(root))
        else:
            run_benchmarks(arguments, Path(root))


if __name__ == "__main__":
    main()
