import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from wit_world.imports import backends, streaming

from ._error import call_host, lower_text
from ._message import Message, Part, lift_message, lower_parts
from ._question import Answer, Auth, OpenQuestion, Permission, Question
from ._serialization import deserialize, dump_json, to_camel_case
from ._wait import Waitable, wait_until

TraceKind = Literal["thinking", "tool_start", "tool_end", "permission_denied", "file_change", "todo_list"]


@dataclass
class TurnInfo:
    task_id: str
    context_id: str
    skill: str | None = None
    metadata: dict[str, Any] | None = None
    """The request's metadata, as opposed to the message's."""
    extensions: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    resumed: dict[str, Any] | None = None
    """Set when the caller answers a paused task whose original instance no longer exists."""


class Turn:
    """One execution of a task."""

    def __init__(self, handle: streaming.Turn) -> None:
        self._handle = handle

    @cached_property
    def message(self) -> Message:
        """The message that started the task."""
        return lift_message(self._handle.message())

    @cached_property
    def info(self) -> TurnInfo:
        info: TurnInfo = deserialize(TurnInfo, json.loads(self._handle.info()))
        return info

    def history(self, limit: int, *, unseen: bool = False) -> list[Message]:
        """Returns the messages and answers of the latest `limit` earlier turns, oldest first.

        With `unseen`, returns only the turns since this backend's last `save_state`.
        """
        scope = streaming.HistoryScope.UNSEEN if unseen else streaming.HistoryScope.ALL
        return [lift_message(message) for message in call_host(self._handle.history, scope, limit)]

    def saved_state(self) -> str | None:
        """Returns the state that this plugin last saved for this backend and conversation."""
        return call_host(self._handle.saved_state)

    def save_state(self, state: str) -> None:
        """Saves up to 1 MB of state, and marks this turn and all earlier turns as seen."""
        call_host(self._handle.save_state, lower_text(state))

    def text(self, delta: str) -> None:
        """Appends to the answer, which is the artifact `response`."""
        call_host(self._handle.text, lower_text(delta))

    def artifact(self, name: str, *parts: Part | str, last: bool = True) -> None:
        """Appends `parts` to the artifact `name`. After a call with `last`, the same name starts a new artifact."""
        call_host(self._handle.artifact, lower_text(name), lower_parts(parts), last)

    def progress(self, text: str) -> None:
        """Publishes a transient status message, such as a retry notice."""
        call_host(self._handle.progress, lower_text(text))

    def trace(self, kind: TraceKind, **fields: Any) -> None:
        """Publishes reasoning or a tool call. `fields` are those of the contract's `Trace`, in snake_case."""
        call_host(self._handle.trace, dump_json({"kind": kind} | _convert_keys_to_camel_case(fields)))

    def conclude(self, *parts: Part | str, metadata: dict[str, Any] | None = None) -> None:
        """Sets the final status message, and the result's metadata."""
        call_host(self._handle.conclude, lower_parts(parts), None if metadata is None else dump_json(metadata))

    def reply(self, *parts: Part | str) -> None:
        """Answers with a message instead of a task. The manifest must declare `replies`."""
        call_host(self._handle.reply, lower_parts(parts))

    def record_usage(
        self,
        model: str,
        *,
        input: int = 0,
        output: int = 0,
        cache_read: int = 0,
        cache_write: int = 0,
        reasoning: int = 0,
        cost_usd: float | None = None,
    ) -> None:
        """Adds one model call to the task's usage, in token counts that do not overlap."""
        cost = None if cost_usd is None else float(cost_usd)
        usage = streaming.Usage(lower_text(model), input, output, cache_read, cache_write, reasoning, cost)
        self._handle.record_usage(usage)

    def ask(self, interaction: Permission | Question | Auth) -> Answer:
        """Pauses the task until the caller answers."""
        with self.open_question(interaction) as question:
            return question.answer()

    def open_question(self, interaction: Permission | Question | Auth) -> OpenQuestion:
        """Like `ask`, but returns without waiting."""
        return OpenQuestion(call_host(self._handle.ask, dump_json(interaction)))

    def delegate(self, backend: str, **overrides: Any) -> Any:
        """Runs this turn on another backend, which streams directly to the caller. Returns a `Delegated`."""
        return json.loads(
            call_host(
                backends.delegate, lower_text(backend), self._handle, dump_json(_convert_keys_to_camel_case(overrides))
            )
        )

    def wait(self, *waitables: Waitable, timeout: float | None = None) -> list[Waitable]:
        """Waits until any of `waitables` is `ready` or `timeout` expires, and returns those that are ready."""

        def list_ready() -> list[Waitable]:
            return [waitable for waitable in waitables if waitable.ready()]

        wait_until(
            list_ready, lambda: [pollable for waitable in waitables for pollable in waitable._subscribe()], timeout
        )
        return list_ready()

    def sleep(self, seconds: float) -> None:
        """Unlike `time.sleep`, raises `stopped` when the task is canceled."""
        self.wait(timeout=seconds)


def _convert_keys_to_camel_case(fields: dict[str, Any]) -> dict[str, Any]:
    return {to_camel_case(name): value for name, value in fields.items()}
