import json
import re
from collections.abc import Iterator
from typing import Any

from componentize_py_types import Err
from wit_world.imports.poll import Pollable
from wit_world.imports.streams import InputStream, OutputStream, StreamError_LastOperationFailed

from ._error import PluginError
from ._wait import Waitable, drop, wait_until

READ_BYTES = 64 << 10
MAX_LINE_BYTES = 32 << 20
LINE_END = re.compile(rb"[\r\n]")


def _take_error_message(failure: Err[Any]) -> str | None:
    """Releases the error resource and returns its message. None for a normal end of stream."""
    if not isinstance(failure.value, StreamError_LastOperationFailed):
        return None
    message = failure.value.value.to_debug_string()
    drop(failure.value.value)
    return message


class WriteBuffer:
    """Buffers bytes for an output stream. Writing never blocks, so the opposite direction can be read concurrently."""

    def __init__(self, stream: OutputStream | None) -> None:
        self._stream = stream
        self._queue = bytearray()
        self._is_flushing = False

    def push(self, data: bytes | str) -> None:
        self._queue += data.encode() if isinstance(data, str) else data

    def write_pending(self) -> bool:
        """Writes as many bytes as the stream accepts. Returns whether all bytes are written and flushed."""
        try:
            while self._stream and (self._queue or self._is_flushing):
                if not (capacity := self._stream.check_write()):
                    return False
                self._is_flushing = bool(self._queue)
                if self._is_flushing:
                    self._stream.write(bytes(self._queue[:capacity]))
                    self._stream.flush()
                    del self._queue[:capacity]
        except Err as failure:
            # The peer has closed the stream, and its exit code or response gives the cause.
            _take_error_message(failure)
            self.close()
        self._queue.clear()
        return True

    def subscribe(self) -> list[Pollable]:
        return [self._stream.subscribe()] if self._stream and (self._queue or self._is_flushing) else []

    def close(self) -> None:
        drop(self._stream)
        self._stream = None


class StreamReader(Waitable):
    """A child's stdout or a response body. Iteration yields its lines, which may end in LF, CRLF or CR."""

    def __init__(self, stream: InputStream | None) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._scanned_bytes = 0
        self._is_after_cr = False
        self._is_first_line = True

    def _read_available(self) -> bool:
        """Reads without waiting. Returns whether data or the end of the stream was read."""
        if not self._stream:
            return True
        try:
            chunk = self._stream.read(READ_BYTES)
        except Err as failure:
            if (message := _take_error_message(failure)) is not None:
                raise PluginError("unavailable", "the response was cut short", details=message) from None
            self._close_stream()
            return True
        self._buffer += chunk
        return bool(chunk)

    def _close_stream(self) -> None:
        drop(self._stream)
        self._stream = None

    def _subscribe(self) -> list[Pollable]:
        return [self._stream.subscribe()] if self._stream else []

    def _skip_pending_lf(self) -> None:
        """The LF of a CRLF may come in a later chunk."""
        if self._is_after_cr and self._buffer:
            self._is_after_cr = False
            del self._buffer[: self._buffer.startswith(b"\n")]

    def ready(self) -> bool:
        while True:
            self._skip_pending_lf()
            end = LINE_END.search(self._buffer, self._scanned_bytes)
            self._scanned_bytes = end.start() if end else len(self._buffer)
            if self._scanned_bytes > MAX_LINE_BYTES:
                raise PluginError("unavailable", f"a line is longer than {MAX_LINE_BYTES >> 20} MB")
            if end or not self._stream:
                return True
            if not self._read_available():
                return False

    def read_line(self) -> str | None:
        """Waits for a line, and returns it without its line ending. None at the end of the stream."""
        wait_until(self.ready, self._subscribe)
        if not self._buffer:
            return None
        line = self._buffer[: self._scanned_bytes].decode(errors="replace")
        self._is_after_cr = self._buffer.startswith(b"\r", self._scanned_bytes)
        del self._buffer[: self._scanned_bytes + 1]
        self._scanned_bytes = 0
        is_first, self._is_first_line = self._is_first_line, False
        return line.removeprefix("\ufeff") if is_first else line

    def __iter__(self) -> Iterator[str]:
        return iter(self.read_line, None)

    def chunks(self) -> Iterator[bytes]:
        """Yields the remaining bytes as they arrive."""
        while self._buffer or self._stream:
            wait_until(lambda: self._buffer or self._read_available(), self._subscribe)
            self._skip_pending_lf()
            chunk, self._buffer, self._scanned_bytes = self._buffer, bytearray(), 0
            if chunk:
                yield bytes(chunk)

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def text(self) -> str:
        return self.read().decode(errors="replace").removeprefix("\ufeff")

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except ValueError as error:
            raise PluginError("unavailable", f"the answer is not JSON: {error}") from None
