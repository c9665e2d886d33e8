"""Runs granted programs as confined child processes with streaming pipes."""

from collections.abc import Mapping
from typing import Any

from wit_world.imports import process as wire
from wit_world.imports.poll import Pollable

from ._error import PluginError, call_host, lower_text
from ._serialization import dump_json
from ._streams import StreamReader, WriteBuffer
from ._wait import TurnState, drop, wait_until

__all__ = ["Child", "run"]


class Child(StreamReader):
    """A running program, identified by its granted name. Closing the object kills its whole process tree.

    Input is buffered and written while output is read, so a large write cannot deadlock.
    """

    def __init__(
        self,
        program: str,
        *args: str,
        env: Mapping[str, str] | None = None,
        keep: bool = False,
        listen: bool = False,
        terminal: bool = False,
        read_only: bool = False,
    ) -> None:
        """With `keep` the child outlives the turn. `listen`, `terminal` and `read_only` are the `SpawnOptions`."""
        variables = [(lower_text(name), lower_text(value)) for name, value in (env or {}).items()]
        options = dump_json({"listen": listen, "terminal": terminal, "readOnly": read_only})
        command = wire.Command(lower_text(program), [lower_text(arg) for arg in args], variables, options)
        self._program = program
        self._handle = call_host(wire.Child.spawn, command)
        self._stdin = WriteBuffer(self._handle.stdin())
        self._is_stdin_closing = False
        super().__init__(self._handle.stdout())
        if not keep:
            TurnState.open_resources[self] = None

    @property
    def _open_handle(self) -> wire.Child:
        if self._closed:
            raise ValueError(f"{self._program} is closed; a child outlives its turn only with keep=True")
        return self._handle

    def write(self, data: bytes | str) -> None:
        self._stdin.push(data)
        self._flush_stdin()

    def write_json(self, value: Any) -> None:
        """Writes one line of JSON."""
        self.write(dump_json(value) + "\n")

    def close_stdin(self) -> None:
        """Closes stdin after all buffered input is written."""
        self._is_stdin_closing = True
        self._flush_stdin()

    @property
    def exit_code(self) -> int | None:
        """None while the child runs; 128 plus the signal number if a signal terminated it."""
        return self._open_handle.exit_code()

    @property
    def port(self) -> int | None:
        """The port on 127.0.0.1 of a child that was started with `listen`."""
        return self._open_handle.port()

    @property
    def stderr_tail(self) -> str:
        return self._open_handle.stderr_tail()

    def check(self) -> None:
        """Closes stdin, discards stdout, waits for the child to exit, and raises unless the exit code is 0."""
        if code := self._wait_for_exit(None):
            message = f"{self._program} exited with code {code}"
            raise PluginError("unavailable", message, details={"stderr": self.stderr_tail})

    def finish(self, seconds: float) -> int | None:
        """Like `check`, but waits at most `seconds`, ignores cancellation, and returns the exit code."""
        return self._wait_for_exit(seconds)

    def _wait_for_exit(self, seconds: float | None) -> int | None:
        def has_exited() -> bool:
            self._read_available()
            self._buffer, self._scanned_bytes = bytearray(), 0
            return self.exit_code is not None

        self.close_stdin()
        wait_until(
            has_exited, lambda: [self._open_handle.exited(), *self._subscribe()], seconds, cancelable=seconds is None
        )
        return self.exit_code

    def _flush_stdin(self) -> None:
        if self._stdin.write_pending() and self._is_stdin_closing:
            self._stdin.close()

    def _read_available(self) -> bool:
        self._flush_stdin()
        return super()._read_available()

    def _subscribe(self) -> list[Pollable]:
        return self._stdin.subscribe() + super()._subscribe()

    def _release(self) -> None:
        self._stdin.close()
        self._close_stream()
        drop(self._handle)


def run(program: str, *args: str, input: bytes | str = b"", env: Mapping[str, str] | None = None) -> str:
    """Runs a program to completion, and returns its stdout. Raises unless the exit code is 0."""
    with Child(program, *args, env=env) as child:
        child.write(input)
        child.close_stdin()
        output = child.text()
        child.check()
        return output
