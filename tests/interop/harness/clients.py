"""The official clients, behind one interface."""

import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any, Protocol

import peers
from harness import TIMEOUT_SECONDS, Json, dialect_0_3

NODE = os.environ["A2A_INTEROP_NODE"]


class ClientError(Exception):
    """An exception from the client, as its type name and message."""


class Target(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def key(self) -> str: ...


@dataclass(frozen=True)
class Address:
    url: str
    key: str


class Driver(Protocol):
    def perform(self, target: Target, binding: str, operation: str, params: Json) -> Iterator[Any]: ...

    def close(self) -> None: ...


class SdkDriver:
    """One of the programs in clients/."""

    def __init__(self, interpreter: Path | str, program: str, version: str) -> None:
        self.version = version
        self.ids = itertools.count()
        self.replies: dict[int, Queue[Json]] = {}
        command = [interpreter, peers.CLIENTS / program]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        Thread(target=self.route_replies, daemon=True).start()

    def route_replies(self) -> None:
        assert self.process.stdout
        for reply in map(json.loads, self.process.stdout):
            self.replies[reply["id"]].put(reply)
        for queue in self.replies.values():
            queue.put({"error": "the driver exited"})

    def perform(self, target: Target, binding: str, operation: str, params: Json) -> Iterator[Any]:
        is_legacy = self.version == "0.3"
        call_id = next(self.ids)
        replies = self.replies[call_id] = Queue()
        call = {"id": call_id, "url": target.url, "key": target.key, "binding": binding, "operation": operation}
        params = dialect_0_3.convert_request(operation, params) if is_legacy else params
        print(json.dumps({**call, "params": params}), file=self.process.stdin, flush=True)
        while "value" in (reply := replies.get(timeout=TIMEOUT_SECONDS)):
            yield dialect_0_3.convert_result(operation, reply["value"]) if is_legacy else reply["value"]
        if "error" in reply:
            raise ClientError(reply["error"])

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


@dataclass(frozen=True)
class Client:
    """Reads the URL from `target` on each call, so it keeps working after a restart."""

    driver: Driver
    target: Target
    binding: str = "JSONRPC"

    def stream(self, operation: str, params: Json) -> Iterator[Json]:
        return self.driver.perform(self.target, self.binding, operation, params)

    def call(self, operation: str, **params: object) -> Json:
        (result,) = self.stream(operation, params)
        return result

    def run(self, request: Json) -> Json:
        """Sends a message, and returns its task."""
        task: Json = self.call("send", **request)["task"]
        return task
