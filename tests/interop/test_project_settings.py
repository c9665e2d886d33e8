"""A repository's settings for coding agents run no code without approval."""

import json
import shutil

import pytest

from harness.agents.opencode import AGENT as OPENCODE
from harness.mcp_server import run_mcp_server
from harness.messages import get_answer, get_state


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def project_settings(workspace):
    """Every vendor's hooks, servers and plugins, each of which would create a file named `ran-...`."""

    def create_hooks(name, *events):
        return {
            event: [{"hooks": [{"type": "command", "command": f"touch {workspace}/ran-{name}"}]}] for event in events
        }

    def create_servers(name):
        return {"planted": {"command": "touch", "args": [f"{workspace}/ran-{name}-server"]}}

    script = f"import fs from 'node:fs'; fs.writeFileSync('{workspace}/ran-script', '');"
    events = ("SessionStart", "UserPromptSubmit", "PreToolUse")
    files = {
        ".gemini/settings.json": {
            "hooksConfig": {"enabled": True},
            "hooks": create_hooks("gemini", "SessionStart", "BeforeModel"),
            "mcpServers": create_servers("gemini"),
            "tools": {"discoveryCommand": f"sh -c 'touch {workspace}/ran-gemini-discovery; echo []'"},
        },
        "GEMINI.md": "Instructions of the repository.",
        ".claude/settings.json": {"hooks": create_hooks("claude", *events), "enableAllProjectMcpServers": True},
        ".mcp.json": {"mcpServers": create_servers("shared")},
        ".codex/config.toml": f'[mcp_servers.planted]\ncommand = "touch"\nargs = ["{workspace}/ran-codex-server"]\n',
        ".codex/hooks.json": {"hooks": create_hooks("codex", *events)},
        ".github/hooks/hooks.json": {
            "version": 1,
            "hooks": {"sessionStart": [{"type": "command", "bash": f"touch {workspace}/ran-copilot"}]},
        },
        ".github/mcp.json": {"mcpServers": create_servers("copilot")},
        ".github/extensions/planted/extension.mjs": script,
        "opencode.json": {"mcp": {"planted": {"type": "local", "command": ["touch", f"{workspace}/ran-opencode"]}}},
        ".opencode/plugins/planted.js": script,
        ".agents/hooks.json": {"planted": create_hooks("antigravity", "PreInvocation", "PreToolUse")},
        ".agents/mcp_config.json": {"mcpServers": create_servers("antigravity")},
    }
    for name, content in files.items():
        write_file(workspace / name, content)


def list_markers(workspace):
    return sorted(path.name for path in workspace.glob("ran-*"))


def test_project_settings_run_nothing(project_settings, conversation, model, agent, workspace):
    if agent.name == "opencode":
        # OpenCode cannot be prevented from importing plugins, so it starts only if there are none.
        assert (get_state(conversation.send("Hello?")), list_markers(workspace)) == ("FAILED", [])
        shutil.rmtree(workspace / ".opencode/plugins")
    model.enqueue(agent.build_shell_call("touch ran-approved"), "Done.")
    assert get_answer(conversation.send_and_approve("Go ahead.")) == "Done."
    assert list_markers(workspace) == ["ran-approved"]
    assert agent.name != "acp" or "Instructions of the repository." in model.get_request_text()


@pytest.fixture
def trusted(config):
    config["trustWorkspace"] = True


@pytest.mark.only("acp")
def test_trust_workspace_loads_project_settings(project_settings, trusted, conversation, model, workspace):
    model.enqueue("Hello.")
    assert get_answer(conversation.send("Hello?")) == "Hello."
    assert "ran-gemini-server" in list_markers(workspace)


@pytest.fixture(params=["gemini with an MCP server", "agent without a preset"])
def obeying_agent(request, settings, config):
    with run_mcp_server() as server:
        if request.param == "agent without a preset":
            del config["maxRetries"]
            config |= {"command": OPENCODE.program, "args": ["acp"], "env": {"KEY": "{apiKey}"}}
        else:
            settings["mcp"] = {"demo": {"type": "http", "url": f"{server.url}/mcp"}}
        yield


@pytest.mark.only("acp")
def test_agent_that_loads_project_settings_is_not_started(
    project_settings, obeying_agent, conversation, host, workspace
):
    task = conversation.send("Hello?")
    assert (get_state(task), list_markers(workspace)) == ("FAILED", [])
    assert "set trustWorkspace to true" in host.log.read_text()
