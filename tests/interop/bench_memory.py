"""Peak memory under large requests, large reads and many paused tasks. It needs curl.

tests/interop/run bench_memory.py --quiet --capture=no
"""

import http.client
import json
import os
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Json
from harness.host import Host

MB = 1 << 20
REQUEST_BYTES = 30 * MB
OTHER_KEY = "the-key-of-a-second-caller-0123456789"
GRPC_CLIENT = Path(__file__).parent / "clients/grpc_call.js"
BINDINGS = {
    "JSON-RPC": "/a2a/jsonrpc",
    "HTTP+JSON": "/a2a/rest/message:send",
    "gRPC": "/lf.a2a.v1.A2AService/SendMessage",
}

pytestmark = pytest.mark.timeout(1800)


def encode_field(tag: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    prefix, length = bytearray([tag << 3 | 2]), len(content)
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes(prefix) + bytes([length]) + content


def encode_member(key: bytes, value: bytes) -> bytes:
    return encode_field(1, encode_field(1, key) + encode_field(2, value))


@dataclass
class Shape:
    """One JSON value of about REQUEST_BYTES, as text and as a google.protobuf.Value."""

    encode_json: Callable[[], bytes]
    encode_protobuf: Callable[[], bytes]


def create_list_shape(item_json: bytes, item_protobuf: bytes) -> Shape:
    entry = encode_field(1, item_protobuf)
    return Shape(
        lambda: b"[" + (item_json + b",") * (REQUEST_BYTES // (len(item_json) + 1)) + item_json + b"]",
        lambda: encode_field(6, entry * (REQUEST_BYTES // len(entry))),
    )


ZERO = b"\x11" + bytes(8)
STRING = Shape(lambda: b'"' + b"x" * REQUEST_BYTES + b'"', lambda: encode_field(3, b"x" * REQUEST_BYTES))
OBJECTS = create_list_shape(b'{"a":0}', encode_field(5, encode_member(b"a", ZERO)))
NUMBERS = create_list_shape(b"0", ZERO)
KEYS = Shape(
    lambda: b"{" + b",".join(b'"%07d":0' % index for index in range(REQUEST_BYTES // 12)) + b"}",
    lambda: encode_field(5, b"".join(encode_member(b"%07d" % index, ZERO) for index in range(REQUEST_BYTES // 22))),
)
#: The field that carries the value, and its shape.
CASES = {
    "text": ("text", STRING),
    "data: objects": ("data", OBJECTS),
    "data: numbers": ("data", NUMBERS),
    "data: keys": ("data", KEYS),
    "metadata: objects": ("metadata", OBJECTS),
}


def encode_send(transport: str, field: str, shape: Shape) -> bytes:
    message_id = uuid.uuid4().hex.encode()
    if transport == "gRPC":
        value = shape.encode_protobuf()
        if field == "data":
            part = encode_field(4, value)
        else:
            part = encode_field(1, b"x" * (REQUEST_BYTES if field == "text" else 1))
        request = encode_field(2, encode_field(1, message_id) + b"\x20\x01" + encode_field(5, part))
        if field == "metadata":
            request += encode_field(4, encode_member(b"a", value))
        return b"\0" + len(request).to_bytes(4) + request
    value = shape.encode_json()
    part = b'{"text":"x"}' if field == "metadata" else b'{"%b":%b}' % (field.encode(), value)
    metadata = b'{"a":%b}' % value if field == "metadata" else b"{}"
    params = b'{"message":{"messageId":"%b","role":1,"parts":[%b]},"metadata":%b}' % (message_id, part, metadata)
    if transport == "HTTP+JSON":
        return params
    return b'{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":%b}' % params


def download_response(host: Host, path: str, body: bytes | None = None) -> int:
    """Makes a call that must succeed, discards the response and returns its size."""
    if path == BINDINGS["gRPC"]:
        # Not curl, which busy-waits while HTTP/2 flow control blocks an upload, and so starves the host.
        command = [os.environ["A2A_INTEROP_NODE"], str(GRPC_CLIENT), host.url + path, host.key]
    else:
        command = ["curl", "--silent", "--show-error", "--fail", "--output", "/dev/null"]
        command += ["--write-out", "%{size_download}", "--header", "a2a-version: 1.0"]
        command += ["--header", f"authorization: Bearer {host.key}", host.url + path]
        if body is not None:
            command += ["--data-binary", "@-", "--header", "content-type: application/json"]
    return int(subprocess.run(command, input=body or b"", stdout=subprocess.PIPE, check=True).stdout)


def call_rest(host: Host, path: str, key: str, body: Json | None = None) -> Json:
    headers = {"authorization": f"Bearer {key}", "a2a-version": "1.0"}
    content = json.dumps(body) if body else None
    with closing(http.client.HTTPConnection("127.0.0.1", host.port)) as connection:
        connection.request("POST" if body else "GET", "/a2a/rest" + path, content, headers)
        response = connection.getresponse()
        result: Json = json.load(response)
    assert response.status == 200, result
    return result


def send_part(host: Host, key: str, part: Json, context_id: str = "") -> Json:
    message = {"messageId": uuid.uuid4().hex, "contextId": context_id, "role": 1, "parts": [part]}
    task: Json = call_rest(host, "/message:send", key, {"message": message, "configuration": {"historyLength": 0}})[
        "task"
    ]
    return task


def count_completed(host: Host) -> int:
    return int(call_rest(host, "/tasks?status=TASK_STATE_COMPLETED&historyLength=0&pageSize=1", host.key)["totalSize"])


def read_memory_mb(host: Host, field: str = "VmHWM") -> int:
    lines = Path(f"/proc/{host.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def restart_host(host: Host) -> None:
    """Starts a process whose peak is not that of the set-up, and has it load the plugin."""
    host.kill()
    host.start()
    send_part(host, OTHER_KEY, {"text": "warm"})
    Path(f"/proc/{host.process.pid}/clear_refs").write_text("5")


@contextmanager
def run_host(directory: Path, settings: Json) -> Iterator[Host]:
    host = Host(directory, settings, {})
    host.copy_plugin("scripted")
    # The first start makes `host.key`, which stays valid beside other keys only if the settings name it.
    host.start()
    try:
        host.configure(settings | {"auth": {"keys": {"first": host.key, "other": OTHER_KEY}}})
        restart_host(host)
        yield host
    finally:
        host.kill()


def measure_concurrent(host: Host, count: int, work: Callable[[], int]) -> str:
    """Runs `work` in `count` threads while a second caller sends short messages."""
    latencies, started = [], time.monotonic()
    with ThreadPoolExecutor(count) as pool:
        futures: list[Future[int]] = [pool.submit(work) for _ in range(count)]
        while wait(futures, timeout=0.2).not_done:
            sent = time.monotonic()
            assert send_part(host, OTHER_KEY, {"text": "short"})["status"]["state"] == "TASK_STATE_COMPLETED"
            latencies.append(time.monotonic() - sent)
    assert all(future.result() > REQUEST_BYTES for future in futures)
    latencies.sort()
    return (
        f"peak {read_memory_mb(host)} MB in {time.monotonic() - started:.0f} s; a second caller's send takes "
        f"{latencies[len(latencies) // 2] * 1000:.0f} ms (median), {latencies[-1] * 1000:.0f} ms (maximum)"
    )


@pytest.mark.parametrize("transport", BINDINGS)
@pytest.mark.parametrize("case", CASES)
def test_one_request(tmp_path: Path, case: str, transport: str) -> None:
    with run_host(tmp_path, {}) as host:
        idle_mb, body = read_memory_mb(host), encode_send(transport, *CASES[case])
        download_response(host, BINDINGS[transport], body)
        growth_mb = read_memory_mb(host) - idle_mb
        assert count_completed(host) == 1
    print(f"\n{case}, {transport}: {growth_mb} MB above the idle {idle_mb}, {growth_mb * MB / len(body):.1f} times")


@pytest.mark.parametrize("transport", ["JSON-RPC", "gRPC"])
def test_concurrent_requests(tmp_path: Path, transport: str) -> None:
    # Encoded first, so that the second caller's latency does not include waiting for the interpreter lock.
    bodies = [encode_send(transport, *CASES["text"]) for _ in range(32)]

    def send_large() -> int:
        return download_response(host, BINDINGS[transport], bodies.pop())

    with run_host(tmp_path, {}) as host:
        print(f"\n32 requests, {transport}: {measure_concurrent(host, 32, send_large)}")
        assert count_completed(host) == 32


def test_concurrent_readers(tmp_path: Path) -> None:
    settings = {"backend": "scripted", "backends": {"scripted": {"limits": {"outputMb": 128}}}}
    with run_host(tmp_path, settings) as host:
        # Each step outputs the earlier turn's message and answer.
        send_part(host, host.key, {"text": "x" * 5 * MB}, "large")
        task = send_part(host, host.key, {"data": {"steps": [{"history": "all"}] * 10}}, "large")
        assert len(task["artifacts"][0]["parts"][0]["text"]) > 100 * MB
        restart_host(host)
        path = f"/a2a/rest/tasks/{task['id']}"
        print(f"\n50 readers of 100 MB: {measure_concurrent(host, 50, lambda: download_response(host, path))}")


def test_paused_tasks(tmp_path: Path) -> None:
    def pause_task(_: int) -> str:
        ask = {"ask": {"kind": "permission", "tool": "Bash", "input": {"command": "ls"}}}
        return str(send_part(host, host.key, {"data": {"steps": [ask]}})["status"]["state"])

    with run_host(tmp_path, {"backend": "scripted"}) as host, ThreadPoolExecutor(8) as pool:
        for start, end in [(0, 1450), (1450, 14_500)]:
            assert set(pool.map(pause_task, range(start, end))) == {"TASK_STATE_INPUT_REQUIRED"}
            running_mb = read_memory_mb(host, "VmRSS")
            restart_host(host)
            print(f"\n{end} paused tasks: {running_mb} MB, and {read_memory_mb(host, 'VmRSS')} MB after a restart")
