"""Routing to a real coding agent."""

import json
from urllib.request import Request, urlopen

import pytest

from harness import TIMEOUT_SECONDS
from harness.messages import get_answer, get_state, get_text

pytestmark = pytest.mark.only("claude")

ROUTING_METADATA = {"skill": "smart-routing", "combo": "coding"}


@pytest.fixture
def routing_settings(settings):
    settings["backends"]["spare"] = {"plugin": "echo"}
    settings["skills"] = {"smart-routing": {"config": {"combos": {"coding": {"backends": ["agent", "spare"]}}}}}


def test_agent_needs_named_combo_and_no_budget(routing_settings, conversation, model):
    for metadata in ({"model": "auto"}, {"model": "agent"}):
        task = conversation.send("Hello", metadata={"skill": "smart-routing", **metadata})
        assert "only through a combo that names it" in get_text(task["status"]["message"])
    assert get_answer(conversation.send("Echo this", metadata=ROUTING_METADATA | {"budget": 100})) == "Echo this"
    assert not model.server.requests

    model.enqueue("From the agent.")
    assert get_answer(conversation.send("Hello", metadata=ROUTING_METADATA)) == "From the agent."


def test_no_fallback_after_side_effect(routing_settings, conversation, model, agent, notes):
    model.enqueue(*agent.build_edit_calls(notes, "green", "blue"))
    task = conversation.send("Correct the notes.", metadata=ROUTING_METADATA)
    model.failure_status = 400
    task = conversation.decide(task, "allow")
    assert get_state(task) in ("FAILED", "REJECTED"), task
    assert "Correct the notes." not in get_answer(task)
    assert notes.read_text() == "The sky is blue.\n"

    assert get_answer(conversation.send("Echo this", metadata=ROUTING_METADATA)) == "Echo this"


def test_omniroute_dialect_denies_permissions(routing_settings, host, model, agent, notes):
    model.enqueue(*agent.build_edit_calls(notes, "green", "blue"), "I may not.")
    params = {"messages": [{"role": "user", "content": "Correct the notes."}], "metadata": ROUTING_METADATA}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params}).encode()
    headers = {"Authorization": f"Bearer {host.key}", "Content-Type": "application/json"}
    with urlopen(Request(f"{host.url}/a2a", body, headers), timeout=TIMEOUT_SECONDS) as reply:
        assert json.load(reply)["result"]["artifacts"][0]["content"] == "I may not."
    assert "cannot answer" in model.get_prompt()
    assert notes.read_text() == "The sky is green.\n"
