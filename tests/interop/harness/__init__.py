"""The test harness: the host, clients, scripted models and coding agents."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

# The timeout of every wait. Only a failing test waits this long.
TIMEOUT_SECONDS = 60


def wait_until(probe: Callable[[], T | None], description: str) -> T:
    """Polls `probe` until it returns a truthy value, and returns that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {description}")
        time.sleep(0.05)
    return result
