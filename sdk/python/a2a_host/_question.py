"""Requests that only the caller can answer."""

from dataclasses import dataclass, field
from typing import Any

from componentize_py_types import Ok
from wit_world.imports import streaming
from wit_world.imports.poll import Pollable

from ._error import lift_error
from ._message import Message, lift_message
from ._wait import TurnState, Waitable, drop, wait_until


@dataclass
class Permission:
    """Asks whether `tool` may run with `input`. Any answer other than an explicit approval is a denial."""

    tool: str
    input: Any
    kind: str = field(default="permission", init=False)


@dataclass
class Prompt:
    text: str
    options: list[str] = field(default_factory=list)


@dataclass
class Question:
    prompts: list[Prompt]
    kind: str = field(default="question", init=False)


@dataclass
class Auth:
    """Asks the caller to authenticate."""

    text: str
    url: str | None = None
    kind: str = field(default="auth", init=False)


@dataclass
class Answer:
    accepted: bool
    message: Message
    """The caller's message. If `accepted` is false, its text is the reason."""


class OpenQuestion(Waitable):
    """A pending request. Closing the object withdraws the request."""

    def __init__(self, handle: streaming.Question) -> None:
        self._handle = handle
        TurnState.open_resources[self] = None

    def ready(self) -> bool:
        if self._closed:
            raise ValueError("the question is closed")
        return self._handle.answer() is not None

    def answer(self) -> Answer:
        """Waits for the caller's answer."""
        wait_until(self.ready, self._subscribe)
        outcome = self._handle.answer()
        assert outcome is not None
        if isinstance(outcome, Ok):
            return Answer(outcome.value.accepted, lift_message(outcome.value.message))
        raise lift_error(outcome.value)

    def _subscribe(self) -> list[Pollable]:
        return [self._handle.ready()]

    def _release(self) -> None:
        drop(self._handle)
