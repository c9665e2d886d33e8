import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from wit_world.imports import a2a_host_plugin_types as wire

from ._error import lift_json, lower_text
from ._serialization import dump_json


@dataclass
class Part:
    """Has one of `text`, `raw`, `url` and `data`."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = None
    media_type: str | None = None
    filename: str | None = None
    metadata: dict[str, Any] | None = None


@dataclass
class Message:
    id: str
    role: str
    """`user`, `agent` or `system`."""
    parts: list[Part]
    metadata: dict[str, Any] | None

    @property
    def text(self) -> str:
        """The text parts, joined by newlines."""
        return "\n".join(part.text for part in self.parts if part.text is not None)

    @property
    def data(self) -> Any:
        """The value of the first data part, or None."""
        return next((part.data for part in self.parts if part.data is not None), None)


def lift_message(message: wire.Message) -> Message:
    parts = [_lift_part(part) for part in message.parts]
    return Message(message.id, message.role.name.lower(), parts, lift_json(message.metadata))


def _lift_part(part: wire.Part) -> Part:
    lifted = Part(media_type=part.media_type, filename=part.filename, metadata=lift_json(part.metadata))
    match part.content:
        case wire.Content_Text(text):
            lifted.text = text
        case wire.Content_Raw(raw):
            lifted.raw = raw
        case wire.Content_Url(url):
            lifted.url = url
        case wire.Content_Data(data):
            lifted.data = json.loads(data, parse_float=_parse_number)
    return lifted


def _parse_number(digits: str) -> float:
    """Returns an int for an integral value, because clients built on protobuf send 50 as 50.0."""
    number = float(digits)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def lower_parts(parts: Iterable[Part | str]) -> list[wire.Part]:
    return [_lower_part(Part(part) if isinstance(part, str) else part) for part in parts]


def _lower_part(part: Part) -> wire.Part:
    if sum(content is not None for content in (part.text, part.raw, part.url, part.data)) > 1:
        raise ValueError("a part has only one of text, raw, url and data")
    content: wire.Content
    if part.text is not None:
        content = wire.Content_Text(lower_text(part.text))
    elif part.raw is not None:
        content = wire.Content_Raw(bytes(part.raw))
    elif part.url is not None:
        content = wire.Content_Url(lower_text(part.url))
    else:
        content = wire.Content_Data(dump_json(part.data))
    media_type, filename = (None if text is None else lower_text(text) for text in (part.media_type, part.filename))
    return wire.Part(content, media_type, filename, None if part.metadata is None else dump_json(part.metadata))
