"""Waits for several sources at once, and closes the resources that a turn leaves open."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from wit_world.imports import monotonic_clock, streaming
from wit_world.imports.poll import Pollable, poll

from ._error import PluginError

MAX_NANOSECONDS = 2**63


def drop(*resources: Any) -> None:
    """Drops resources explicitly, because the host traps if the garbage collector drops a parent before its child."""
    for resource in resources:
        if resource is not None:
            resource.__exit__(None, None, None)


class Waitable(ABC):
    """A child process, a response or a question. It is closed by `with`, by `close`, or when the turn ends."""

    @abstractmethod
    def ready(self) -> bool:
        """Whether the next line or the answer can be read without waiting."""

    @abstractmethod
    def _subscribe(self) -> list[Pollable]: ...

    @abstractmethod
    def _release(self) -> None: ...

    _closed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            TurnState.open_resources.pop(self, None)
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class TurnState:
    """The current turn and its open resources. An instance runs one turn at a time."""

    turn: ClassVar[streaming.Turn | None] = None
    open_resources: ClassVar[dict[Waitable, None]] = {}

    @classmethod
    def end_turn(cls) -> None:
        while cls.open_resources:
            cls.open_resources.popitem()[0].close()
        cls.turn = None


def wait_until(
    is_done: Callable[[], object],
    subscribe: Callable[[], Sequence[Pollable]],
    timeout: float | None = None,
    cancelable: bool = True,
) -> bool:
    """Waits until `is_done` returns a true value. Returns False if `timeout` expires first."""
    if is_done():
        return True
    cancel = [TurnState.turn.canceled()] if cancelable and TurnState.turn else []
    nanoseconds = [] if timeout is None else [int(max(0, min(timeout * 1e9, MAX_NANOSECONDS)))]
    timer = [monotonic_clock.subscribe_duration(duration) for duration in nanoseconds]
    try:
        while True:
            pollables = subscribe()
            ready = poll([*cancel, *timer, *pollables])
            drop(*pollables)
            if cancel and 0 in ready:
                raise PluginError("stopped", "the task was stopped")
            if is_done():
                return True
            if timer and len(cancel) in ready:
                return False
    finally:
        drop(*cancel, *timer)
