"""The `model` plugin with the scripted model, in both its APIs. These are the scenarios of its recorded cases."""

from threading import Event

import pytest

from harness import wait_until
from harness.host import Host
from harness.messages import build_request, get_answer, get_last_state, get_state, get_text, list_deltas
from harness.model_apis.replies import INPUT_TOKENS, OUTPUT_TOKENS
from harness.scripted_model import KEY

pytestmark = pytest.mark.parametrize("api", ["openai", "anthropic"])


@pytest.fixture
def host(tmp_path, model, api):
    config = {"api": api, "baseUrl": model.server.url, "model": "plain", "apiKey": KEY}
    with Host(tmp_path, {"backends": {"model": {"config": config}}}, {}).running() as host:
        yield host


def test_two_turns_stream_with_usage_and_history(conversation, model):
    for question, reply in [("My word is heron.", "Noted, a heron."), ("What was my word?", "It was a bird.")]:
        conversation.events.clear()
        model.enqueue(reply)
        task = conversation.send(question)
        assert "".join(list_deltas(conversation.events)) == get_answer(task) == reply
        usage = task["metadata"]["x-usage"]
        assert (usage["inputTokens"], usage["outputTokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert "Noted, a heron." in model.get_prompt()


def test_model_error_fails_task_with_cause(conversation, model):
    for status, code in [(401, "auth"), (429, "rate_limit"), (500, "unavailable")]:
        model.failure_status = status
        task = conversation.send("Hello?")
        assert (get_state(task), task["metadata"]["code"]) == ("FAILED", code), task
        assert str(status) in get_text(task["status"]["message"])


def test_cancel_ends_pending_call(conversation, model, monkeypatch):
    monkeypatch.setattr("harness.scripted_model.find_api", lambda _: Event().wait())
    events = conversation.client.stream("stream", build_request("Take your time."))
    task = next(events)["task"]
    wait_until(lambda: model.server.requests, "the call")
    assert get_state(conversation.client.call("cancel", id=task["id"])) == "CANCELED"
    assert get_last_state(list(events)) == "CANCELED"
