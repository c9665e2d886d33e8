"""Anthropic's messages."""

import json
from collections.abc import Iterator
from uuid import uuid4

from harness import Json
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


def build_blocks(reply: Reply) -> Iterator[tuple[Json, list[Json]]]:
    """Yields each content block's initial value and its deltas."""
    if isinstance(reply, ToolCall):
        call = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": reply.name, "input": {}}
        yield call, [{"type": "input_json_delta", "partial_json": json.dumps(reply.input)}]
    elif isinstance(reply, ReasonedReply):
        deltas = [{"type": "thinking_delta", "thinking": reply.thought}, {"type": "signature_delta", "signature": "x"}]
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        yield from build_blocks(reply.text)
    else:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in split_words(reply)]


def stream_reply(reply: Reply, request: Request) -> Iterator[str]:
    header = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": request.body["model"]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    yield format_event("message_start", message={**header, "content": [], "usage": usage})
    for index, (block, deltas) in enumerate(build_blocks(reply)):
        yield format_event("content_block_start", index=index, content_block=block)
        yield from (format_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield format_event("content_block_stop", index=index)
    stop = "tool_use" if isinstance(reply, ToolCall) else "end_turn"
    yield format_event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": OUTPUT_TOKENS})
    yield format_event("message_stop")


API = Api("/v1/messages", "messages", stream_reply)
