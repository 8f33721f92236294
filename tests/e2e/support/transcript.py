"""Writes synthetic transcripts in the format of Claude Code 2.1.328."""

import json
import random
import re
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

Record = dict[str, Any]


def build_usage(context_tokens: int, cache_write_tokens: int = 2000, output_tokens: int = 400) -> Record:
    cache_write_tokens = min(cache_write_tokens, context_tokens - 3)
    return {
        "input_tokens": 3,
        "cache_creation_input_tokens": cache_write_tokens,
        "cache_read_input_tokens": context_tokens - cache_write_tokens - 3,
        "output_tokens": output_tokens,
        "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
        "service_tier": "standard",
        "cache_creation": {"ephemeral_1h_input_tokens": cache_write_tokens, "ephemeral_5m_input_tokens": 0},
        "iterations": [],
        "speed": "standard",
    }


def encode_record(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


class Transcript:
    """A builder for one session's transcript. Records are buffered until `flush` appends them to `path`."""

    def __init__(
        self,
        claude_directory: Path,
        cwd: str = "/home/dev/shop",
        model: str = "claude-opus-5-5",
        entrypoint: str = "cli",
        age: timedelta = timedelta(minutes=5),
        rng: random.Random | None = None,
    ) -> None:
        self.rng = rng or random.Random()
        self.id = self._generate_uuid()
        self.cwd, self.model, self.entrypoint = cwd, model, entrypoint
        self.path = claude_directory / "projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd) / f"{self.id}.jsonl"
        self.clock = datetime.now(UTC) - age
        self._parent_uuid: str | None = None
        self._dropped_tokens = 0
        self._buffered_lines: list[bytes] = []

    def _generate_uuid(self) -> str:
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def advance_clock(self, **duration: float) -> Self:
        self.clock += timedelta(**duration)
        return self

    def advance_clock_to_now(self) -> Self:
        self.clock = max(self.clock, datetime.now(UTC))
        return self

    def add_record(self, fields: Record) -> Self:
        """Adds a record whose parent is the previous record."""
        self.advance_clock(milliseconds=20)
        record_uuid = self._generate_uuid()
        record = {"parentUuid": self._parent_uuid, "isSidechain": False, **fields, "uuid": record_uuid}
        record["timestamp"] = self.clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        record |= {"userType": "external", "entrypoint": self.entrypoint, "cwd": self.cwd}
        record |= {"sessionId": self.id, "version": "2.1.328", "gitBranch": "main"}
        self._parent_uuid = record_uuid
        self._buffered_lines.append(encode_record(record))
        return self

    def add_user_message(self, content: str | list[Record] = "Go on.", **extra_fields: Any) -> Self:
        return self.add_record({"type": "user", "message": {"role": "user", "content": content}, **extra_fields})

    def add_response(self, usage: Record, blocks: list[Record] | None = None) -> Self:
        """Adds one record for each of `blocks`, all with the same message ID and `usage`."""
        id_suffix = f"{self.rng.getrandbits(96):024x}"
        for block in blocks or [{"type": "text", "text": "Done."}]:
            message: Record = {"id": f"msg_{id_suffix}", "type": "message", "role": "assistant", "model": self.model}
            stop_reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
            message |= {"content": [block], "stop_reason": stop_reason, "usage": usage}
            self.add_record({"message": message, "requestId": f"req_{id_suffix}", "type": "assistant"})
        return self

    def add_turns(self, *context_sizes: int) -> Self:
        """Adds a prompt and a response for each of `context_sizes`, which are in tokens."""
        for context_tokens in context_sizes:
            self.add_user_message().add_response(build_usage(context_tokens))
        return self

    def add_text_response(self, text: str, context_tokens: int = 500_000) -> Self:
        return self.add_response(build_usage(context_tokens), [{"type": "text", "text": text}])

    def add_bash_call(self, command: str, output: str, context_tokens: int = 500_000) -> Self:
        call_id = f"toolu_{self.rng.getrandbits(64):016x}"
        tool_use = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
        tool_result = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": False}
        return self.add_response(build_usage(context_tokens), [tool_use]).add_user_message([tool_result])

    def add_compaction(
        self, pre_tokens: int, post_tokens: int = 14_296, trigger: str = "auto", duration_ms: int = 157_000
    ) -> Self:
        self._dropped_tokens += pre_tokens - post_tokens
        metadata = {"trigger": trigger, "preTokens": pre_tokens, "postTokens": post_tokens}
        metadata |= {"cumulativeDroppedTokens": self._dropped_tokens, "durationMs": duration_ms}
        boundary = {"logicalParentUuid": self._parent_uuid, "type": "system", "subtype": "compact_boundary"}
        self._parent_uuid = None
        self.add_record({**boundary, "content": "Conversation compacted", "level": "info", "compactMetadata": metadata})
        return self.add_user_message("A summary.", isVisibleInTranscriptOnly=True, isCompactSummary=True)

    def add_title(self, title: str) -> Self:
        self._buffered_lines.append(encode_record({"type": "custom-title", "customTitle": title, "sessionId": self.id}))
        return self

    def flush(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.writelines(self._buffered_lines)
        self._buffered_lines.clear()
        return self
