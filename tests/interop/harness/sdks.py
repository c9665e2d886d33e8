"""The capabilities of each official client."""

from collections.abc import Callable
from dataclasses import dataclass

import peers
from harness.a2a_cli import CliDriver
from harness.clients import NODE, Driver, SdkDriver

HTTP = ("JSONRPC", "HTTP+JSON")


@dataclass(frozen=True)
class Sdk:
    name: str
    version: str
    bindings: tuple[str, ...]
    #: The operations, and `inlinePush`, that the client does not support.
    unsupported: set[str]
    start: Callable[[], Driver]


SDKS = [
    Sdk(
        "python-1.0",
        "1.0",
        (*HTTP, "GRPC"),
        set(),
        lambda: SdkDriver(peers.PYTHON_1_0.path("bin/python"), "python_1_0.py", "1.0"),
    ),
    Sdk(
        "python-0.3",
        "0.3",
        HTTP,
        {"list", "listPush", "deletePush"},
        lambda: SdkDriver(peers.PYTHON_0_3.path("bin/python"), "python_0_3.py", "0.3"),
    ),
    Sdk("javascript-1.0", "1.0", (*HTTP, "GRPC"), set(), lambda: SdkDriver(NODE, "javascript_1_0.js", "1.0")),
    Sdk("javascript-0.3", "0.3", HTTP, {"list", "verify"}, lambda: SdkDriver(NODE, "javascript_0_3.js", "0.3")),
    Sdk("a2a-cli", "1.0", HTTP, {"inlinePush", "verify"}, CliDriver),
]
