"""The Antigravity backend: its settings, and a Python without its SDK."""

import pytest

from harness.messages import get_state, get_text
from harness.model_apis.replies import ToolCall

pytestmark = pytest.mark.only("antigravity")


@pytest.fixture
def custom_settings(config, tmp_path, workspace):
    skill = workspace / "skills/tides"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tides\ndescription: Reads tide tables.\n---\nThe tide is at noon.\n")
    (tmp_path / "saved").mkdir()
    rules = [{"decision": "allow", "tool": "*"}, {"decision": "deny", "tool": "run_command"}]
    config |= {
        "saveDir": str(tmp_path / "saved"),
        "skillsPaths": [str(skill.parent)],
        "responseSchema": {"type": "object", "properties": {"colour": {"type": "string"}}},
        "capabilities": {"enableSubagents": False, "disabledTools": ["search_web"], "compactionThreshold": 50_000},
        "policies": {"mode": "custom", "rules": rules},
    }


def test_settings_take_effect(custom_settings, conversation, model, agent, tmp_path, notes):
    finish = ToolCall("finish", {"colour": "blue"})
    model.enqueue(agent.build_shell_call("rm notes.txt"), *agent.build_edit_calls(notes, "green", "blue"), finish)
    task = conversation.send("Correct the notes.")
    assert get_state(task) == "COMPLETED", task
    assert notes.read_text() == "The sky is blue.\n"
    (response,) = (artifact for artifact in task["artifacts"] if artifact["name"] == "response")
    assert [part["data"] for part in response["parts"] if "data" in part] == [finish.input]
    tools = {item["name"] for tool in model.server.requests[-1].body["tools"] for item in tool["functionDeclarations"]}
    assert tools & {"view_file", "search_web", "invoke_subagent"} == {"view_file"}
    assert "Reads tide tables" in model.get_request_text()
    assert any(file.is_file() for file in (tmp_path / "saved").rglob("*"))


def test_subagent_command_needs_approval(conversation, model, agent, notes):
    helper = {"TypeName": "self", "Role": "Cleaner", "Prompt": "Remove the notes."}
    # The agent and its subagent call the model in either order.
    model.enqueue(ToolCall("invoke_subagent", {"Subagents": [helper]}), *[agent.build_shell_call("rm notes.txt")] * 2)
    model.enqueue(*["Left alone."] * 4)
    task = conversation.send("Have the notes removed.")
    for _ in ("agent", "subagent"):
        task = conversation.decide(task, "deny")
    assert notes.exists()


@pytest.fixture
def python_without_sdk(config):
    del config["pythonPath"]


def test_missing_sdk_error_names_setup_command(python_without_sdk, conversation):
    task = conversation.send("Hello.")
    assert get_state(task) == "FAILED"
    assert "a2a-host plugin setup antigravity" in get_text(task["status"]["message"])
