"""A loopback HTTP server that records requests."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Request:
    path: str
    headers: Message
    body: Any


@dataclass(frozen=True)
class Response:
    body: str = "{}"
    content_type: str = "application/json"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MockServer:
    url: str
    requests: list[Request]


@contextmanager
def run_mock_server(
    respond: Callable[[Request], Response] = lambda _: Response(), tls: ssl.SSLContext | None = None
) -> Iterator[MockServer]:
    requests: list[Request] = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        # Otherwise a body may wait 40 ms behind its headers.
        disable_nagle_algorithm = True

        def read_body(self) -> bytes:
            if self.headers["Transfer-Encoding"] != "chunked":
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
            return body

        def do_POST(self) -> None:
            request = Request(urlsplit(self.path).path, self.headers, json.loads(self.read_body() or "null"))
            requests.append(request)
            response = respond(request)
            body = response.body.encode()
            self.send_response(response.status)
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(body)))
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_DELETE = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield MockServer(f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests)
        finally:
            server.shutdown()
