"""Sub-agents and local MCP servers, as real coding agents use them."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import peers
from harness.agents import codex
from harness.host import Host
from harness.messages import get_answer, get_data, get_state
from harness.processes import list_command_lines
from harness.scripted_model import run_scripted_model

SERVERS = Path(__file__).parent / "servers"
HOST_TOOLS = "a2a-subagents"
LOCAL_TOKEN = "dummy-local-token-41c7"


def build_sub_agent(name, url, **fields):
    return {"name": name, "agentCardUrl": url, **fields}


def run_second_host(tmp_path, settings, environment):
    (tmp_path / "second").mkdir()
    return Host(tmp_path / "second", settings, environment).running()


@pytest.fixture
def call_tool(conversation, model, agent):
    """Returns a function that makes the model call one of the host's tools, and returns the tool result."""

    def call_tool(tool, **arguments):
        model.enqueue(agent.build_mcp_call(HOST_TOOLS, tool, arguments), "Done.")
        assert get_answer(conversation.send_and_approve("Go on.")) == "Done."
        return model.get_prompt().rsplit(tool, 1)[-1]

    return call_tool


@pytest.fixture
def coder(tmp_path, settings):
    """A second agent, which runs Codex. Yields its model and its workspace."""
    tree = tmp_path / "tree"
    tree.mkdir()
    with run_scripted_model() as model:
        backends = {"coder": codex.AGENT.build_backend(model.server.url, tree)}
        coder_settings = {"backends": backends, "workspace": {"mode": "in-place"}}
        with run_second_host(tmp_path, coder_settings, codex.AGENT.environment) as host:
            auth = {"mode": "bearer", "token": host.key}
            settings["subAgents"] = {
                "agents": [build_sub_agent("coder", host.url, auth=auth)],
                "options": {"syncBudgetMs": 0},
            }
            yield model, tree


@pytest.fixture(params=["artifact", "structured", "compact", "raw"])
def mode(request, tmp_path, settings):
    with run_second_host(tmp_path, {"backend": "echo"}, {}) as host:
        echo = build_sub_agent("echo", host.url, auth={"mode": "bearer", "token": host.key})
        settings["subAgents"] = {"agents": [echo], "options": {"responseMode": request.param}}
        yield request.param


@pytest.fixture
def echo(tmp_path, settings):
    with run_second_host(tmp_path, {"backends": {"echo": {"config": {"delayMs": 50}}}}, {}) as host:
        settings["subAgents"] = {
            "agents": [build_sub_agent("echo", host.url, auth={"mode": "bearer", "token": host.key})]
        }
        yield


@pytest.fixture(params=[peers.PYTHON_1_0, peers.PYTHON_0_3], ids=lambda peer: peer.name)
def painters(request, settings):
    """One sub-agent for each binding of an official server."""
    script = SERVERS / (re.sub(r"\W", "_", request.param.name) + ".py")
    with subprocess.Popen([request.param.path("bin/python"), script], stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        agents = [build_sub_agent("rpc", f"{url}/JSONRPC"), build_sub_agent("rest", f"{url}/HTTP+JSON")]
        settings["subAgents"] = {"agents": agents, "options": {"probeTimeoutMs": 60_000}}
        yield [agent["name"] for agent in agents]
        server.kill()


@pytest.fixture
def local_server(settings):
    server = {"type": "stdio", "command": "python3", "args": [str(SERVERS / "stdio_mcp.py")]}
    settings["mcp"] = {"local": server | {"env": {"LOCAL_TOKEN": LOCAL_TOKEN}, "enabledTools": ["tell"]}}


@pytest.mark.only("claude")
def test_delegates_to_codex_agent(coder, conversation, model, agent):
    coder_model, tree = coder
    coder_model.enqueue(
        codex.AGENT.build_shell_call("python3 -c 'print(6 * 7)' | tee result.txt"), "The result is forty-two."
    )
    model.enqueue(
        agent.build_mcp_call(HOST_TOOLS, "coder__message", {"message": "Work out six times seven."}), "Codex says 42."
    )
    task = conversation.decide(conversation.send("Ask the coder."), "allow")

    assert get_data(task["status"]["message"])["interaction"]["tool"].startswith("coder/")
    assert not (tree / "result.txt").exists()
    task = conversation.decide(task, "allow")
    assert (get_state(task), get_answer(task)) == ("COMPLETED", "Codex says 42.")
    assert (tree / "result.txt").read_text() == "42\n"
    assert "Work out six times seven." in coder_model.get_prompt()
    assert "The result is forty-two." in model.get_prompt()


@pytest.mark.only("claude")
def test_calls_official_server(painters, call_tool):
    for name in painters:
        question = call_tool(f"{name}__paint", message="Paint the fence.")
        assert "Which colour?" in question
        result = call_tool(f"{name}__paint", message="blue", taskId=re.search(r"taskId: (\S+)", question)[1])
        assert "Painted blue." in result
        assert '{"dry":"no"}' in result

        session = re.search(r"sessionId: (\S+)", result)[1]
        again = call_tool(f"{name}__paint", message="Once more.", sessionId=session)
        canceled = call_tool("task_cancel", taskId=re.search(r"taskId: (\S+)", again)[1])
        assert f"[canceled] sessionId: {session}" in canceled


@pytest.mark.only("claude")
def test_response_modes_reach_model(mode, call_tool):
    # The prompt also contains the call's input, so the second occurrence is the answer.
    tool_result = call_tool("echo__message", message="Ahoy")
    assert tool_result.count("Ahoy") - 1 == (mode != "compact"), tool_result
    assert "[completed] sessionId: echo." in tool_result
    assert ('"artifactId":"response"' in tool_result) == (mode in ("structured", "raw")), tool_result
    assert ('"status":"completed"' in tool_result) == (mode == "structured"), tool_result


def test_every_agent_calls_sub_agent(echo, call_tool):
    assert "[completed] sessionId: echo." in call_tool("echo__message", message="Ahoy")


@pytest.mark.only("claude")
def test_local_server_is_confined_and_filtered(local_server, conversation, model, agent):
    model.enqueue(agent.build_mcp_call("local", "tell", {}), "Told.")
    assert get_answer(conversation.send_and_approve("Tell me.")) == "Told."
    assert LOCAL_TOKEN in model.get_prompt()
    assert "Can tell the word" in model.get_request_text()
    assert "Can spoil the word" not in model.get_request_text()
    assert LOCAL_TOKEN not in json.dumps([conversation.events, list(list_command_lines())])


@pytest.fixture
def long_skill(tmp_path, settings):
    card = {"skills": [{"id": "summarize-" + "x" * 50, "name": "Long", "description": "Has a long id."}]}
    with run_second_host(tmp_path, {"backend": "echo", "agentCard": card}, {}) as host:
        settings["subAgents"] = {
            "agents": [build_sub_agent("echo", host.url, auth={"mode": "bearer", "token": host.key})]
        }
        yield


@pytest.mark.only("claude", "opencode")
def test_long_skill_id_fits_tool_name_limit(long_skill, conversation, model, agent):
    model.enqueue("Hello.")
    conversation.send("Hello?")
    names = [name for name in model.get_request_text().splitlines() if re.fullmatch(r"\S*echo__summarize\S*", name)]
    assert names
    assert max(map(len, names)) <= 64
