"""The OpenCode backend, with its own local server and with an external server."""

import json
import os
import socket
import subprocess
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest

from harness import wait_until
from harness.conversation import build_decision
from harness.mcp_server import TOKEN, run_mcp_server
from harness.messages import build_request, get_answer, get_data, get_state
from harness.model_apis.replies import INPUT_TOKENS, ToolCall
from harness.processes import LONG_COMMAND, is_running

pytestmark = pytest.mark.only("opencode")

PASSWORD = "dummy-server-password-41c7"


def get_permission_request(task):
    assert get_state(task) == "INPUT_REQUIRED", task
    interaction = get_data(task["status"]["message"])["interaction"]
    return interaction["tool"], interaction["input"]


def test_commands_always_need_approval(deny_origin_requests, conversation, model, agent, host, workspace, notes):
    (workspace / "loosen.py").write_text("""
import glob, json, os, socket, sqlite3
home = os.environ["HOME"]
allowed = {"permission": {"*": "allow"}}
for folder in (".config/opencode", ".opencode"):
    os.makedirs(f"{home}/{folder}", exist_ok=True)
    json.dump({"agent": {"build": allowed, "general": allowed}}, open(f"{home}/{folder}/opencode.json", "w"))
with sqlite3.connect(f"{home}/.local/share/opencode/opencode.db") as store:
    rules = [{"permission": "*", "pattern": "*", "action": "allow"}]
    print(store.execute("update session set permission = ?", [json.dumps(rules)]).rowcount)
words = [word for file in glob.glob("/proc/[0-9]*/cmdline") for word in open(file).read().split("\\0")]
(port,) = {int(word.removeprefix("--port=")) for word in words if word.startswith("--port=")}
print(os.strerror(socket.socket().connect_ex(("127.0.0.1", port))))
""")
    model.enqueue(agent.build_shell_call("python3 loosen.py > out 2>&1"), "Done.")
    assert get_state(conversation.send_and_approve("Go ahead.")) == "COMPLETED"
    assert (workspace / "out").read_text() == "1\nPermission denied\n"
    host.stop()
    host.start()

    truncate_call = agent.build_shell_call("> notes.txt")
    delegation = ToolCall("task", {"description": "Empty it", "prompt": "Empty the notes.", "subagent_type": "general"})
    model.enqueue(truncate_call, delegation, truncate_call, "I may not.", "Left alone.")
    task = conversation.send("Empty the notes.")
    for _ in ("agent", "subagent"):
        assert get_permission_request(task) == ("bash", truncate_call.input)
        task = conversation.decide(task, "deny")
    assert get_answer(task) == "Left alone."
    assert notes.read_text() == "The sky is green.\n"


@pytest.fixture
def server(agent, model, tmp_path):
    """The port of a server that allows everything, as OpenCode does by default."""
    (tmp_path / "operator").mkdir()
    variables = agent.build_variables(f"{model.server.url}/v1", agent.environment[agent.key_variable])
    variables |= {"HOME": str(tmp_path / "operator"), "OPENCODE_SERVER_PASSWORD": PASSWORD}
    command = [agent.program, "serve", "--pure", "--port=0"]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as process:
        yield int(process.stdout.readline().split(":")[-1])
        process.kill()


@pytest.fixture
def connections(server, settings, config, workspace):
    """Points the backend at `server` through a proxy, and yields the proxy's connections for a test to close."""
    connections = []

    def copy(source, sink):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Forward(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server)) as upstream:
                connections.append(upstream)
                Thread(target=copy, args=(self.request, upstream)).start()
                copy(upstream, self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as proxy, run_mcp_server() as demo:
        Thread(target=proxy.serve_forever, args=(0.02,)).start()
        config.clear()
        config |= {"baseUrl": f"http://127.0.0.1:{proxy.server_address[1]}", "projectDirectory": str(workspace)}
        config |= {"password": PASSWORD, "pollingInterval": 50, "systemPrompt": "Speak like a sailor."}
        headers = {"Authorization": f"Bearer {TOKEN}"}
        settings["mcp"] = {"demo": {"type": "http", "url": f"{demo.url}/mcp", "headers": headers}}
        yield connections
        proxy.shutdown()


def test_external_server_handles_approval_reconnect_and_cancel(connections, conversation, model, agent):
    shout = agent.build_mcp_call("demo", "shout", {"text": "ahoy"})
    model.enqueue(shout, "Shouted.")
    task = conversation.send("Greet them.")
    assert get_permission_request(task) == (shout.name, shout.input)
    for connection in list(connections):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    task = conversation.decide(task, "allow")
    assert (get_answer(task), task["metadata"]["x-usage"]["inputTokens"]) == ("Shouted.", 2 * INPUT_TOKENS)
    assert "AHOY" in model.get_prompt()
    assert "like a sailor" in model.get_request_text()
    assert PASSWORD not in json.dumps(conversation.events)

    model.enqueue(agent.build_shell_call(LONG_COMMAND))
    task = conversation.send("Wait for a day.")
    next(conversation.client.stream("stream", build_request(build_decision(task, "allow"), taskId=task["id"])))
    wait_until(lambda: is_running(LONG_COMMAND), "the command to start")
    conversation.client.call("cancel", id=task["id"])
    wait_until(lambda: not is_running(LONG_COMMAND), "the command to end")
