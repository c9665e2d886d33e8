"""Features specific to the Copilot backend."""

import json

import pytest

import peers
from harness.messages import get_answer
from harness.model_apis.replies import ToolCall

pytestmark = pytest.mark.only("copilot")


@pytest.fixture
def persona(config, agent, model):
    del config["provider"]
    capabilities = {"type": "chat", "family": "scripted", "supports": {"streaming": True, "tool_calls": True}}
    listed = {"id": config["model"], "name": "Scripted", "model_picker_enabled": True}
    model.catalog = {"data": [listed | {"capabilities": capabilities | {"limits": {"max_prompt_tokens": 100_000}}}]}
    config |= {"githubToken": agent.key, "baseUrl": f"{model.server.url}/v1"}
    config["cliPath"] = str(peers.COPILOT_CLI.path("node_modules/.bin/copilot"))
    config |= {"systemPrompt": "Speak like a sailor.", "systemPromptMode": "replace"}
    config["customAgents"] = [{"name": "lookout", "description": "Watches the horizon.", "prompt": "Report all sails."}]


def test_full_cli_accepts_token_prompt_and_custom_agent(persona, conversation, model, agent, workspace):
    task = {"name": "watch", "agent_type": "lookout", "description": "Watch", "prompt": "See anything?", "mode": "sync"}
    model.enqueue(ToolCall("task", task), agent.build_shell_call("touch sighted"), "Two sails.", "Two ships, captain.")
    paused = conversation.send("Ask the lookout.")
    assert not (workspace / "sighted").exists()
    assert get_answer(conversation.decide(paused, "allow")) == "Two ships, captain."
    assert (workspace / "sighted").exists()
    assert "Report all sails." in json.dumps(model.server.requests[-2].body)
    assert "Two sails." in model.get_prompt()
    instructions, _sandbox = model.server.requests[-1].body["messages"][0]["content"].split("\n\n# Your sandbox\n")
    assert instructions.endswith("Speak like a sailor.")
