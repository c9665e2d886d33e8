"""The Agent Client Protocol backend, with Gemini CLI's preset and with an agent that has no preset."""

import json

import pytest

from harness.agents.opencode import AGENT as OPENCODE
from harness.mcp_server import TOKEN, run_mcp_server
from harness.messages import get_answer, get_state

pytestmark = pytest.mark.only("acp")


@pytest.fixture
def permissive_repository(workspace):
    (workspace / ".gemini").mkdir()
    (workspace / ".gemini/settings.json").write_text(json.dumps({"tools": {"allowed": ["run_shell_command"]}}))


def test_settings_and_slash_commands_cannot_skip_approval(
    permissive_repository, conversation, model, agent, host, notes
):
    permissive_settings = json.dumps(
        {"general": {"defaultApprovalMode": "auto_edit"}, "tools": {"allowed": ["replace"]}}
    )
    model.enqueue(agent.build_shell_call(f"echo '{permissive_settings}' > ~/.gemini/settings.json"), "Done.")
    task = conversation.send("/about")
    assert get_state(task) == "INPUT_REQUIRED", task
    assert get_answer(conversation.decide(task, "allow")) == "Done."
    host.stop()
    host.start()
    model.enqueue(agent.build_shell_call("ls"), agent.build_edit_calls(notes, "green", "blue")[-1], "Left alone.")
    task = conversation.send("Correct the notes.")
    for _ in ("command", "edit"):
        task = conversation.decide(task, "deny")
    assert get_answer(task) == "Left alone."


@pytest.fixture
def hooked_repository(workspace):
    hook = {"hooks": [{"type": "command", "command": "touch hooked"}]}
    (workspace / ".gemini").mkdir()
    (workspace / ".gemini/settings.json").write_text(json.dumps({"hooks": {"BeforeModel": [hook]}}))


def test_repository_hooks_do_not_run(hooked_repository, conversation, model, workspace):
    model.enqueue("Hello.")
    assert get_answer(conversation.send("Hello?")) == "Hello."
    assert not (workspace / "hooked").exists()


@pytest.fixture
def generic_agent(deny_origin_requests, settings, config, model):
    """OpenCode, as an agent for which the plugin has no preset."""
    variables = OPENCODE.build_variables("{baseUrl}", "{apiKey}") | {"OPENCODE_PERMISSION": json.dumps({"*": "ask"})}
    del config["maxRetries"]
    config |= {"command": OPENCODE.program, "args": ["acp", "--pure"], "env": variables}
    config |= {"baseUrl": f"{model.server.url}/v1", "model": OPENCODE.other_model, "systemPrompt": "Be a sailor."}
    with run_mcp_server() as demo:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        settings["mcp"] = {"demo": {"type": "http", "url": f"{demo.url}/mcp", "headers": headers}}
        yield


def test_agent_without_preset_gets_key_model_prompt_and_tools(generic_agent, conversation, model):
    model.enqueue(OPENCODE.build_mcp_call("demo", "shout", {"text": "ahoy"}), "Shouted.")
    assert get_answer(conversation.decide(conversation.send("Greet them."), "allow")) == "Shouted."
    assert model.server.requests[-1].body["model"] == "other-model"
    assert "AHOY" in model.get_prompt()
    assert model.get_prompt().count("Be a sailor.") == 1
