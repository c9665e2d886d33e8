"""Times turns through the host against the same program driven directly. The model answers at once.

tests/interop/run bench_agents.py --quiet
"""

import json
import os
import socket
import subprocess
import time
from collections import defaultdict
from contextlib import closing
from itertools import takewhile
from math import sqrt
from statistics import median
from uuid import uuid4

import pytest

from harness import TIMEOUT_SECONDS, wait_until
from harness.messages import build_request, get_answer
from harness.repositories import commit_all
from harness.scripted_model import KEY

#: The variance of a turn exceeds the host's overhead, so the measurement needs hundreds of turns.
CONVERSATION_COUNT = 40
FOLLOW_UP_COUNT = 10
PROMPT, REPLY = "Say hello.", "Hello."
#: A spare instance's program is still starting when the host logs that the spare is ready.
SETTLE_SECONDS = 2


class Program:
    """A vendor's program on pipes, with those of the plugin's settings that affect its speed."""

    def __init__(self, command, variables, workspace, home):
        (home / "tmp").mkdir(parents=True)
        environment = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home / "tmp"} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, cwd=workspace, env=environment, text=True, **pipes)

    def write(self, **line):
        print(json.dumps(line), file=self.process.stdin, flush=True)

    def read_until(self, key, value):
        return next(line for line in map(json.loads, self.process.stdout) if line.get(key) == value)

    def close(self):
        self.process.communicate(timeout=TIMEOUT_SECONDS)


class Claude(Program):
    def __init__(self, config, *directories):
        flags = """--print --input-format=stream-json --output-format=stream-json --verbose --include-partial-messages
            --permission-prompt-tool=stdio --strict-mcp-config --setting-sources= --permission-mode=default
            --system-prompt-snapshot=off"""
        variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": config["baseUrl"], "ENABLE_TOOL_SEARCH": "false"}
        variables |= {f"CLAUDE_CODE_DISABLE_{name}": "1" for name in ("NONESSENTIAL_TRAFFIC", "BACKGROUND_TASKS")}
        super().__init__([config["executablePathOverride"], *flags.split()], variables, *directories)

    def send(self):
        self.write(type="user", message={"role": "user", "content": PROMPT}, client_composed=True)
        return self.read_until("type", "result")["result"]


class Codex(Program):
    def __init__(self, config, *directories):
        features = "plugins apps hooks shell_snapshot skill_mcp_dependency_install unified_exec_tty multi_agent goals"
        flags = [f"--disable={name}" for name in features.split()]
        flags += ["--config=analytics.enabled=false", "--config=feedback.enabled=false"]
        super().__init__([config["codexPathOverride"], "app-server", *flags], {"MODEL_KEY": KEY}, *directories)
        provider = {"name": "bench", "base_url": config["baseUrl"], "wire_api": "responses", "env_key": "MODEL_KEY"}
        thread = {"model": config["model"], "modelProvider": "bench", "sandbox": "danger-full-access"}
        overrides = {"model_providers.bench": provider, "projects": {str(directories[0]): {"trust_level": "untrusted"}}}
        overrides |= {"allow_login_shell": False, "agents.enabled": False, "web_search": "disabled"}
        overrides |= {"features.default_mode_request_user_input": True}
        thread |= {"approvalPolicy": "untrusted", "config": overrides}
        hello = {"clientInfo": {"name": "bench", "version": "1"}, "capabilities": {"experimentalApi": True}}
        self.write(id="hello", method="initialize", params=hello)
        self.write(method="initialized")
        self.write(id="thread", method="thread/start", params=thread)
        self.thread = self.read_until("id", "thread")["result"]["thread"]["id"]

    def send(self):
        params = {"threadId": self.thread, "input": [{"type": "text", "text": PROMPT}]}
        params |= {"sandboxPolicy": {"type": "externalSandbox", "networkAccess": "restricted"}}
        self.write(id="turn", method="turn/start", params=params)
        output = self.read_until("method", "item/agentMessage/delta")["params"]["delta"]
        self.read_until("method", "turn/completed")
        return output


class HostConversation:
    """A JSON-RPC conversation on a raw socket, to match the program's raw pipes. `http.client` adds 0.3 ms."""

    def __init__(self, host):
        self.socket, self.context = socket.create_connection(("127.0.0.1", host.port), TIMEOUT_SECONDS), str(uuid4())
        self.replies = self.socket.makefile("rb")
        self.head = (
            f"POST /a2a/jsonrpc HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {host.key}\r\nA2A-Version: 1.0"
        )

    def send(self):
        params = build_request(PROMPT, contextId=self.context)
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params})
        self.socket.sendall(f"{self.head}\r\nContent-Length: {len(call)}\r\n\r\n{call}".encode())
        _, *lines = takewhile(bytes.strip, self.replies)
        headers = dict(line.split(b":", 1) for line in lines)
        return get_answer(json.loads(self.replies.read(int(headers[b"content-length"])))["result"]["task"])

    def close(self):
        self.replies.close()
        self.socket.close()


def compute_median_interval(values):
    """The median, and the bounds of its 95% confidence interval."""
    ordered, middle, margin = sorted(values), len(values) // 2, round(0.98 * sqrt(len(values)))
    return median(ordered), ordered[middle - margin - 1], ordered[middle + margin]


@pytest.fixture
def repository(workspace):
    for index in range(500):
        file = workspace / f"module{index % 50}/file{index}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"line of file {index}\n" * 100)
    # Git would keep rereading files that are from the same second as its index.
    time.sleep(1)
    commit_all(workspace)
    return workspace


@pytest.mark.only("claude", "codex")
@pytest.mark.timeout(1200)
def test_turns(repository, agent, config, model, host, tmp_path, capsys):
    times = defaultdict(list)

    def measure_turn(name, session, start_time=None):
        start_time = start_time or time.perf_counter()
        model.enqueue(REPLY)
        assert session.send() == REPLY
        times[name].append((time.perf_counter() - start_time) * 1000)
        # A program does some work after its turn, which must not overlap the next measurement.
        time.sleep(0.05)

    def wait_for_spares(spare_count):
        wait_until(lambda: host.log.read_text().count("a spare is ready") >= spare_count, "a spare")
        time.sleep(SETTLE_SECONDS)

    wait_for_spares(1)
    for index in range(CONVERSATION_COUNT):
        start_time = time.perf_counter()
        program = {"claude": Claude, "codex": Codex}[agent.name](config, repository, tmp_path / f"home{index}")
        with closing(program) as direct, closing(HostConversation(host)) as hosted:
            measure_turn("cold", direct, start_time)
            measure_turn("new", hosted)
            # Otherwise the follow-ups would share the cores with the start of the next spare.
            wait_for_spares(index + 2)
            for _ in range(FOLLOW_UP_COUNT):
                measure_turn("warm", direct)
                measure_turn("follow-up", hosted)

    cold, new, warm, follow_up = (median(times[name]) for name in ("cold", "new", "warm", "follow-up"))
    # Compare adjacent turns, since the machine's speed drifts.
    overhead, lower_bound, upper_bound = compute_median_interval(
        [b - a for a, b in zip(times["warm"], times["follow-up"], strict=True)]
    )
    with capsys.disabled():
        print(f"\n{agent.name + ', median ms':18}  direct    host")
        print(f"  new conversation {cold:7.1f} {new:7.1f}  {cold / new:.2f} times as fast as a cold start")
        print(f"  follow-up        {warm:7.1f} {follow_up:7.1f}  {overhead:+.1f} ms, {overhead / warm:+.1%}", end="")
        print(f" (95%: {lower_bound:+.1f} to {upper_bound:+.1f} ms)")
