"""A cycle whose tool output exceeds the restore budget after 960k tokens, and assertions on its restored context."""

import json
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from string import ascii_lowercase

USER_INSTRUCTION = "Never run migrations against prod."
SUITE_COUNT = 80
BENCHMARK_CASE_NAMES = ("read", "write", "scan", "merge")
# The largest restore budget plus this handoff needs all 15 pages of Claude Code.
HANDOFF_LINES = [f"- Decision {number:03} stands, and its reason is in the design notes." for number in range(470)]
# The line with 987654 is in the middle of 5 kB of output, so truncation removes that line and only `recall` finds it.
BENCH_SCRIPT = """echo p99 latency 41.7 ms
seq -f 'shard %g is ready' 100 249
echo shard 987654 is ready
seq -f 'shard %g is ready' 250 399
"""
PAGE_LABEL_PATTERN = re.compile(r"context-watch: restored context, page (\d+) of (\d+), ")
SECTION_TAG_PATTERN = re.compile(r"^</?(?:handoff|state|transcript)>$", re.MULTILINE)


def list_suite_numbers(cycle: int) -> range:
    return range(cycle * SUITE_COUNT, (cycle + 1) * SUITE_COUNT)


def list_measurement_lines(suite: int) -> list[str]:
    return [f"{name} of suite{suite} took {100 + suite}.{index} ms" for index, name in enumerate(BENCHMARK_CASE_NAMES)]


def format_suite_output(suite: int) -> str:
    """Returns about 2 kB. Only the values have digits, so truncation must keep every value."""
    # A line that a later output repeats is omitted, so each suite has its own shard names.
    suite_prefix = "".join(ascii_lowercase[index] for index in divmod(suite, len(ascii_lowercase)))
    shard_names = (suite_prefix + "".join(letters) for letters in product("ab", ascii_lowercase))
    progress_lines = [f"warming the cache of shard {name} is done" for name in shard_names]
    return "\n".join([*progress_lines[:26], *list_measurement_lines(suite), *progress_lines[26:]]) + "\n"


def write_suite_scripts(project_directory: Path, cycle: int) -> list[str]:
    """Writes one script for each suite of `cycle`, and returns the commands. No command contains a value."""
    for suite in list_suite_numbers(cycle):
        (project_directory / f"suite{suite}.sh").write_text(f"cat <<END\n{format_suite_output(suite)}END\n")
    return [f"sh suite{suite}.sh" for suite in list_suite_numbers(cycle)]


def write_handoff(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(["## Decisions", *HANDOFF_LINES]))


def iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_strings(child)


def extract_pages(request_json: str) -> list[str]:
    """Returns the pages in `request_json`, by number. Asserts that each occurs once and closes its section tags."""
    pages: list[tuple[int, int, str]] = []
    for string in iterate_strings(json.loads(request_json)):
        labels = list(PAGE_LABEL_PATTERN.finditer(string))
        for label, end in zip(labels, [*(label.start() for label in labels[1:]), len(string)], strict=False):
            page = string[label.start() : end]
            tags = list(SECTION_TAG_PATTERN.finditer(page))
            opening_tags, closing_tags = ([tag[0].strip("</>") for tag in tags[start::2]] for start in (0, 1))
            assert tags and opening_tags == closing_tags, f"page {label[1]} is truncated: {page[-300:]!r}"
            pages.append((int(label[1]), int(label[2]), page[: tags[-1].end()]))
    pages.sort()
    numbering = [(number, page_count) for number, page_count, _ in pages]
    assert pages and numbering == [(index + 1, len(pages)) for index in range(len(pages))], f"pages: {numbering}"
    return [page for _, _, page in pages]


def assert_restored(pages: list[str], cycle: int, compacted_tokens: int) -> None:
    """Asserts that `pages` contain the instruction, the handoff and every value of `cycle`, and fill the budget."""
    text = "\n".join(pages)
    values = [value for suite in list_suite_numbers(cycle) for value in list_measurement_lines(suite)]
    missing_lines = [line for line in (USER_INSTRUCTION, *HANDOFF_LINES, *values) if line not in text]
    assert not missing_lines, f"cycle {cycle}: {len(missing_lines)} lines are missing, first {missing_lines[0]!r}"

    budget_bytes = compacted_tokens * 12 // 100
    used_bytes = len(text.encode()) - sum(len(line) + 1 for line in HANDOFF_LINES)
    assert 0.95 < used_bytes / budget_bytes < 1.01, f"cycle {cycle}: {used_bytes=}, {budget_bytes=}"
