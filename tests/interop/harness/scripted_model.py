"""A mock model provider that returns a test's replies in order, in the API format of each request."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness import Json
from harness.mock_server import MockServer, Request, Response, run_mock_server
from harness.model_apis import APIS
from harness.model_apis.replies import Api, Reply

KEY = "dummy-provider-key-5e1f09c4a7"
KEY_HEADERS = ("Authorization", "x-api-key", "x-goog-api-key")


def extract_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from extract_strings(inner)


def find_api(request: Request) -> Api | None:
    return next((api for api in APIS if request.path.endswith(api.path_suffix)), None)


def build_error_response(status: int, reason: str) -> Response:
    body = json.dumps({"type": "error", "error": {"code": status, "type": "scripted", "message": reason}})
    return Response(body, status=status, headers={"Retry-After": "0"})


@dataclass
class ScriptedModel:
    server: MockServer = field(init=False)
    script: deque[Reply] = field(default_factory=deque)
    #: While set, every request gets this HTTP status.
    failure_status: int | None = None
    #: The response to a request for the model list, if any.
    catalog: Json | None = None

    def enqueue(self, *replies: Reply) -> None:
        self.script.extend(replies)

    def respond(self, request: Request) -> Response:
        if KEY not in (request.headers.get(name, "").removeprefix("Bearer ") for name in KEY_HEADERS):
            return build_error_response(401, "wrong key")
        if self.failure_status:
            return build_error_response(self.failure_status, "the model is scripted to fail")
        if self.catalog and request.path.endswith("/models"):
            return Response(json.dumps(self.catalog))
        if not (api := find_api(request)) or not self.script:
            return build_error_response(400, f"no reply is scripted for {request.path}")
        return Response("".join(api.stream(self.script.popleft(), request)), "text/event-stream")

    def get_prompt(self) -> str:
        """All the text of the latest request's conversation, in order, tool results included."""
        request = self.server.requests[-1]
        api = find_api(request)
        assert api, request.path
        return "\n".join(extract_strings(request.body[api.conversation_field]))

    def get_request_text(self) -> str:
        """All the text of the latest request, with its path, system prompt and tools."""
        request = self.server.requests[-1]
        return "\n".join([request.path, *extract_strings(request.body)])


@contextmanager
def run_scripted_model() -> Iterator[ScriptedModel]:
    model = ScriptedModel()
    with run_mock_server(model.respond) as model.server:
        yield model
