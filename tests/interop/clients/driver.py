"""Lets the tests call a client that runs in another Python environment.

Each line of stdin is a call. Each line of stdout has the call's id and a `value`, an `error`, or `end`.
"""

import asyncio
import json
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from jwt import PyJWK, PyJWKSet

#: Otherwise each call's HTTP client would read all the root certificates again.
TLS_CONTEXT = ssl.create_default_context()


@dataclass(frozen=True)
class Call:
    id: int
    operation: str
    url: str
    key: str
    binding: str
    params: dict[str, Any]

    def get_signing_key(self, key_id: str | None, _url: str | None) -> PyJWK:
        return PyJWKSet.from_dict(self.params)[key_id or ""]


def serve(perform: Callable[[Call], AsyncIterator[object]]) -> None:
    async def handle_call(call: Call) -> None:
        def write(**reply: object) -> None:
            print(json.dumps({"id": call.id, **reply}), flush=True)

        try:
            async for value in perform(call):
                write(value=value)
            write(end=True)
        except Exception as error:
            write(error=f"{type(error).__name__}: {error}")

    async def read_calls() -> None:
        async with asyncio.TaskGroup() as calls:
            while line := await asyncio.to_thread(sys.stdin.readline):
                calls.create_task(handle_call(Call(**json.loads(line))))

    asyncio.run(read_calls())
