"""A network whose only egress is Debian's tinyproxy, with servers signed by a private root certificate.

Only the proxy can resolve the servers' names.
"""

import base64
import json
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from harness import TIMEOUT_SECONDS, Json, wait_until
from harness.host import BINARY, Host
from harness.messages import build_request, get_answer, get_state, get_text
from harness.mock_server import MockServer, Response, run_mock_server
from harness.scripted_model import KEY, ScriptedModel

PUBLIC_NAME, LOCAL_NAME = "service.example.test", "wiki.internal"
PROXY_PASSWORD = "dummy-proxy-password"


@dataclass(frozen=True)
class Network:
    directory: Path
    proxy_address: str
    tls: ssl.SSLContext

    def build_environment(self, root_variable: str = "SSL_CERT_FILE") -> dict[str, str]:
        url = f"http://ci:{PROXY_PASSWORD}@{self.proxy_address}"
        return {"HTTPS_PROXY": url, "http_proxy": url, root_variable: str(self.directory / "root.pem")}


def run_openssl(directory: Path, arguments: str, stdin: bytes = b"") -> bytes:
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, cwd=directory, input=stdin, capture_output=True, check=True).stdout


def create_tls_context(directory: Path) -> ssl.SSLContext:
    request = "req -x509 -newkey rsa:2048 -nodes"
    run_openssl(directory, f"{request} -subj /CN=Company -addext keyUsage=keyCertSign -keyout root.key -out root.pem")
    extensions = f"-addext subjectAltName=DNS:{PUBLIC_NAME} -addext basicConstraints=CA:false"
    files = "-CA root.pem -CAkey root.key -keyout server.key -out server.pem"
    run_openssl(directory, f"{request} -subj /CN=server {extensions} {files}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem", directory / "server.key")
    return context


@pytest.fixture(scope="module")
def network(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Network]:
    directory = tmp_path_factory.mktemp("proxy")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (directory / "hosts").write_text(f"127.0.0.1 {PUBLIC_NAME} {LOCAL_NAME}\n")
    (directory / "proxy.conf").write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth ci {PROXY_PASSWORD}\n")
    script = "mount --bind hosts /etc/hosts && exec tinyproxy -d -c proxy.conf"

    def is_listening() -> bool:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c", script], cwd=directory) as proxy:
        try:
            wait_until(is_listening, "tinyproxy")
            yield Network(directory, f"127.0.0.1:{port}", create_tls_context(directory))
        finally:
            proxy.kill()


def get_public_url(server: MockServer) -> str:
    return server.url.replace("127.0.0.1", PUBLIC_NAME)


def send_message(host: Host, params: Json, key: str | None = None) -> Json:
    headers = {"Authorization": f"Bearer {key or host.key}", "A2A-Version": "1.0", "Content-Type": "application/json"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    with closing(HTTPConnection("127.0.0.1", host.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("POST", "/a2a/jsonrpc", json.dumps(request), headers)
        reply = json.load(connection.getresponse())
    return dict(reply["result"]["task"] if "result" in reply else reply)


def build_model_settings(url: str) -> Json:
    return {"backends": {"model": {"config": {"baseUrl": url, "model": "plain", "apiKey": KEY}}}}


@pytest.mark.parametrize(
    ("scheme", "root_variable"),
    [("https", "SSL_CERT_FILE"), ("https", "NODE_EXTRA_CA_CERTS"), ("http", "SSL_CERT_FILE")],
)
def test_model_is_reached(tmp_path: Path, network: Network, scheme: str, root_variable: str) -> None:
    model = ScriptedModel()
    with run_mock_server(model.respond, network.tls if scheme == "https" else None) as model.server:
        settings = build_model_settings(get_public_url(model.server))
        with Host(tmp_path, settings, network.build_environment(root_variable)).running() as host:
            for reply in ("First.", "Second."):
                model.enqueue(reply)
                assert get_answer(send_message(host, build_request("Hello?"))) == reply
    for request in model.server.requests:
        assert request.headers["User-Agent"].startswith("a2a-host/")
        assert "Proxy-Authorization" not in request.headers


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_missing_proxy_credentials_are_named(tmp_path: Path, network: Network, scheme: str) -> None:
    environment = {f"{scheme}_proxy": network.proxy_address}
    with Host(tmp_path, build_model_settings(f"{scheme}://{PUBLIC_NAME}"), environment).running() as host:
        task = send_message(host, build_request("Hello?"))
    assert get_state(task) == "FAILED"
    assert f"the proxy http://{network.proxy_address} failed: it responded 407" in host.log.read_text()
    assert KEY not in get_text(task["status"]["message"])


def test_check_names_invalid_proxy_variable(tmp_path: Path) -> None:
    host = Host(tmp_path, {}, {"HTTPS_PROXY": f"ftp://ci:{PROXY_PASSWORD}@127.0.0.1"})
    command: list[str | Path] = [BINARY, "check", "--config", host.config, "--data-dir", host.data, "--port", "0"]
    result = subprocess.run(command, env=host.environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 1
    assert "HTTPS_PROXY must have the form" in result.stdout
    assert PROXY_PASSWORD not in result.stdout


def test_webhook_follows_egress_policy(tmp_path: Path, network: Network) -> None:
    def send_with_webhook(url: str) -> Json:
        return send_message(host, build_request("Hi", configuration={"taskPushNotificationConfig": {"url": url}}))

    with (
        run_mock_server(tls=network.tls) as receiver,
        run_mock_server() as private,
        Host(tmp_path, {"backend": "echo"}, network.build_environment()).running() as host,
    ):
        for url in (private.url, private.url.replace("127.0.0.1", LOCAL_NAME)):
            assert "The webhook is refused" in send_with_webhook(url)["error"]["message"]
        assert get_state(send_with_webhook(get_public_url(receiver))) == "COMPLETED"
        wait_until(lambda: any("COMPLETED" in json.dumps(item.body) for item in receiver.requests), "the final status")
    assert receiver.requests[0].headers["User-Agent"].startswith("a2a-host/")
    assert not private.requests


def test_issuer_keys_are_fetched(tmp_path: Path, network: Network) -> None:
    def encode(content: bytes) -> str:
        return base64.urlsafe_b64encode(content).decode().rstrip("=")

    modulus = run_openssl(network.directory, "rsa -in server.key -noout -modulus").decode().split("=")[1]
    jwks = {"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "e": "AQAB", "n": encode(bytes.fromhex(modulus))}]}
    claims = {"iss": "issuer", "aud": "agent", "sub": "ada", "scope": "a2a", "exp": int(time.time()) + 3600}
    signed = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
    signature = run_openssl(network.directory, "dgst -sha256 -sign server.key", signed.encode())

    with run_mock_server(lambda _: Response(json.dumps(jwks)), network.tls) as issuer:
        jwt = {"jwksUrl": get_public_url(issuer), "issuer": "issuer", "audience": "agent", "scopes": ["a2a"]}
        host = Host(tmp_path, {"backend": "echo"}, network.build_environment())
        with host.running():
            host.configure({"backend": "echo", "auth": {"jwt": jwt}})
            wait_until(lambda: "Reloaded" in host.log.read_text(), "the reload")
            assert get_answer(send_message(host, build_request("Hi"), f"{signed}.{encode(signature)}")) == "Hi"


def test_children_reach_only_granted_origins(tmp_path: Path, network: Network) -> None:
    node = os.environ["A2A_INTEROP_NODE"]
    scripts = {
        "python3": ["-c", "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"],
        node: ["-e", "fetch(process.argv[1]).then(response => response.text()).then(console.log)"],
    }
    with (
        run_mock_server(lambda _: Response("reached"), network.tls) as secure,
        run_mock_server(lambda _: Response("reached")) as plain,
        run_mock_server(lambda _: Response("reached"), network.tls) as ungranted,
    ):
        granted_urls = [get_public_url(secure), get_public_url(plain)]
        needs = {"programs": [{"name": Path(program).name} for program in scripts], "http": granted_urls}
        entry = {"config": {"needs": needs}, "grants": {"programs": list(scripts), "http": granted_urls}}
        settings = {"backends": {"probe": entry}}
        host = Host(tmp_path, settings, network.build_environment("NODE_EXTRA_CA_CERTS"))
        host.copy_plugin("probe")

        def run_program(program: str, *arguments: str) -> str:
            action = {"run": {"program": Path(program).name, "args": arguments}}
            return get_answer(send_message(host, build_request({"data": {"action": action}})))

        with host.running():
            for program, script in scripts.items():
                for url in granted_urls:
                    assert "reached" in run_program(program, *script, url), (program, url)
                assert "reached" not in run_program(program, *script, get_public_url(ungranted))
            variables = run_program("python3", "-c", "import os; print(os.environ)")
    assert "HTTPS_PROXY" in variables
    assert PROXY_PASSWORD not in variables
    assert not ungranted.requests
