import json
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar, get_args

from componentize_py_types import Err
from wit_world.imports import a2a_host_plugin_types as wire

ErrorKind = Literal["rejected", "invalid-config", "denied", "auth", "rate-limit", "unavailable", "stopped", "internal"]
KINDS: tuple[ErrorKind, ...] = get_args(ErrorKind)
MAX_RETRY_MS = 2**32 - 1

P = ParamSpec("P")
T = TypeVar("T")


class PluginError(Exception):
    """The error of a host call or a turn. Any other exception that ends a turn has the kind `internal`."""

    def __init__(self, kind: ErrorKind, message: str, *, retry_after: float | None = None, details: Any = None) -> None:
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of error; the kinds are {', '.join(KINDS)}")
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        """In seconds."""
        self.details = details
        """Available to the log and to a delegating plugin. The caller never sees the details."""


def lift_error(error: wire.Error) -> PluginError:
    delay = None if error.retry_after_ms is None else error.retry_after_ms / 1000
    return PluginError(KINDS[error.kind.value], error.message, retry_after=delay, details=lift_json(error.details))


def lower_error(error: PluginError) -> wire.Error:
    delay = None if error.retry_after is None else int(max(0, min(error.retry_after * 1000, MAX_RETRY_MS)))
    details = None if error.details is None else json.dumps(error.details, default=repr)
    return wire.Error(wire.ErrorKind(KINDS.index(error.kind)), lower_text(str(error)), delay, details)


def lift_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def lower_text(text: str) -> str:
    """The bindings trap on an unpaired surrogate, and on any value that is not a string."""
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    return text if text.isascii() else text.encode(errors="replace").decode()


def call_host(function: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
    """Calls a host function, and converts its error into a `PluginError`."""
    try:
        return function(*args, **keywords)
    except Err as failure:
        raise lift_error(failure.value) from None
