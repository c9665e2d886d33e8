"""Vendor-neutral replies for a scripted model."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness import Json
from harness.mock_server import Request

#: The token usage that each model call reports.
INPUT_TOKENS = 100
OUTPUT_TOKENS = 20


@dataclass(frozen=True)
class ToolCall:
    name: str
    input: Json
    #: Additional fields, for an API that has several kinds of tool call.
    fields: Json | None = None


@dataclass(frozen=True)
class ReasonedReply:
    thought: str
    text: str


Reply = str | ReasonedReply | ToolCall


@dataclass(frozen=True)
class Api:
    path_suffix: str
    #: The request field that holds the conversation.
    conversation_field: str
    stream: Callable[[Reply, Request], Iterator[str]]


def split_words(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


def format_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
