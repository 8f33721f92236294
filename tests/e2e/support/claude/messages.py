"""Scripted responses, and their encoding in the Messages API."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

JsonObject = dict[str, Any]


def build_text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def build_tool_use(name: str, /, **arguments: Any) -> JsonObject:
    return {"type": "tool_use", "name": name, "input": arguments}


@dataclass
class Response:
    # Input + cache creation + cache read. The mock reports this number regardless of the request's real size.
    context_tokens: int
    blocks: list[JsonObject] = field(default_factory=lambda: [build_text_block("Done.")])
    output_tokens: int = 50
    # The rest of `context_tokens` is reported as read from the cache.
    max_cache_write_tokens: int = 2_000
    stop_reason: str | None = None
    # The mock delays the response until this event is set.
    release_event: threading.Event | None = None

    def to_message(self, message_id: str, model: str) -> JsonObject:
        content = [
            {**block, "id": f"toolu_{message_id}_{index}"} if block["type"] == "tool_use" else block
            for index, block in enumerate(self.blocks)
        ]
        input_tokens = min(3, self.context_tokens)
        cache_write_tokens = min(self.max_cache_write_tokens, self.context_tokens - input_tokens)
        has_tool_use = any(block["type"] == "tool_use" for block in content)
        return {
            "id": message_id,
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": self.stop_reason or ("tool_use" if has_tool_use else "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": input_tokens,
                "cache_creation_input_tokens": cache_write_tokens,
                "cache_read_input_tokens": self.context_tokens - input_tokens - cache_write_tokens,
                "output_tokens": self.output_tokens,
            },
        }


def build_text_response(context_tokens: int, text: str) -> Response:
    return Response(context_tokens, [build_text_block(text)])


def build_bash_response(context_tokens: int, command: str) -> Response:
    return Response(context_tokens, [build_tool_use("Bash", command=command)])


def generate_stream_events(message: JsonObject) -> Iterator[JsonObject]:
    initial_fields: JsonObject = {"content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": {**message, **initial_fields}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            initial_block = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            initial_block = build_text_block("")
            delta = {"type": "text_delta", "text": block["text"]}
        yield {"type": "content_block_start", "index": index, "content_block": initial_block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop_delta, "usage": message["usage"]}
    yield {"type": "message_stop"}
