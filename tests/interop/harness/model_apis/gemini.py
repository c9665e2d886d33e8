"""Google's Gemini API."""

import json
from collections.abc import Iterator

from harness import Json
from harness.mock_server import Request
from harness.model_apis.replies import INPUT_TOKENS, OUTPUT_TOKENS, Api, ReasonedReply, Reply, ToolCall, split_words


def build_parts(reply: Reply) -> Iterator[Json]:
    if isinstance(reply, ToolCall):
        yield {"functionCall": {"name": reply.name, "args": reply.input}}
    elif isinstance(reply, ReasonedReply):
        yield {"text": reply.thought, "thought": True}
        yield from build_parts(reply.text)
    else:
        yield from ({"text": word} for word in split_words(reply))


def stream_reply(reply: Reply, _: Request) -> Iterator[str]:
    chunks: list[Json] = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in build_parts(reply)
    ]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {
        "promptTokenCount": INPUT_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    yield from (f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


API = Api(":streamGenerateContent", "contents", stream_reply)
