"""An npm registry and a Python index with one package each, at an address that the host counts as public."""

import io
import json
import ssl
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import ClassVar

#: tests/interop/run assigns it to the loopback interface of the tests' own network namespace.
PUBLIC_ADDRESS = "192.0.1.1"
WHEEL_NAME = "answer-1.0.0-py3-none-any.whl"


@dataclass(frozen=True)
class PackageIndex:
    origin: str
    requested_paths: list[str]


def build_tarball() -> bytes:
    files = {"package.json": '{"name": "answer", "version": "1.0.0"}', "index.js": "module.exports = 42;"}
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    return output.getvalue()


def build_wheel() -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("answer.py", "VALUE = 42")
        archive.writestr("answer-1.0.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0.0\n")
        archive.writestr("answer-1.0.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("answer-1.0.0.dist-info/RECORD", "")
    return output.getvalue()


def build_routes(origin: str) -> dict[str, tuple[str, bytes]]:
    """The content type and body of each path."""
    release = {"name": "answer", "version": "1.0.0", "dist": {"tarball": f"{origin}/answer.tgz"}}
    packument = {"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    return {
        "/answer": ("application/json", json.dumps(packument).encode()),
        "/answer.tgz": ("application/octet-stream", build_tarball()),
        "/simple/answer/": ("text/html", f'<a href="/{WHEEL_NAME}">{WHEEL_NAME}</a>'.encode()),
        f"/{WHEEL_NAME}": ("application/octet-stream", build_wheel()),
    }


def create_tls_context(directory: Path) -> ssl.SSLContext:
    """Writes a self-signed `index.crt`, for clients to trust, and its key to `directory`."""
    certificate, key = directory / "index.crt", directory / "index.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=index -addext"
    # Through a proxy, npm verifies a server that it knows by address as the proxy's address, or as `localhost`.
    names = f"subjectAltName=IP:{PUBLIC_ADDRESS},IP:127.0.0.1,DNS:localhost"
    command = [*request.split(), names, "-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@contextmanager
def serve_package_index(tls_context: ssl.SSLContext | None = None) -> Iterator[PackageIndex]:
    requested_paths: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        routes: ClassVar[dict[str, tuple[str, bytes]]]

        def do_GET(self) -> None:
            requested_paths.append(self.path)
            content_type, body = self.routes.get(self.path, ("text/plain", b""))
            self.send_response(200 if body else 404)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer((PUBLIC_ADDRESS, 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        origin = f"{'https' if tls_context else 'http'}://{PUBLIC_ADDRESS}:{server.server_port}"
        Handler.routes = build_routes(origin)
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield PackageIndex(origin, requested_paths)
        finally:
            server.shutdown()
