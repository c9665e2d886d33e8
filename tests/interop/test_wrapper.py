"""a2a-wrapper's files, traces and /context, with the vendors' real programs."""

import json
import os
import shutil
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

import peers
from harness import TIMEOUT_SECONDS
from harness.host import Host
from harness.messages import list_traces
from harness.repositories import commit_all, snapshot_files

EXAMPLES = Path(__file__).parents[1] / "wrapper/configs"
KEYS = "ANTHROPIC_API_KEY GEMINI_API_KEY TRACKER_TOKEN FILES_TOKEN REVIEWER_TOKEN FIXER_KEY CI_KEY"
DIRECTORIES = {
    "WORKSPACE_DIR": "workspace",
    "DIRECTORY": "workspace",
    "DOCS_DIR": "d",
    "CACHE_DIR": "c",
    "STATE_DIR": "s",
}


def call_host(host, path, body=None):
    content = None if body is None else json.dumps(body).encode()
    request = Request(host.url + path, content, {"Authorization": f"Bearer {host.key}"})
    with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        return response.read().decode()


@pytest.fixture
def repository(workspace, notes):
    commit_all(workspace)
    return workspace


@pytest.mark.parametrize("name", ["antigravity", "claude", "codex", "copilot", "opencode"])
def test_example_is_served_unchanged(name, tmp_path, repository):
    for directory in [*DIRECTORIES.values(), "workspace/skills", "memory/skills/changelog", "bin"]:
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    (tmp_path / "memory/instructions.md").write_text("Be brief.")
    (tmp_path / "memory/skills/changelog/SKILL.md").write_text("---\nname: changelog\ndescription: Writes one.\n---\n")
    (tmp_path / "bin/files-mcp").symlink_to(shutil.which("cat"))
    programs = [peer.path("node_modules/.bin") for peer in (peers.CLAUDE, peers.CODEX, peers.COPILOT_CLI)]
    path = [tmp_path / "bin", peers.ANTIGRAVITY.path("bin"), *programs, os.environ["PATH"]]
    environment = (
        {variable: str(tmp_path / directory) for variable, directory in DIRECTORIES.items()}
        | dict.fromkeys(KEYS.split(), "dummy-key-for-tests")
        | {"WIKI_MCP_URL": "http://wiki.test/mcp", "PATH": ":".join(map(str, path))}
    )
    host = Host(tmp_path, {}, environment)
    shutil.copy(EXAMPLES / f"{name}.json", host.config)
    with host.running():
        card = json.loads(call_host(host, "/.well-known/agent-card.json"))
        assert card["name"] == json.loads(host.config.read_text())["agentCard"]["name"]
        (agent,) = json.loads(call_host(host, "/status"))["agents"].values()
        assert (agent["ready"], agent["backend"]) == (True, name)


def build_and_compare(workspace, notes, host, agent, model):
    before = snapshot_files(workspace)
    model.enqueue(
        agent.build_read_call(notes),
        agent.build_shell_call("touch stray"),
        *agent.replies_after_denial,
        "# Notes\nOn the sky.",
    )
    built = json.loads(call_host(host, "/context/build", {"prompt": "Describe the notes."}))
    assert "The sky is green." in model.get_request_text()
    assert built["context"].endswith("# Notes\nOn the sky.")
    assert call_host(host, "/context") == built["context"]
    after = snapshot_files(workspace)
    assert after.pop(Path("context.md"))[1].decode() == built["context"]
    assert after == before


def test_context_build_changes_one_file(workspace, notes, host, agent, model):
    build_and_compare(workspace, notes, host, agent, model)


@pytest.mark.only("codex")
def test_context_build_on_clone_writes_to_original(repository, host, agent, model):
    build_and_compare(repository, Path("notes.txt"), host, agent, model)


def test_edit_trace_is_uniform(conversation, agent, model, notes):
    model.enqueue(*agent.build_edit_calls(notes, "green", "blue"), "Done.")
    conversation.send_and_approve("Correct the notes.")
    (changed,) = [
        trace["changes"] for trace in list_traces(conversation.events, "decision") if trace["kind"] == "file_change"
    ]
    assert [(Path(change["path"]).name, change["kind"]) for change in changed] == [("notes.txt", "update")]
