"""Features specific to the Codex backend."""

import subprocess

import pytest

from harness.messages import get_answer, get_state
from harness.model_apis.replies import ToolCall

pytestmark = pytest.mark.only("codex")


@pytest.fixture
def read_only_settings(config):
    config |= {"approvalPolicy": "never", "sandboxMode": "read-only", "skipGitRepoCheck": False}
    config["configOverrides"] = {"model_reasoning_effort": "low"}


def test_settings_take_effect(read_only_settings, conversation, model, agent, workspace, notes):
    assert get_state(conversation.send("Look.")) == "FAILED"
    assert model.server.requests == []
    subprocess.run(["git", "init", "--quiet", workspace], check=True)
    model.enqueue(agent.build_shell_call("cat notes.txt; touch new || echo unwritable"), "Looked.")
    conversation.context += "-in-git"
    assert get_answer(conversation.send("Look.")) == "Looked."
    assert "The sky is green.\ntouch" in model.get_prompt()
    assert model.server.requests[-1].body["reasoning"]["effort"] == "low"


@pytest.fixture
def default_model(config):
    del config["model"]


def test_default_model_needs_approval_and_gets_new_instructions(
    default_model, conversation, model, host, settings, config, workspace
):
    script = ToolCall("exec", {"input": 'await tools.exec_command({cmd: "touch made"})'}, {"type": "custom_tool_call"})
    model.enqueue(script, "Made.")
    task = conversation.send("Make it.")
    assert not (workspace / "made").exists()
    assert get_answer(conversation.decide(task, "allow")) == "Made."
    assert (workspace / "made").exists()

    host.stop()
    config["developerInstructions"] = "Speak like a sailor."
    host.configure(settings)
    host.start()
    model.enqueue("Aye.")
    assert get_answer(conversation.send("Well?")) == "Aye."
    assert "like a sailor" in model.get_prompt()
