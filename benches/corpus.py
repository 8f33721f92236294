"""Generates a heavy user's synthetic history: about 2,900 sessions, of which 90% are short batch runs.

Context growth, line lengths and the mix of record types follow published transcripts. The random seed is fixed.
"""

import argparse
import math
import os
import random
import shutil
from datetime import timedelta
from pathlib import Path

from tests.e2e.support.paths import CACHE_DIRECTORY
from tests.e2e.support.transcript import Record, Transcript, build_usage

COMPACTION_LIMITS = {"claude-opus-5-5": 967_000, "claude-opus-4-8": 967_000, "claude-sonnet-4-6": 167_000}
VOCABULARY = 'let fn self return error the of value usage "type" \\ {} () => 0 42 src/main.rs 設定 é \n \n \t'


class CorpusGenerator:
    def __init__(self, claude_directory: Path) -> None:
        self.claude_directory = claude_directory
        self.rng = random.Random(1)
        self.text_pool = " ".join(self.rng.choices(VOCABULARY.split(" "), k=600_000))

    def sample_lognormal(self, median: float, sigma: float) -> int:
        return max(1, round(self.rng.lognormvariate(math.log(median), sigma)))

    def sample_text(self, median_length: int, sigma: float) -> str:
        length = min(self.sample_lognormal(median_length, sigma), 1_000_000)
        start = self.rng.randrange(len(self.text_pool) - length)
        return self.text_pool[start : start + length]

    def add_tool_call(self, session: Transcript, usage: Record) -> None:
        call_id = f"toolu_{self.rng.getrandbits(64):016x}"
        tool_name = self.rng.choice(["Read", "Bash", "Edit", "Grep"])
        thinking: Record = {"type": "thinking", "thinking": self.sample_text(300, 1.1), "signature": "s" * 400}
        tool_input = {"command": self.sample_text(200, 1.3)}
        tool_use: Record = {"type": "tool_use", "id": call_id, "name": tool_name, "input": tool_input}
        blocks = [thinking, {"type": "text", "text": self.sample_text(150, 1.0)}, tool_use][self.rng.randrange(3) :]
        session.advance_clock(seconds=self.sample_lognormal(6, 0.8)).add_response(usage, blocks)
        output = self.sample_text(900, 1.5)
        tool_result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        session.advance_clock(seconds=self.sample_lognormal(2, 1.5))
        session.add_user_message([tool_result], toolUseResult={"stdout": output})
        if self.rng.random() < 0.8:
            reminder = {"type": "reminder", "content": self.sample_text(300, 1.8)}
            session.add_record({"attachment": reminder, "type": "attachment"})

    def write_session(self, model: str, response_count: int, entrypoint: str, median_growth_tokens: int) -> None:
        age = timedelta(days=3 + 27 * self.rng.random())
        cwd = f"/home/dev/project-{self.rng.randrange(25)}"
        session = Transcript(self.claude_directory, cwd, model, entrypoint, age, self.rng)
        if entrypoint == "cli":
            session.add_title(f"Task {self.rng.randrange(10_000)}")
        session.add_user_message(self.sample_text(400, 1.2))
        instructions = {"type": "instructions", "content": self.sample_text(30_000, 0.6)}
        session.add_record({"attachment": instructions, "type": "attachment"})
        context_tokens = cache_write_tokens = self.sample_lognormal(35_000, 0.25)
        responses_since_compaction = math.inf
        for _ in range(response_count):
            usage = build_usage(context_tokens, cache_write_tokens, self.sample_lognormal(300, 1.0))
            self.add_tool_call(session, usage)
            growth_factor = 2 if responses_since_compaction < 20 else 1
            cache_write_tokens = min(self.sample_lognormal(median_growth_tokens * growth_factor, 1.2), 60_000)
            context_tokens += cache_write_tokens
            responses_since_compaction += 1
            is_manual = context_tokens > 150_000 and self.rng.random() < 0.0005
            if is_manual or context_tokens >= COMPACTION_LIMITS[model]:
                duration_ms = self.sample_lognormal(157_000, 0.2)
                trigger = "manual" if is_manual else "auto"
                session.advance_clock(milliseconds=duration_ms)
                session.add_compaction(context_tokens, self.sample_lognormal(14_000, 0.3), trigger, duration_ms)
                context_tokens = self.sample_lognormal(70_000, 0.15)
                cache_write_tokens = context_tokens - 28_000
                responses_since_compaction = 0
        session.flush()
        os.utime(session.path, (session.clock.timestamp(),) * 2)

    def write_history(self, scale: float) -> None:
        for _ in range(round(2_681 * scale)):
            self.write_session("claude-sonnet-4-6", self.sample_lognormal(2, 1.0), "sdk-cli", 2_500)
        for _ in range(round(212 * scale)):
            self.write_session("claude-sonnet-4-6", self.sample_lognormal(61, 1.0), "cli", 900)
        for _ in range(round(32 * scale)):
            self.write_session("claude-opus-5-5", self.sample_lognormal(400, 0.8), "cli", 900)


def get_cached_corpus(scale: int) -> Path:
    """Returns the directory of the corpus at `scale`, and generates it on first use."""
    corpus_directory = CACHE_DIRECTORY / f"corpus-{scale}"
    completion_marker = corpus_directory / "done"
    if not completion_marker.exists():
        shutil.rmtree(corpus_directory, ignore_errors=True)
        CorpusGenerator(corpus_directory).write_history(scale)
        completion_marker.touch()
        os.sync()
    return corpus_directory


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benches.corpus", description=__doc__)
    parser.add_argument("claude_directory", type=Path, help="the output directory; it must not contain projects/")
    parser.add_argument("scale", type=float, nargs="?", default=1, help="a multiplier for the session count")
    arguments = parser.parse_args()
    if (arguments.claude_directory / "projects").exists():
        parser.error(f"{arguments.claude_directory} already contains projects/")
    CorpusGenerator(arguments.claude_directory).write_history(arguments.scale)


if __name__ == "__main__":
    main()
