"""Plugins pushed to and installed from Debian's docker-registry, and installed over HTTPS."""

import base64
import hashlib
import json
import os
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from harness import TIMEOUT_SECONDS, wait_until
from harness.host import BINARY, PLUGINS, Host

LOGIN = base64.b64encode(b"ci:a-dummy-password").decode()
HTPASSWD = "ci:$2b$04$uM8T14XGbCUYw1MdnHHSVOgyYIz2EfTrlpPgpRzDdz5LCn3Ih7E2u\n"


def build_plugin(version):
    return (PLUGINS / "a2a_host_test_stamped.wasm").read_bytes().replace(b"stamp-000", b"stamp-%03d" % version)


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


class Operator:
    def __init__(self, directory, host):
        self.directory = directory
        self.host = host
        self.environment = {"DOCKER_CONFIG": str(directory)}

    def run(self, *arguments):
        return subprocess.run(
            [BINARY, *arguments, "--data-dir", self.host.data],
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    def run_plugin_command(self, *arguments):
        result = self.run("plugin", "--json", *arguments)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def log_in(self, *registries):
        auths = {registry: {"auth": LOGIN} for registry in registries}
        (self.directory / "config.json").write_text(json.dumps({"auths": auths}))

    def push(self, version, registry):
        (self.directory / "built.wasm").write_bytes(build_plugin(version))
        return self.run_plugin_command("push", self.directory / "built.wasm", f"{registry}/acme/stamped:{version}")

    def is_serving(self, version):
        return self.run("send", "hi").stdout.startswith(f"stamp-{version:03}")

    def assert_install_fails(self, *arguments, expected_error, serving_version):
        result = self.run("plugin", "install", "--yes", *arguments)
        assert result.returncode == 1
        assert expected_error in result.stderr
        assert [file.read_bytes() for file in (self.host.data / "plugins").iterdir()] == [build_plugin(serving_version)]
        assert self.is_serving(serving_version)


@pytest.fixture
def operator(tmp_path):
    host = Host(tmp_path, {"backend": "stamped"}, {})
    host.copy_plugin("stamped")
    with host.running():
        yield Operator(tmp_path, host)


def get_from_registry(registry, path):
    connection = HTTPConnection(registry)
    accept = "application/vnd.oci.image.manifest.v1+json"
    connection.request("GET", path, headers={"Authorization": f"Basic {LOGIN}", "Accept": accept})
    response = connection.getresponse()
    return response.status, dict(response.headers), response.read()


@pytest.fixture
def registry(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    (tmp_path / "htpasswd").write_text(HTPASSWD)
    settings = {
        "version": "0.1",
        "http": {"addr": address},
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "auth": {"htpasswd": {"realm": "tests", "path": str(tmp_path / "htpasswd")}},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))

    def is_up():
        with suppress(ConnectionError):
            return get_from_registry(address, "/v2/")[0] == 200

    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"]) as process:
        try:
            wait_until(is_up, "the registry")
            yield address
        finally:
            process.kill()


@contextmanager
def run_http_server(respond, tls=None):
    """`respond` returns a status, headers and a body, which may be shorter than its Content-Length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_pushed_plugin_installs_and_rolls_back(operator, registry):
    operator.log_in(registry)
    first, _ = operator.push(1, registry), operator.push(2, registry)
    _, _, body = get_from_registry(registry, "/v2/acme/stamped/manifests/1")
    manifest = json.loads(body)
    assert first["pinned"] == f"{registry}/acme/stamped@sha256:{compute_sha256(body)}"
    assert manifest["config"]["mediaType"] == "application/vnd.wasm.config.v0+json"
    layers = [(layer["mediaType"], layer["digest"]) for layer in manifest["layers"]]
    assert layers == [("application/wasm", f"sha256:{compute_sha256(build_plugin(1))}")]

    assert operator.run_plugin_command("inspect", f"oci://{registry}/acme/stamped:2")["digest"] == compute_sha256(
        build_plugin(2)
    )
    assert operator.is_serving(0)
    operator.run_plugin_command("install", "--yes", first["pinned"])
    wait_until(lambda: operator.is_serving(1), "version 1")
    operator.run_plugin_command(
        "install", "--yes", f"{registry}/acme/stamped:2", "--digest", compute_sha256(build_plugin(2))
    )
    wait_until(lambda: operator.is_serving(2), "version 2")
    operator.run_plugin_command("rollback", "stamped")
    wait_until(lambda: operator.is_serving(1), "version 1 again")


def test_corrupt_downloads_are_rejected(operator, registry, tmp_path):
    operator.log_in(registry)
    operator.run_plugin_command("install", "--yes", operator.push(1, registry)["pinned"])
    wait_until(lambda: operator.is_serving(1), "version 1")
    pinned, tagged = operator.push(2, registry)["pinned"], f"{registry}/acme/stamped:2"

    operator.assert_install_fails(
        tagged,
        "--digest",
        compute_sha256(build_plugin(3)),
        expected_error=f"has the digest {compute_sha256(build_plugin(2))}",
        serving_version=1,
    )
    operator.assert_install_fails(
        f"{registry}/acme/stamped@sha256:{'0' * 64}", expected_error="manifest unknown", serving_version=1
    )

    def truncate_plugin(path):
        status, headers, body = get_from_registry(registry, path)
        return status, headers, body[: len(body) // 2] if body == build_plugin(2) else body

    with run_http_server(truncate_plugin) as proxy:
        operator.assert_install_fails(f"{proxy}/acme/stamped:2", expected_error="cut short", serving_version=1)

    def find_blob(digest):
        (file,) = (tmp_path / "registry").glob(f"**/blobs/sha256/*/{digest}/data")
        return file

    # One byte differs, and it is still a working plugin.
    find_blob(compute_sha256(build_plugin(2))).write_bytes(build_plugin(3))
    operator.assert_install_fails(tagged, expected_error="not what was published", serving_version=1)
    manifest = find_blob(pinned.split(":")[-1])
    manifest.write_text(manifest.read_text().replace(compute_sha256(build_plugin(2)), compute_sha256(build_plugin(1))))
    operator.assert_install_fails(pinned, expected_error="Invalid digest", serving_version=1)


@contextmanager
def serve_restricted(registry, should_reject):
    """A reverse proxy to the registry, which responds 405 if `should_reject(method, body)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if should_reject(self.command, body):
                self.send_error(405)
                return
            connection = HTTPConnection(registry)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

        do_HEAD = do_POST = do_PUT = do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("refused_method", ["PATCH", "PUT"], ids=["monolithic-only", "chunked-only"])
def test_push_falls_back_to_accepted_upload(operator, registry, refused_method):
    def should_reject(method, body):
        return method == refused_method and body.startswith(b"\0asm")

    with serve_restricted(registry, should_reject) as restricted:
        operator.log_in(restricted)
        assert operator.run_plugin_command("inspect", operator.push(1, restricted)["pinned"])[
            "digest"
        ] == compute_sha256(build_plugin(1))


def test_image_index_resolves_to_wasm_entry(operator, registry):
    operator.log_in(registry)
    index_type = "application/vnd.oci.image.index.v1+json"

    def describe_version(version, platform=None):
        operator.push(version, registry)
        _, headers, body = get_from_registry(registry, f"/v2/acme/stamped/manifests/{version}")
        entry = {"mediaType": headers["Content-Type"], "digest": f"sha256:{compute_sha256(body)}", "size": len(body)}
        return entry | ({"platform": dict(zip(("os", "architecture"), platform, strict=True))} if platform else {})

    def push_index(tag, *entries):
        body = json.dumps({"schemaVersion": 2, "mediaType": index_type, "manifests": entries}).encode()
        connection = HTTPConnection(registry)
        headers = {"Authorization": f"Basic {LOGIN}", "Content-Type": index_type}
        connection.request("PUT", f"/v2/acme/stamped/manifests/{tag}", body, headers)
        assert connection.getresponse().status == 201
        return {"mediaType": index_type, "digest": f"sha256:{compute_sha256(body)}", "size": len(body)}

    attestation, native = describe_version(1, ("unknown", "unknown")), describe_version(2, ("linux", "amd64"))
    multi_platform = push_index("platforms", attestation, native, describe_version(3, ("wasip2", "wasm")))
    push_index("nested", multi_platform)
    push_index("bare", attestation, describe_version(3))
    push_index("empty", attestation)
    for tag in ("platforms", "nested", "bare"):
        assert operator.run_plugin_command("inspect", f"{registry}/acme/stamped:{tag}")["digest"] == compute_sha256(
            build_plugin(3)
        )
    operator.assert_install_fails(
        f"{registry}/acme/stamped:empty", expected_error="no WebAssembly entry", serving_version=0
    )
    operator.run_plugin_command("install", "--yes", f"{registry}/acme/stamped@{multi_platform['digest']}")
    wait_until(lambda: operator.is_serving(3), "version 3")


def test_credentials_come_from_docker_or_podman(operator, registry, tmp_path):
    reference = f"{registry}/acme/stamped:1"
    rejected = operator.run("plugin", "push", operator.host.data / "plugins/stamped.wasm", reference)
    assert rejected.returncode == 1
    assert f"docker login {registry}" in rejected.stderr
    operator.log_in(registry)
    operator.push(1, registry)

    podman = (tmp_path / "config.json").rename(tmp_path / "auth.json")
    operator.assert_install_fails(reference, expected_error=f"docker login {registry}", serving_version=0)
    operator.environment["REGISTRY_AUTH_FILE"] = str(podman)
    assert operator.run_plugin_command("inspect", reference)["digest"] == compute_sha256(build_plugin(1))

    podman.unlink()
    helper = tmp_path / "docker-credential-dummy"
    helper.write_text("""#!/bin/sh\nread -r _; echo '{"Username": "ci", "Secret": "a-dummy-password"}'""")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "dummy"}))
    operator.environment["PATH"] = str(tmp_path)
    assert operator.run_plugin_command("inspect", reference)["digest"] == compute_sha256(build_plugin(1))


def test_url_install_needs_https_and_digest(operator, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=tests"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    subprocess.run([*request.split(), *extensions.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    wasm = build_plugin(1)
    full_length, pin = {"Content-Length": len(wasm)}, ("--digest", f"sha256:{compute_sha256(wasm)}")

    with run_http_server(lambda _: (200, full_length, wasm)) as plain:
        responses = {
            "/latest": (302, {"Location": "/good", "Content-Length": 0}, b""),
            "/good": (200, full_length, wasm),
            "/changed": (200, full_length, build_plugin(3)),
            "/cut": (200, full_length, wasm[:1000]),
            "/huge": (200, {"Content-Length": 1 << 30}, b""),
            "/absent": (404, {"Content-Length": 0}, b""),
            "/downgrade": (302, {"Location": f"http://{plain}/", "Content-Length": 0}, b""),
        }
        with run_http_server(responses.get, tls) as site:
            operator.assert_install_fails(f"https://{site}/good", *pin, expected_error="certificate", serving_version=0)
            operator.environment["SSL_CERT_FILE"] = str(certificate)
            operator.assert_install_fails(f"https://{site}/good", expected_error="needs --digest", serving_version=0)
            for path, expected_error in [
                ("changed", "has the digest"),
                ("cut", "cut short"),
                ("huge", "larger than 256 MB"),
                ("absent", "404"),
                ("downgrade", "scheme"),
            ]:
                operator.assert_install_fails(
                    f"https://{site}/{path}", *pin, expected_error=expected_error, serving_version=0
                )
            assert operator.run("plugin", "install", f"http://{plain}/", *pin).returncode == 2
            operator.run_plugin_command("install", "--yes", f"https://{site}/latest", *pin)
    wait_until(lambda: operator.is_serving(1), "version 1")
