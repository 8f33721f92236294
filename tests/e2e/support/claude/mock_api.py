"""A mock of the Messages API on loopback, which returns queued responses."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from tests.e2e.support.claude.messages import (
    JsonObject,
    Response,
    build_text_block,
    build_text_response,
    generate_stream_events,
)
from tests.e2e.support.waiting import wait_until

# "handoff" is the plugin's side request. "auxiliary" is the client's own background work, such as a session title.
RequestKind = Literal["main", "sub-agent", "compact", "handoff", "auxiliary"]

MAX_RESPONSE_DELAY_SECONDS = 300


@dataclass
class Request:
    kind: RequestKind
    session_id: str
    messages_json: str
    response_id: str
    # The response to a cancelled request never appears in the transcript.
    is_cancelled: bool = False


def classify_request(body: JsonObject, agent_id: str) -> RequestKind:
    """A compaction request is identified only by prompt text, so a new client version may require a change here."""
    last_message = json.dumps([message for message in body["messages"] if message["role"] != "system"][-1:])
    if "<summary>" in last_message and "TEXT ONLY" in last_message:
        return "compact"
    # Search all messages, because the client appends a message after a truncated response.
    if "Reply with the handoff alone" in json.dumps(body["messages"]):
        return "handoff"
    if not body.get("tools"):
        return "auxiliary"
    return "sub-agent" if agent_id else "main"


class MockMessagesApi(ThreadingHTTPServer):
    def __init__(self, is_message_persisted: Callable[[str], bool]) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._is_message_persisted = is_message_persisted
        self._response_queues: defaultdict[RequestKind, deque[Response]] = defaultdict(deque)
        self._requests: list[Request] = []
        self._lock = threading.Lock()
        self._context_tokens = 20_000

    def enqueue_responses(self, *responses: Response, kind: RequestKind = "main") -> None:
        self._response_queues[kind].extend(responses)

    def get_requests(self, session_id: str, kinds: tuple[RequestKind, ...] = ("main", "compact")) -> list[Request]:
        return [request for request in self._requests if request.session_id == session_id and request.kind in kinds]

    def get_latest_session_id(self) -> str:
        return next(request.session_id for request in reversed(self._requests) if request.kind == "main")

    def create_message(self, body: JsonObject, session_id: str, agent_id: str) -> JsonObject | None:
        """Returns `None` to reject the request, which happens to a handoff request with no queued response."""
        kind = classify_request(body, agent_id)
        previous_requests = self.get_requests(session_id, ("sub-agent" if agent_id else "main",))
        if previous_requests and not previous_requests[-1].is_cancelled and kind not in ("auxiliary", "handoff"):
            # A real model is slower than the client's transcript writes, and a hook's input depends on that order.
            previous_id = previous_requests[-1].response_id
            description = f"{previous_id} in the transcript"
            wait_until(lambda: self._is_message_persisted(previous_id), description, interval_seconds=0.02)
        with self._lock:
            message_id = f"msg_mock_{len(self._requests):04d}"
            messages_json = json.dumps(body["messages"], ensure_ascii=False)
            self._requests.append(Request(kind, session_id, messages_json, message_id))
            response = self._dequeue_response(kind)
        if response and response.release_event:
            response.release_event.wait(MAX_RESPONSE_DELAY_SECONDS)
        return response.to_message(message_id, body["model"]) if response else None

    def _dequeue_response(self, kind: RequestKind) -> Response | None:
        if self._response_queues[kind]:
            response = self._response_queues[kind].popleft()
            if kind in ("main", "sub-agent"):
                self._context_tokens = response.context_tokens
            return response
        if kind == "compact":
            return Response(
                self._context_tokens, [build_text_block("<summary>Mock summary.</summary>")], output_tokens=900
            )
        if kind == "auxiliary":
            return Response(300, [build_text_block('{"title": "Mock title"}')], output_tokens=10)
        return None if kind == "handoff" else build_text_response(self._context_tokens, "No response is queued.")


class RequestHandler(BaseHTTPRequestHandler):
    server: MockMessagesApi

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_body(self, status: int, content_type: str, content: str) -> None:
        encoded_content = content.encode()
        with suppress(ConnectionError):  # The client may have disconnected.
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(encoded_content)))
            self.end_headers()
            self.wfile.write(encoded_content)

    def _send_json(self, status: int, payload: JsonObject) -> None:
        self._send_body(status, "application/json", json.dumps(payload))

    def _send_api_error(self, status: int, error_type: str, message: str) -> None:
        self._send_json(status, {"type": "error", "error": {"type": error_type, "message": message}})

    def do_GET(self) -> None:
        self._send_api_error(404, "not_found_error", "not mocked")

    def do_POST(self) -> None:
        raw_body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        if path == "/v1/messages/count_tokens":
            return self._send_json(200, {"input_tokens": len(raw_body) // 4})
        if path != "/v1/messages":
            return self.do_GET()
        body = json.loads(raw_body)
        session_id = self.headers.get("x-claude-code-session-id", "")
        agent_id = self.headers.get("x-claude-code-agent-id", "")
        message = self.server.create_message(body, session_id, agent_id)
        if message is None:
            return self._send_api_error(400, "invalid_request_error", "refused")
        if not body.get("stream"):
            return self._send_json(200, message)
        events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in generate_stream_events(message))
        self._send_body(200, "text/event-stream", "".join(events))
