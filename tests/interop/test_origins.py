"""Questions about blocked origins, with the probe plugin, which runs a shell script."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from harness import wait_until
from harness.clients import Address, Client
from harness.conversation import Conversation
from harness.host import BINARY, Host
from harness.messages import get_answer, get_data, get_state, get_text
from harness.mock_server import run_mock_server
from harness.package_index import PUBLIC_ADDRESS, serve_package_index

#: Prints the status of a request for each argument, all made in parallel through the proxy.
FETCH_SOURCE = """
import http.client, os, sys
from concurrent.futures import ThreadPoolExecutor

def fetch_status(url):
    connection = http.client.HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"))
    connection.request("GET", url)
    response = connection.getresponse()
    return f"{response.status} {response.reason}"

print(*ThreadPoolExecutor(8).map(fetch_status, sys.argv[1:]), sep="\\n")
"""

#: Fills the proxy's 64 slots with idle tunnels to its argument, then prints the status of a 65th, and how many
#: of the others were closed.
TUNNELS_SOURCE = """
import http.client, os, select, sys

def open_tunnel():
    connection = http.client.HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"), timeout=40)
    connection.set_tunnel(sys.argv[1])
    connection.connect()
    return connection

idle_sockets = [open_tunnel().sock for _ in range(64)]
last = open_tunnel()
last.request("GET", "/answer")
print(last.getresponse().status, len(select.select(idle_sockets, [], [], 0)[0]))
"""


def run_python(source, *arguments):
    command = ["-c", 'exec python3 -c "$@" 2>&1', "sh", source, *arguments]
    return {"data": {"action": {"run": {"program": "sh", "args": command}}}}


def fetch_package(index, count=1):
    return run_python(FETCH_SOURCE, *[f"{index.origin}/answer"] * count)


def list_blocked_notices(task):
    return [get_text(artifact) for artifact in task["artifacts"] if artifact["name"] == "network.blocked"]


@pytest.fixture
def index():
    with serve_package_index() as index:
        yield index


@pytest.fixture
def start_host(tmp_path):
    def start_host(**interactions):
        probe = {"config": {"needs": {"programs": [{"name": "sh"}]}}, "grants": {"programs": ["sh"]}}
        host = Host(tmp_path, {"backend": "probe", "backends": {"probe": probe}, "interactions": interactions}, {})
        host.copy_plugin("probe")
        return stack.enter_context(host.running())

    with ExitStack() as stack:
        yield start_host


@pytest.fixture
def open_conversation(driver):
    return lambda target: Conversation(Client(driver("python-1.0"), target))


def create_caller(host):
    command = [BINARY, "key", "new", "ann", "--data-dir", host.data]
    return Address(host.url, subprocess.check_output(command, text=True).strip())


def restart_host(host):
    host.kill()
    host.start()


def test_parallel_connections_share_one_question(start_host, open_conversation, index):
    conversation = open_conversation(start_host(autoAnswer=[{"match": {}, "answer": "allow"}]))
    task = conversation.send(fetch_package(index, 8))
    assert f"Allow connections to {index.origin}?" in get_text(task["status"]["message"])
    options = [option["optionId"] for option in get_data(task["status"]["message"])["options"]]
    assert options == ["allow", "allow_conversation", "allow_always", "deny"]
    assert get_answer(conversation.decide(task, "allow")) == "200 OK\n" * 8 + "exit 0"

    task = conversation.decide(conversation.send(fetch_package(index, 20)), "deny")
    assert get_answer(task).count("403 Forbidden") == 20
    assert ["The user refused it." in notice for notice in list_blocked_notices(task)] == [True]
    assert len(index.requested_paths) == 8


def test_conversation_approval_survives_restart(start_host, open_conversation, index):
    host = start_host()
    conversation = open_conversation(host)
    task = conversation.send(fetch_package(index))
    assert get_answer(conversation.send("conversation", taskId=task["id"])).startswith("200")
    restart_host(host)
    assert get_answer(conversation.send(fetch_package(index))).startswith("200")
    assert get_state(open_conversation(host).send(fetch_package(index))) == "INPUT_REQUIRED"
    with serve_package_index() as other_index:
        assert get_state(conversation.send(fetch_package(other_index))) == "INPUT_REQUIRED"


def test_only_operator_grants_origin_permanently(start_host, open_conversation, index):
    host = start_host()
    denied = open_conversation(create_caller(host)).send(fetch_package(index))
    (notice,) = list_blocked_notices(denied)
    assert notice.startswith(f"{index.origin} is not a granted origin. Only an operator")
    assert "plugin grant" in notice
    assert get_answer(denied).startswith(f"403 Forbidden by a2a-host: {notice}")

    conversation = open_conversation(host)
    task = conversation.send(fetch_package(index))
    restart_host(host)
    assert get_answer(conversation.decide(task, "allow_always")).endswith("200 OK\nexit 0")
    restart_host(host)
    assert get_answer(open_conversation(host).send(fetch_package(index))).startswith("200")

    grants_file = host.data / "origins.json"
    assert [grant["origin"] for grant in json.loads(grants_file.read_text())] == [index.origin]
    grants_file.write_text("[]")
    assert get_state(conversation.send(fetch_package(index))) == "INPUT_REQUIRED"


def test_late_answer_applies_to_retry(start_host, open_conversation, index):
    conversation = open_conversation(start_host(originHoldMs=100))
    task = conversation.send(fetch_package(index))
    wait_until(lambda: "has not answered" in get_answer(conversation.client.call("get", id=task["id"])), "the refusal")
    task = conversation.decide(task, "allow")
    assert get_state(task) == "COMPLETED"
    assert get_answer(task).endswith("200 OK\nexit 0")


@pytest.mark.parametrize(
    "interactions", [{"mode": "auto"}, {"autoAnswer": [{"match": {"tool": "a2a-host:network"}, "answer": "deny"}]}]
)
def test_settings_disable_question(start_host, open_conversation, index, interactions):
    task = open_conversation(start_host(**interactions)).send(fetch_package(index))
    assert (get_state(task), get_answer(task)[:3], len(list_blocked_notices(task))) == ("COMPLETED", "403", 1)


def test_loopback_origin_is_never_offered(start_host, open_conversation):
    with run_mock_server() as server:
        task = open_conversation(start_host()).send(run_python(FETCH_SOURCE, server.url))
        assert "It is not public" in get_answer(task)
        assert server.requests == []


def test_approval_excludes_host_port(start_host, open_conversation):
    host = start_host()
    conversation = open_conversation(host)
    task = conversation.send(run_python(FETCH_SOURCE, f"http://{PUBLIC_ADDRESS}:{host.port}/health"))
    assert "this host's own endpoint" in get_answer(conversation.decide(task, "allow"))


def test_65th_tunnel_evicts_one_idle_tunnel(start_host, open_conversation, index):
    conversation = open_conversation(start_host())
    task = conversation.send(run_python(TUNNELS_SOURCE, index.origin.removeprefix("http://")))
    assert get_answer(conversation.decide(task, "allow")) == "200 1\nexit 0"
