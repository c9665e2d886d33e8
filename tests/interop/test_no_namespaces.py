"""Coding agents where user namespaces are denied, and under the seccomp profile that allows them."""

import json
import subprocess
from pathlib import Path

import pytest

from harness.clients import Client
from harness.conversation import Conversation
from harness.host import BINARY, Host
from harness.messages import get_state
from harness.mock_server import run_mock_server
from harness.repositories import commit_all, list_changed_files
from harness.seccomp import NO_NAMESPACES, call_with_profile

SHIPPED_PROFILE = json.loads((Path(__file__).parents[2] / "packaging/a2a-host.seccomp.json").read_text())

SUITE = """
import http.server, os, socket, sys, tempfile, threading, urllib.request

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("served:", urllib.request.urlopen(f"http://localhost:{server.server_port}/notes.txt").read().decode())
print("other service reachable:", socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0)
with tempfile.NamedTemporaryFile() as file:
    os.chmod(file.name, 0o640)
    print("temporary mode:", oct(os.stat(file.name).st_mode))
master, slave = os.openpty()
os.write(slave, b"echoed")
print("terminal:", os.read(master, 9).decode())
print("own process list:", len([name for name in os.listdir("/proc") if name == sys.argv[2]]) == 0)
"""


def run_suite(profile, tmp_path, agent, settings, driver, model, workspace):
    """Makes the agent run a test suite and edit a file, and returns the model's final prompt."""
    (workspace / "suite.py").write_text(SUITE)
    commit_all(workspace)
    host = Host(tmp_path, settings, agent.environment)
    call_with_profile(profile, host.start)
    try:
        with run_mock_server() as other:
            command = f"python3 suite.py {other.url.rpartition(':')[2]} {host.process.pid}"
            model.enqueue(agent.build_shell_call(f"{command} && sed -i s/green/blue/ notes.txt"), "Done.")
            task = Conversation(Client(driver("python-1.0"), host)).send_and_approve("Run the tests.")
    finally:
        host.stop()
    prompt = model.get_prompt()
    for line in ("served: The sky is green.", "reachable: False", "temporary mode: 0o100640", "terminal: echoed"):
        assert line in prompt
    assert (get_state(task), list_changed_files(task)) == ("COMPLETED", ["notes.txt"])
    return prompt


def test_suite_runs_without_namespaces(tmp_path, agent, settings, driver, model, workspace, notes):
    assert "own process list: False" in run_suite(NO_NAMESPACES, tmp_path, agent, settings, driver, model, workspace)


@pytest.mark.only("claude")
def test_shipped_seccomp_profile_allows_namespaces(tmp_path, agent, settings, driver, model, workspace, notes):
    assert "own process list: True" in run_suite(SHIPPED_PROFILE, tmp_path, agent, settings, driver, model, workspace)


def test_check_suggests_profiles_only_without_namespaces(tmp_path):
    def run_check():
        command = [BINARY, "check", "--data-dir", tmp_path / "data"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    denied, allowed = (call_with_profile(profile, run_check) for profile in (NO_NAMESPACES, SHIPPED_PROFILE))
    assert "packaging/a2a-host.apparmor" in denied
    assert "packaging/a2a-host.seccomp.json" in denied
    assert "in private namespaces" in allowed
    assert "packaging/" not in allowed
