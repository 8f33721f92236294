"""A webhook receiver on loopback."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


class WebhookServer(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.payloads: list[dict[str, Any]] = []


class RequestHandler(BaseHTTPRequestHandler):
    server: WebhookServer

    def do_POST(self) -> None:
        self.server.payloads.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(204)
        self.end_headers()
