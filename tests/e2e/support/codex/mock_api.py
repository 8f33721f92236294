"""A mock of the Responses API on loopback, which returns queued responses."""

import json
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

JsonObject = dict[str, Any]
RequestKind = Literal["main", "local-compaction", "remote-compaction", "auxiliary"]
OUTPUT_TOKENS = 100


@dataclass
class Response:
    total_tokens: int
    # `None` stands for a final message, which ends the turn.
    item: JsonObject | None = None
    # The length, in characters, of the encrypted reasoning that precedes `item`.
    reasoning_length: int = 0


@dataclass
class Request:
    kind: RequestKind
    input_json: str


def build_shell_call(command: str = "true") -> JsonObject:
    return {"type": "function_call", "name": "exec_command", "arguments": json.dumps({"cmd": command, "login": False})}


def build_javascript_call(command: str = "true") -> JsonObject:
    """Runs the shell `command` as newer models do: they call every tool through JavaScript."""
    source = f"text(await tools.exec_command({{cmd: {json.dumps(command)}, login: false}}))"
    return {"type": "custom_tool_call", "name": "exec", "input": source}


def build_message(text: str) -> JsonObject:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def classify_request(body: JsonObject, metadata: JsonObject) -> RequestKind:
    if any(item.get("type") == "compaction_trigger" for item in body["input"]):
        return "remote-compaction"
    if body.get("text", {}).get("format"):
        return "auxiliary"
    kinds: dict[str, RequestKind] = {"compaction": "local-compaction", "turn": "main"}
    return kinds.get(metadata.get("request_kind", "turn"), "auxiliary")


class MockResponsesApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.response_queue: deque[Response] = deque()
        # Auxiliary requests are not recorded.
        self.requests: list[Request] = []
        self.lock = threading.Lock()
        self._total_tokens = 20_000
        self._response_count = 0

    def get_request_kinds(self) -> list[RequestKind]:
        return [request.kind for request in self.requests]

    def _dequeue_response(self, kind: RequestKind) -> Response:
        if kind == "auxiliary":
            return Response(200, build_message("{}"))
        if kind == "main":
            response = self.response_queue.popleft() if self.response_queue else Response(20_000)
            self._total_tokens = response.total_tokens
            return response
        encrypted_summary = {"type": "compaction", "encrypted_content": "OPAQUE"}
        summary = encrypted_summary if kind == "remote-compaction" else build_message("Mock summary.")
        return Response(self._total_tokens + 500, summary)

    def create_stream_events(self, body: JsonObject, metadata: JsonObject) -> list[JsonObject]:
        kind = classify_request(body, metadata)
        response = self._dequeue_response(kind)
        self._response_count += 1
        if kind != "auxiliary":
            self.requests.append(Request(kind, json.dumps(body["input"], ensure_ascii=False)))
        output_item = {**(response.item or build_message("Done.")), "id": f"item_{self._response_count}"}
        if output_item["type"].endswith("_call"):
            output_item["call_id"] = f"call_{self._response_count}"
        reasoning_item = {
            "type": "reasoning",
            "id": f"rs_{self._response_count}",
            "summary": [],
            "encrypted_content": "A" * response.reasoning_length,
        }
        usage = {
            "input_tokens": response.total_tokens - OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": response.total_tokens // 4},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 40},
            "total_tokens": response.total_tokens,
        }
        items = [reasoning_item, output_item] if response.reasoning_length else [output_item]
        response_id = f"resp_{self._response_count}"
        return [
            {"type": "response.created", "response": {"id": response_id}},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": {"id": response_id, "usage": usage}},
        ]


class RequestHandler(BaseHTTPRequestHandler):
    server: MockResponsesApi

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.send_error(404)

    def do_POST(self) -> None:
        raw_body = self.rfile.read(int(self.headers["content-length"]))
        if not self.path.endswith("/responses"):
            return self.send_error(404)
        metadata = json.loads(self.headers.get("x-codex-turn-metadata", "{}"))
        with self.server.lock:
            events = self.server.create_stream_events(json.loads(raw_body), metadata)
        content = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)
