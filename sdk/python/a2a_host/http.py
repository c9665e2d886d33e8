"""HTTP to granted origins, with streamed response bodies. Redirects are not followed."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self, TypedDict, Unpack
from urllib.parse import quote, urlencode, urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import outgoing_handler
from wit_world.imports import wasi_http_types as wire

from ._error import ErrorKind, PluginError, lower_text
from ._serialization import dump_json
from ._streams import MAX_LINE_BYTES, StreamReader, WriteBuffer
from ._wait import TurnState, drop, wait_until

__all__ = ["Event", "Options", "Response", "get", "post", "request"]

MAX_MESSAGE_CHARS = 500
SCHEMES: dict[str, wire.Scheme] = {"http": wire.Scheme_Http(), "https": wire.Scheme_Https()}
STATUS_KINDS: dict[int, ErrorKind] = {
    **dict.fromkeys((401, 403), "auth"),
    **dict.fromkeys((402, 429), "rate-limit"),
    **dict.fromkeys((400, 413, 415, 422), "rejected"),
}


class Options(TypedDict, total=False):
    params: Mapping[str, Any]
    """Escaped, and added to the URL's query."""
    headers: Mapping[str, str]
    body: bytes | str
    json: Any
    timeout: float
    """The timeout for the response headers, in seconds."""


@dataclass
class Event:
    name: str
    """Empty if the event has no name."""
    data: str


class Response(StreamReader):
    def __init__(self, head: wire.IncomingResponse, exchange: list[Any]) -> None:
        self.status = head.status()
        self.headers: dict[str, str] = {}
        """By lower-case name. A repeated header's values are joined by commas."""
        fields = head.headers()
        for name, raw in fields.entries():
            name, value = name.lower(), raw.decode(errors="replace")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        drop(fields)
        body = head.consume()
        self._resources = [body, head, *exchange]
        super().__init__(body.stream())
        TurnState.open_resources[self] = None

    def successful(self) -> Self:
        """Returns a 2xx response unchanged. For any other, raises an error whose kind corresponds to the status."""
        if 200 <= self.status < 300:
            return self
        body = b""
        # A read error is ignored, because the status already identifies the failure.
        with suppress(PluginError), self:
            for chunk in self.chunks():
                if len(body := body + chunk) > MAX_MESSAGE_CHARS:
                    break
        excerpt = body.decode(errors="replace").strip()[:MAX_MESSAGE_CHARS]
        message = f"the provider answered HTTP {self.status}{excerpt and ': '}{excerpt}"
        raise PluginError(STATUS_KINDS.get(self.status, "unavailable"), message, retry_after=self._parse_retry_after())

    def _parse_retry_after(self) -> float | None:
        value = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            return float(value)
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else None

    def events(self) -> Iterator[Event]:
        """Yields the server-sent events in the body. An incomplete last event is discarded."""
        name, size = "", 0
        data: list[str] = []
        for line in self:
            field, _, value = line.partition(":")
            if not line:
                if data:
                    yield Event(name, "\n".join(data))
                name, size, data = "", 0, []
            elif field == "event":
                name = value.removeprefix(" ")
            elif field == "data":
                data.append(value.removeprefix(" "))
                if (size := size + len(value) + 1) > MAX_LINE_BYTES:
                    raise PluginError("unavailable", f"an event is longer than {MAX_LINE_BYTES >> 20} MB")

    def _read_available(self) -> bool:
        has_data = super()._read_available()
        if not self._stream:
            # Closes early, because a turn may make more requests than the host's handle limit allows.
            self.close()
        return has_data

    def _release(self) -> None:
        self._close_stream()
        drop(*self._resources)


def get(url: str, **options: Unpack[Options]) -> Response:
    return request("GET", url, **options)


def post(url: str, **options: Unpack[Options]) -> Response:
    return request("POST", url, **options)


def request(method: str, url: str, **options: Unpack[Options]) -> Response:
    """Sends the request and waits for the response headers. Any status is a success."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {unknown.pop()!r}")
    headers = {name.lower(): value for name, value in options.get("headers", {}).items()}
    content = options.get("body", b"")
    if "json" in options:
        content = dump_json(options["json"])
        headers.setdefault("content-type", "application/json")
    if content := content.encode() if isinstance(content, str) else content:
        headers["content-length"] = str(len(content))
    outgoing = _build_outgoing_request(method, url, options.get("params", {}), headers)
    body: wire.OutgoingBody | None
    body = outgoing.body()
    body_buffer = WriteBuffer(body.write())
    body_buffer.push(content)
    future = outcome = None

    def has_response() -> bool:
        nonlocal body, outcome
        # A server may respond before it has read the whole body.
        if body_buffer.write_pending() and body:
            body_buffer.close()
            finished, body = body, None
            # `finish` fails if the server stopped reading, and then the response gives the cause.
            with suppress(Err):
                wire.OutgoingBody.finish(finished, None)
        outcome = pending.get()
        return outcome is not None

    try:
        future = pending = outgoing_handler.handle(outgoing, None)
        wait_until(has_response, lambda: [pending.subscribe(), *body_buffer.subscribe()], options.get("timeout"))
        match outcome:
            case Ok(Ok(head)):
                response, body, future = Response(head, [body, future]), None, None
                return response
            case Ok(Err(code)):
                raise _convert_http_error(code)
        raise PluginError("unavailable", "the provider did not answer in time")
    except Err as failure:
        raise _convert_http_error(failure.value) from None
    finally:
        body_buffer.close()
        drop(body, future)


def _build_outgoing_request(
    method: str, url: str, params: Mapping[str, Any], headers: Mapping[str, str]
) -> wire.OutgoingRequest:
    scheme, authority, path, query, _ = urlsplit(url)
    query = "&".join(filter(None, [query, urlencode(params, doseq=True)]))
    target = quote(f"{path or '/'}{query and '?'}{query}", safe="%/?:@!$&'()*+,;=[]")
    try:
        fields = wire.Fields.from_list([(lower_text(name), value.encode()) for name, value in headers.items()])
        outgoing = wire.OutgoingRequest(fields)
        outgoing.set_method(wire.Method_Other(lower_text(method)))
        outgoing.set_scheme(SCHEMES[scheme])
        outgoing.set_authority(lower_text(authority))
        outgoing.set_path_with_query(target)
    except (Err, KeyError):
        raise PluginError("internal", "a request's URL or header is malformed") from None
    return outgoing


def _convert_http_error(code: wire.ErrorCode) -> PluginError:
    if isinstance(code, wire.ErrorCode_HttpRequestDenied | wire.ErrorCode_DestinationIpProhibited):
        return PluginError("denied", "the plugin has no grant for this HTTP origin")
    return PluginError("unavailable", "cannot reach the provider", details=repr(code))
