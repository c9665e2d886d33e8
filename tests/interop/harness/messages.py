"""Builds and reads A2A 1.0 JSON, the one form that the tests use."""

from collections.abc import Iterable
from uuid import uuid4

from harness import Json


def build_request(*parts: str | Json, configuration: Json | None = None, **fields: object) -> Json:
    """Builds the parameters of `SendMessage`."""
    body = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {
        "message": {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": body, **fields},
        "configuration": configuration or {},
    }


def get_state(task: Json) -> str:
    return str(task["status"]["state"]).removeprefix("TASK_STATE_")


def get_text(container: Json) -> str:
    return "".join(part.get("text", "") for part in container["parts"])


def get_data(container: Json) -> Json:
    (found,) = (part["data"] for part in container["parts"] if "data" in part)
    return dict(found)


def get_answer(task: Json) -> str:
    return "".join(get_text(artifact) for artifact in task.get("artifacts", []) if artifact["name"] == "response")


def list_deltas(events: Iterable[Json]) -> list[str]:
    """The text chunks of the `response` artifact in a stream."""
    artifacts = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    answers = {artifact["artifactId"] for artifact in artifacts if artifact.get("name") == "response"}
    return [get_text(artifact) for artifact in artifacts if artifact["artifactId"] in answers and get_text(artifact)]


def list_traces(events: Iterable[Json], name: str) -> list[Json]:
    artifacts = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    return [get_data(artifact) for artifact in artifacts if artifact.get("name") == f"trace.{name}"]


def list_notices(events: Iterable[Json]) -> list[str]:
    """The progress messages in a stream."""
    updates = [event["statusUpdate"] for event in events if "statusUpdate" in event]
    statuses = [update["status"] for update in updates if get_state(update) == "WORKING"]
    return [get_text(status["message"]) for status in statuses if "message" in status]


def get_last_state(events: list[Json]) -> str:
    return get_state(events[-1].get("statusUpdate") or events[-1]["task"])
