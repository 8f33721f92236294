"""Runs an HTTP server for the duration of a test."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import HTTPServer
from typing import TypeVar

ServerType = TypeVar("ServerType", bound=HTTPServer)


@contextmanager
def serve_in_background(server: ServerType) -> Iterator[ServerType]:
    with server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
