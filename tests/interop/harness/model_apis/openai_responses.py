"""OpenAI's responses."""

import json
from collections.abc import Iterator
from uuid import uuid4

from harness.mock_server import Request
from harness.model_apis.replies import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Api,
    ReasonedReply,
    Reply,
    ToolCall,
    format_event,
    split_words,
)


def build_items(reply: Reply) -> Iterator[str]:
    name = uuid4().hex
    if isinstance(reply, ToolCall):
        call = {"type": "function_call", "call_id": f"call_{name}", "name": reply.name} | (reply.fields or {})
        arguments = {"arguments": json.dumps(reply.input)} if call["type"] == "function_call" else reply.input
        yield format_event("response.output_item.done", item=call | arguments)
    elif isinstance(reply, ReasonedReply):
        summary = [{"type": "summary_text", "text": reply.thought}]
        yield format_event(
            "response.output_item.done", item={"type": "reasoning", "id": f"rs_{name}", "summary": summary}
        )
        yield from build_items(reply.text)
    else:
        message = {"type": "message", "id": f"msg_{name}", "role": "assistant"}
        yield format_event("response.output_item.added", item={**message, "content": []})
        yield from (
            format_event("response.output_text.delta", item_id=message["id"], delta=word) for word in split_words(reply)
        )
        yield format_event(
            "response.output_item.done", item={**message, "content": [{"type": "output_text", "text": reply}]}
        )


def stream_reply(reply: Reply, _: Request) -> Iterator[str]:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    yield from build_items(reply)
    yield format_event("response.completed", response={"id": f"resp_{uuid4().hex}", "usage": usage})


API = Api("/v1/responses", "input", stream_reply)
