"""Measures the host's CPU time for sampling resource limits, and the cost of a supervised system call.

tests/interop/run bench_limits.py --quiet --capture=no
"""

import ctypes
import re
import time

import pytest

from harness.clients import Client
from harness.conversation import Conversation
from harness.host import Host
from harness.seccomp import NO_NAMESPACES, call_with_profile

CONVERSATION_COUNT = 4
MEASURED_SECONDS = 20

SYSTEM_CALLS = """
import os, socket, timeit
server = socket.create_server(("127.0.0.1", 0))
def connect():
    with socket.socket() as client:
        client.connect(server.getsockname())
        server.accept()[0].close()
for name, call in {"chmod": lambda: os.chmod("calls.py", 0o644), "connect": connect}.items():
    print(f"measured {name}: {min(timeit.repeat(call, number=50, repeat=10)) / 50 * 1e6:.0f} us")
"""


def read_cpu_seconds(pid):
    clock_id = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock_id)) == 0
    return time.clock_gettime(clock_id.value)


@pytest.fixture(params=[{}, {"processMemoryMb": 0, "processCount": 0, "diskMb": 0}], ids=["default", "disabled"])
def limits(request, settings):
    settings["backends"]["agent"]["limits"] = request.param
    return request.param


@pytest.mark.only("codex")
def test_idle_cpu_time(limits, agent, conversation, host, model):
    for _ in range(CONVERSATION_COUNT):
        model.enqueue("Hello.")
        Conversation(conversation.client).send("Say hello.")
    time.sleep(5)
    start_seconds = read_cpu_seconds(host.process.pid)
    time.sleep(MEASURED_SECONDS)
    cpu_share = (read_cpu_seconds(host.process.pid) - start_seconds) / MEASURED_SECONDS
    print(f"\nmeasured host CPU with {CONVERSATION_COUNT} idle conversations, {limits=}: {cpu_share:.3%} of a core")


@pytest.mark.only("codex")
@pytest.mark.parametrize("has_namespaces", [True, False])
def test_system_call_time(tmp_path, agent, settings, driver, model, workspace, has_namespaces):
    (workspace / "calls.py").write_text(SYSTEM_CALLS)
    host = Host(tmp_path, settings, agent.environment)
    call_with_profile(NO_NAMESPACES | ({"syscalls": []} if has_namespaces else {}), host.start)
    try:
        model.enqueue(agent.build_shell_call("python3 calls.py"), "Done.")
        Conversation(Client(driver("python-1.0"), host)).send_and_approve("Measure.")
    finally:
        host.stop()
    print(f"\n{has_namespaces=}", *re.findall(r"measured \w+: \d+ us", model.get_prompt()))
