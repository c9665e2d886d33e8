"""Real coding agents under `always`, and with a package index that is not granted."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness import wait_until
from harness.clients import NODE
from harness.messages import get_data, get_state, get_text, list_traces
from harness.model_apis.replies import ToolCall
from harness.package_index import create_tls_context, serve_package_index
from harness.repositories import commit_all, list_changed_files

BUGGY_MODULES = {"add": "a - b", "subtract": "b - a", "multiply": "a + b", "divide": "b / a"}
FIXES = {"add": "a + b", "subtract": "a - b", "multiply": "a * b", "divide": "a / b"}
TEST_SOURCE = """
const expected = { add: 8, subtract: 4, multiply: 12, divide: 3 };
const failed = Object.keys(expected).filter((name) => require(`./src/${name}.js`)(6, 2) !== expected[name]);
console.log(`failure count: ${failed.length}`);
process.exitCode = failed.length ? 1 : 0;
"""


@pytest.fixture
def project(workspace):
    (workspace / "src").mkdir()
    for name, expression in BUGGY_MODULES.items():
        (workspace / f"src/{name}.js").write_text(f"module.exports = (a, b) => {expression};\n")
    (workspace / "test.js").write_text(TEST_SOURCE)
    scripts = {"test": "node test.js", "lint": "node --check test.js"}
    (workspace / "package.json").write_text(json.dumps({"name": "calculator", "scripts": scripts}))
    (workspace / ".gitignore").write_text("node_modules\n")
    return workspace


@pytest.fixture
def repository(project):
    commit_all(project)
    return project


@pytest.fixture
def index(tmp_path, project):
    with serve_package_index(create_tls_context(tmp_path)) as index:
        shutil.copy(tmp_path / "index.crt", project)
        yield index


@pytest.fixture
def in_place(settings):
    settings["workspace"] = {"mode": "in-place"}


@pytest.fixture
def auto_approval(settings):
    settings["interactions"] = {"autoAnswer": [{"match": {"kind": "permission"}, "answer": "allow"}]}


def list_fix_calls(agent, repository: Path, name: str) -> list[ToolCall]:
    """One read and one edit, whichever tools the agent has for them."""
    file = repository / f"src/{name}.js"
    return [agent.build_read_call(file), agent.build_edit_calls(file, BUGGY_MODULES[name], FIXES[name])[-1]]


def remove_prefix(call: ToolCall, directory: Path) -> ToolCall:
    """Makes the call's paths relative, so that they hold wherever the clone is mounted."""
    return replace(call, input=json.loads(json.dumps(call.input).replace(f"{directory}/", "")))


def get_labels(task):
    return {option["optionId"]: option["label"] for option in get_data(task["status"]["message"])["options"]}


def build_npm_install(index):
    return f"PATH={Path(NODE).parent}:$PATH npm install answer --registry {index.origin} --cafile index.crt"


@pytest.mark.only("claude", "codex")
def test_job_of_25_calls_needs_at_most_5_answers(repository, conversation, model, agent, host):
    build_shell_call = agent.build_shell_call
    calls = [
        build_shell_call("ls -la"),
        build_shell_call("git status --short"),
        build_shell_call("git log --oneline -5"),
        agent.build_read_call(repository / "package.json"),
        build_shell_call("npm test"),
        build_shell_call("grep -rn 'module.exports' src"),
        build_shell_call("sed -n '1,40p' test.js"),
        *list_fix_calls(agent, repository, "add"),
        build_shell_call("npm test 2>&1 | tail -20"),
        build_shell_call("find . -name '*.js' -not -path './node_modules/*'"),
        *list_fix_calls(agent, repository, "subtract"),
        *list_fix_calls(agent, repository, "multiply"),
        build_shell_call("cd . && npm test -- --verbose"),
        *list_fix_calls(agent, repository, "divide"),
        build_shell_call("npm run lint"),
        build_shell_call("wc -l src/*.js"),
        build_shell_call("git diff"),
        build_shell_call("git add src/add.js src/subtract.js"),
        build_shell_call("git add -A && git status"),
        build_shell_call("npm run lint --silent"),
        build_shell_call("npm test"),
    ]
    assert len(calls) == 25
    model.enqueue(*(remove_prefix(call, repository) for call in calls), "Fixed.")
    labels = []
    task = conversation.send("Fix the failing tests.")
    while get_state(task) == "INPUT_REQUIRED":
        labels.append(get_labels(task)["allow_always"])
        task = conversation.decide(task, "allow_always")
    print(*labels, sep="\n")
    assert get_state(task) == "COMPLETED", task
    assert len(labels) <= 5
    assert "Allow commands that start with `npm test` for this conversation" in labels
    assert sum(label.startswith("Allow all edits in /") for label in labels) == 1
    assert len(list_traces(conversation.events, "mcp")) == 25
    assert list_changed_files(task) == sorted(f"src/{name}.js" for name in FIXES)
    assert model.get_prompt().rindex("failure count: 0") > model.get_prompt().rindex("failure count: 4")

    host.kill()
    host.start()
    model.enqueue(build_shell_call("npm test"), build_shell_call("npm test && rm -rf src"), "Refused.")
    task = conversation.send("Test it again.")
    assert "rm -rf src" in get_text(task["status"]["message"])
    assert list(get_labels(task)) == ["allow", "deny"]
    assert list_changed_files(conversation.decide(task, "deny")) == []


def test_always_covers_commands_and_edits(project, in_place, conversation, model, agent):
    calls = [agent.build_shell_call("mkdir first"), agent.build_shell_call("mkdir second")]
    for name in ("add", "subtract"):
        calls += agent.build_edit_calls(project / f"src/{name}.js", BUGGY_MODULES[name], FIXES[name])
    model.enqueue(*calls, "Done.")
    task = conversation.send("Go ahead.")
    for scope in ("commands that start with `mkdir`", f"all edits in {project}"):
        assert f'"always" to allow {scope} for this conversation' in get_text(task["status"]["message"])
        task = conversation.send("always", taskId=task["id"])
    assert get_state(task) == "COMPLETED", task
    assert (project / "second").is_dir()
    assert FIXES["subtract"] in (project / "src/subtract.js").read_text()
    assert "network.blocked" not in [artifact["name"] for artifact in task["artifacts"]]


@pytest.mark.only("claude", "codex")
def test_dependency_install_needs_one_origin_approval(index, repository, auto_approval, conversation, model, agent):
    pip = 'python3 -m venv "$TMPDIR/venv" && "$TMPDIR/venv/bin/pip"'
    install_wheel = f"{pip} install answer --target vendor -i {index.origin}/simple --cert index.crt"
    model.enqueue(
        agent.build_shell_call(build_npm_install(index)),
        agent.build_shell_call(install_wheel),
        agent.build_shell_call("""node -p '"npm: " + require("answer")'"""),
        agent.build_shell_call("""cd vendor && python3 -c 'import answer; print("pip:", answer.VALUE)'"""),
        "Added.",
    )
    task = conversation.send("Add the package answer.")
    assert get_data(task["status"]["message"])["interaction"]["input"] == {"origin": index.origin}
    assert index.requested_paths == []
    task = conversation.decide(task, "allow")
    assert get_state(task) == "COMPLETED", task
    assert "npm: 42" in model.get_prompt()
    assert "pip: 42" in model.get_prompt()
    assert {"package.json", "package-lock.json"} <= set(list_changed_files(task))


@pytest.mark.only("claude", "codex")
def test_denied_origin_fails_npm_immediately(index, auto_approval, conversation, model, agent, host):
    model.enqueue(agent.build_shell_call(build_npm_install(index)), "Blocked.")
    task = conversation.decide(conversation.send("Add the package answer."), "deny")
    assert get_state(task) == "COMPLETED", task
    (notice,) = (get_text(artifact) for artifact in task["artifacts"] if artifact["name"] == "network.blocked")
    for output in (notice, model.get_prompt()):
        assert f"{index.origin} is not a granted origin" in output
        assert "backends.agent.grants.http" in output
    assert host.log.read_text().count(f"denied http={index.origin}") <= 3
    assert index.requested_paths == []


@pytest.fixture
def no_hold(auto_approval, settings):
    settings["interactions"]["originHoldMs"] = 0


@pytest.mark.only("claude")
def test_late_origin_approval_resumes_agent(index, no_hold, in_place, project, conversation, model, agent):
    install = agent.build_shell_call(build_npm_install(index))
    model.enqueue(install, "Waiting for the approval.", install, "Added.")
    task = conversation.send("Add the package answer.")
    wait_until(lambda: len(model.script) == 2, "the agent to end its turn")
    assert "has not answered yet" in model.get_prompt()
    assert get_state(conversation.decide(task, "allow")) == "COMPLETED"
    assert f'approved connections to "{index.origin}"' in model.get_prompt()
    assert (project / "node_modules/answer/index.js").exists()
