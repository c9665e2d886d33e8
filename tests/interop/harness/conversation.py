"""One caller's turns in one context."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from harness import Json
from harness.clients import Client
from harness.messages import build_request, get_data, get_state


@dataclass
class Conversation:
    client: Client
    context: str = field(default_factory=lambda: str(uuid4()))
    #: Every event that has been streamed to the caller.
    events: list[Json] = field(default_factory=list)

    def send(self, part: str | Json, **fields: Any) -> Json:
        """Streams a turn, and fetches its task when the stream ends."""
        events = list(self.client.stream("stream", build_request(part, contextId=self.context, **fields)))
        self.events += events
        return self.client.call("get", id=events[0]["task"]["id"])

    def decide(self, task: Json, option: str) -> Json:
        return self.send(build_decision(task, option), taskId=task["id"])

    def send_and_approve(self, text: str) -> Json:
        """Sends `text`, and approves each permission request until the task stops pausing."""
        task = self.send(text)
        while get_state(task) == "INPUT_REQUIRED":
            task = self.decide(task, "allow")
        return task


def build_decision(task: Json, option: str) -> Json:
    assert get_state(task) == "INPUT_REQUIRED", task
    return {"data": {"interactionId": get_data(task["status"]["message"])["interactionId"], "optionId": option}}
