import json
import re
import subprocess
from contextlib import ExitStack, closing
from functools import cache

import pytest

from harness.agents import AGENTS
from harness.clients import Client
from harness.conversation import Conversation
from harness.host import Host
from harness.scripted_model import run_scripted_model
from harness.sdks import SDKS

pytest_plugins = ["harness.jobs", "harness.recordings"]

#: The slow cells of the widest matrices, which only .ci/full runs.
FULL_ONLY_TESTS = re.compile(
    r"""test_agent_fixes_failing_test\[(?!default-(python|node|rust)-claude)
    | test_(toolchains|checkouts)\.py.*(no.namespaces|unprivileged)
    | test_languages\.py.*\[(python|js)
    | tutorial-backend""",
    re.VERBOSE,
)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(operation): only for the clients that have this operation")
    config.addinivalue_line("markers", "uses(ability): only for the coding agents that support this feature")
    config.addinivalue_line("markers", "only(*names): only for these coding agents")
    config.addinivalue_line("markers", "full: .ci/full runs it, and .ci/run does not")
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        raise pytest.UsageError("vendor programs must not reach a network: use tests/interop/run")


def select_agents(test):
    uses = {mark.args[0] for mark in test.iter_markers("uses")}
    only = test.get_closest_marker("only")
    return [agent for agent in AGENTS if not uses & agent.unsupported and (not only or agent.name in only.args)]


def pytest_generate_tests(metafunc):
    """Parametrizes `agent` and `sdk`, and `binding` with each binding that the SDK shares with the host."""
    if "agent" in metafunc.fixturenames:
        metafunc.parametrize("agent", select_agents(metafunc.definition), ids=lambda agent: agent.name)
    needs = {mark.args[0] for mark in metafunc.definition.iter_markers("needs")}
    sdks = [sdk for sdk in SDKS if not needs & sdk.unsupported]
    if "binding" in metafunc.fixturenames:
        pairs = [pytest.param(sdk, binding, id=f"{sdk.name}-{binding}") for sdk in sdks for binding in sdk.bindings]
        metafunc.parametrize(("sdk", "binding"), pairs)
    elif "sdk" in metafunc.fixturenames:
        metafunc.parametrize("sdk", sdks, ids=lambda sdk: sdk.name)


def is_full_only(item):
    """Of a scenario for more than two coding agents, .ci/run has only the first agent."""
    if "agent" in item.fixturenames:
        agents = select_agents(item)
        if len(agents) > 2 and item.callspec.params["agent"] is not agents[0]:
            return True
    return FULL_ONLY_TESTS.search(item.nodeid) is not None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if is_full_only(item):
            item.add_marker(pytest.mark.full)
        # A file's tests may share a server, so one worker runs them. A coding agent's tests share nothing.
        if "agent" not in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def driver():
    """Returns a function that gets a client's driver by name, and starts the driver on first use."""
    with ExitStack() as stack:
        starters = {sdk.name: sdk.start for sdk in SDKS}
        yield cache(lambda name: stack.enter_context(closing(starters[name]())))


@pytest.fixture
def model():
    with run_scripted_model() as model:
        yield model


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def notes(workspace):
    (workspace / "notes.txt").write_text("The sky is green.\n")
    return workspace / "notes.txt"


@pytest.fixture
def settings(agent, model, workspace):
    return {"backend": "agent", "backends": {"agent": agent.build_backend(model.server.url, workspace)}}


@pytest.fixture
def config(settings):
    """The backend's `config`. List a fixture that changes this or `settings` before `host`."""
    return settings["backends"]["agent"]["config"]


@pytest.fixture
def deny_origin_requests(settings):
    """For an agent that contacts a package index by itself, which would pause its task at a random point."""
    settings["interactions"] = {"autoAnswer": [{"match": {"tool": "a2a-host:network"}, "answer": "deny"}]}


@pytest.fixture
def host(tmp_path, agent, settings, workspace):
    # Most tests inspect the workspace after a task. Tests of clones make the workspace a repository first.
    if not (workspace / ".git").exists():
        settings.setdefault("workspace", {}).setdefault("mode", "in-place")
    with Host(tmp_path, settings, agent.environment).running() as host:
        yield host


@pytest.fixture
def conversation(driver, host):
    return Conversation(Client(driver("python-1.0"), host))
