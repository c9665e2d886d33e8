"""OpenAI's chat completions."""

import json
from collections.abc import Iterator
from uuid import uuid4

from harness import Json
from harness.mock_server import Request
from harness.model_apis.replies import INPUT_TOKENS, OUTPUT_TOKENS, Api, ReasonedReply, Reply, ToolCall, split_words


def build_deltas(reply: Reply) -> Iterator[Json]:
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.input)}
        yield {"tool_calls": [{"index": 0, "id": f"call_{uuid4().hex}", "type": "function", "function": function}]}
    elif isinstance(reply, ReasonedReply):
        yield {"reasoning_content": reply.thought}
        yield from build_deltas(reply.text)
    else:
        yield from ({"content": word} for word in split_words(reply))


def stream_reply(reply: Reply, request: Request) -> Iterator[str]:
    head = {"id": f"chat_{uuid4().hex}", "object": "chat.completion.chunk", "model": request.body["model"]}

    def format_chunk(**fields: object) -> str:
        return f"data: {json.dumps(head | fields)}\n\n"

    yield from (
        format_chunk(choices=[{"index": 0, "delta": {"role": "assistant", **delta}}]) for delta in build_deltas(reply)
    )
    finish = "tool_calls" if isinstance(reply, ToolCall) else "stop"
    yield format_chunk(choices=[{"index": 0, "delta": {}, "finish_reason": finish}])
    total = INPUT_TOKENS + OUTPUT_TOKENS
    yield format_chunk(
        choices=[], usage={"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": total}
    )
    yield "data: [DONE]\n\n"


API = Api("/v1/chat/completions", "messages", stream_reply)
