"""Metrics as Prometheus reads them, and traces as the official OTLP types decode them."""

import json
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest

import peers
from harness import wait_until
from harness.host import Host
from harness.messages import build_request, get_answer, get_state
from harness.mock_server import run_mock_server
from harness.model_apis.replies import INPUT_TOKENS, OUTPUT_TOKENS
from harness.scripted_model import KEY, run_scripted_model

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENT = f"00-{TRACE}-{CALLER}-01"
OTHER_TRACE = "1" * 32
SECRET = "dummy-caller-key-77d0c1e5a9b34f62"
ASK = {"ask": {"kind": "permission", "tool": "Bash", "input": {}}}
FAIL = {"fail": {"kind": "unavailable", "message": "No answer to plum."}}


def fetch(url, key=None, body=None, **headers):
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    if body:
        headers |= {"Content-Type": "application/json", "A2A-Version": "1.0"}
    with urlopen(Request(url, body and json.dumps(body).encode(), headers)) as response:
        return response.read().decode()


def send(host, request, **headers):
    return json.loads(fetch(f"{host.url}/a2a/rest/message:send", host.key, request, **headers))["task"]


def build_script_request(*script, **fields):
    return build_request({"data": {"steps": script}}, **fields)


def create_scripted_host(directory, settings=None, backend="main"):
    """A host whose default backend runs steps, and may delegate to `helper`, which echoes."""
    entry = {
        "plugin": "scripted",
        "config": {"backends": ["helper"]},
        "grants": {"backends": ["helper"]},
        "provider": {"prices": {"input": 1, "output": 2}},
    }
    base = {"backend": backend, "backends": {backend: entry, "helper": {"plugin": "echo"}}}
    host = Host(directory, base | (settings or {}), {})
    host.copy_plugin("scripted")
    return host


def build_model_backend(model):
    return {"plugin": "model", "config": {"baseUrl": model.server.url, "model": "gpt-4o", "apiKey": KEY}}


@dataclass
class Collector:
    http: str
    grpc: str
    file: Path

    def list_spans(self, name=None):
        """The list is complete only after the hosts have stopped."""
        spans = map(json.loads, self.file.read_text().splitlines())
        return [span for span in spans if name in (None, span["name"])]

    def get_span(self, name):
        (span,) = self.list_spans(name)
        return span

    def get_ancestry(self, span):
        """The parent id of the trace's root span, followed by the span names from the root down to `span`."""
        by_id, names = {each["id"]: each for each in self.list_spans()}, [span["name"]]
        while span["parent"] in by_id:
            span = by_id[span["parent"]]
            names.insert(0, span["name"])
        return [span["parent"], *names]


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    file = tmp_path_factory.mktemp("otlp") / "spans.jsonl"
    command = [peers.OTLP.path("bin/python"), Path(__file__).parent / "servers/otlp.py", file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield Collector(*server.stdout.readline().split(), file)
        server.kill()


@pytest.fixture
def collector(receiver):
    receiver.file.write_text("")
    return receiver


def build_tracing_settings(collector, **options):
    return {"otel": {"enabled": True, "exporter": {"endpoint": collector.http}, **options}}


def test_prometheus_scrapes_valid_metrics(tmp_path):
    backend = 'a "quoted\\" name'
    with create_scripted_host(tmp_path, backend=backend).running() as host:
        # The run has its own network namespace, and this port is below the ephemeral range.
        address = "127.0.0.1:9090"
        usage = {"usage": {"model": "made-up-model", "input": 1000, "output": 500}}
        tasks = [
            send(host, build_script_request(step, contextId=f"made-up-{n}"))
            for n, step in enumerate([usage, usage, FAIL, ASK])
        ]
        assert [get_state(task) for task in tasks] == ["COMPLETED", "COMPLETED", "FAILED", "INPUT_REQUIRED"]

        text = fetch(f"{host.url}/metrics", host.key)
        lint = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, ""), text
        assert "made-up" not in text

        job = {
            "job_name": "a2a-host",
            "scrape_interval": "1s",
            "authorization": {"credentials_file": str(host.data / "default.key")},
            "static_configs": [{"targets": [f"127.0.0.1:{host.port}"]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

        def query(expression):
            with suppress(OSError):
                found = json.loads(fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}"))
                return [float(series["value"][1]) for series in found["data"]["result"]]

        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]
        with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
            try:
                wait_until(lambda: query("up == 1"), "a scrape")
                labels = f'agent="agent",backend={json.dumps(backend)}'
                expected = {
                    "a2a_host_ready": 1,
                    'a2a_host_tasks_ended_total{state="completed"}': 2,
                    'a2a_host_tasks_ended_total{state="failed"}': 1,
                    'a2a_host_tasks_live{state="input_required"}': 1,
                    "sum(a2a_host_tasks_stored)": 4,
                    'a2a_host_task_duration_seconds_bucket{le="+Inf"}': 3,
                    f"a2a_host_backend_turn_duration_seconds_count{{{labels}}}": 3,
                    f"a2a_host_backend_running{{{labels}}}": 1,
                    f'a2a_host_backend_failures_total{{{labels},code="unavailable"}}': 1,
                    f'a2a_host_model_tokens_total{{{labels},type="output"}}': 1000,
                    f"a2a_host_model_cost_usd_total{{{labels}}}": pytest.approx(0.004),
                    'a2a_host_http_responses_total{code="200"} >= bool 5': 1,
                    "process_resident_memory_bytes > bool 1e6": 1,
                }
                assert {name: query(name) for name in expected} == {name: [item] for name, item in expected.items()}
            finally:
                prometheus.kill()


def test_metrics_need_operator_and_survive_reload(tmp_path):
    settings = {"backend": "echo", "auth": {"keys": {"ci": SECRET, "watch": KEY}, "operators": ["watch"]}}
    host = Host(tmp_path, settings, {})
    (host.data / "default.key").write_text(SECRET)
    with host.running():
        for key, status in [(None, 401), (SECRET, 403)]:
            with pytest.raises(HTTPError) as error:
                fetch(f"{host.url}/metrics", key)
            assert error.value.code == status
        send(host, build_request("One."))
        host.configure(settings | {"backends": {"echo": {"config": {"chunkBytes": 2}}}})
        wait_until(lambda: "Reloaded" in host.log.read_text(), "the reload")
        send(host, build_request("Two."))
        lines = fetch(f"{host.url}/agents/agent/metrics", KEY).splitlines()
    assert 'a2a_host_backend_turn_duration_seconds_count{agent="agent",backend="echo"} 2' in lines


@pytest.mark.only("claude")
def test_trace_spans_agents_model_and_webhook(tmp_path, collector, agent, model, settings):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=second%20floor",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=back",
    }
    (tmp_path / "second").mkdir()
    with run_scripted_model() as expert_model, run_mock_server() as webhook:
        expert = {"agentCard": {"name": "Expert"}, "backends": {"llm": build_model_backend(expert_model)}}
        with Host(tmp_path / "second", expert, variables).running() as second:
            settings |= build_tracing_settings(collector, serviceName="front") | {
                "agentCard": {"name": "Desk"},
                "interactions": {"autoAnswer": [{"match": {"kind": ["permission"]}, "answer": "allow"}]},
                "push": {"allow": ["127.0.0.1"]},
                "subAgents": {
                    "agents": [
                        {"name": "expert", "agentCardUrl": second.url, "auth": {"mode": "bearer", "token": second.key}}
                    ],
                    "options": {"syncBudgetMs": 0},
                },
            }
            settings["otel"]["exporter"]["headers"] = {"x-team": "first floor"}
            with Host(tmp_path, settings, agent.environment).running() as first:
                expert_model.enqueue("A plum is purple.")
                model.enqueue(
                    agent.build_mcp_call("a2a-subagents", "expert__message", {"message": "Which plum?"}), "The plum."
                )
                push = {"taskPushNotificationConfig": {"url": f"{webhook.url}/plum"}}
                task = send(
                    first, build_request("Name a plum.", configuration=push), traceparent=PARENT, tracestate="a=b"
                )
                assert get_answer(task) == "The plum."
                wait_until(lambda: any("COMPLETED" in str(post.body) for post in webhook.requests), "the webhook")

    assert {span["trace"] for span in collector.list_spans()} == {TRACE}
    desk, expert = collector.get_span("invoke_agent Desk"), collector.get_span("invoke_agent Expert")
    desk_ancestry = [CALLER, "a2a.task.execute", "invoke_agent Desk"]
    assert collector.get_ancestry(expert) == [*desk_ancestry, "SendMessage", "a2a.task.execute", "invoke_agent Expert"]
    tool = "execute_tool mcp__a2a-subagents__expert__message"
    assert collector.get_ancestry(collector.get_span(tool)) == [*desk_ancestry, tool]
    senders = [(span["resource"]["service.name"], span["headers"]["x-team"]) for span in (desk, expert)]
    assert senders == [("front", "first floor"), ("back", "second floor")]
    assert [collector.get_span("SendMessage")["kind"], expert["kind"]] == ["CLIENT", "INTERNAL"]
    assert desk["attributes"]["gen_ai.conversation.id"] == task["contextId"]
    assert expert["attributes"].items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.request.model", "gpt-4o"),
        ("gen_ai.usage.input_tokens", INPUT_TOKENS),
        ("gen_ai.usage.output_tokens", OUTPUT_TOKENS),
    }

    (call,) = expert_model.server.requests
    assert (call.headers["traceparent"], call.headers["tracestate"]) == (f"00-{TRACE}-{expert['id']}-01", "a=b")
    posts = collector.list_spans("POST")
    assert {post.headers["traceparent"] for post in webhook.requests} == {
        f"00-{TRACE}-{item['id']}-01" for item in posts
    }
    assert all(collector.get_ancestry(post) == [CALLER, "a2a.task.execute", "POST"] for post in posts)
    assert not [word for word in ["plum", KEY, first.key, second.key] if word in collector.file.read_text()]


@pytest.mark.parametrize("captures", [False, True])
def test_content_capture_is_opt_in_and_masks_secrets(tmp_path, collector, captures):
    call = {"toolCallId": "1", "toolName": f"get {SECRET}"}
    script = build_script_request(
        {"trace": {"kind": "tool_start", **call, "arguments": {"fruit": f"plum {SECRET}", "password": "hunter2"}}},
        {"trace": {"kind": "tool_end", **call, "result": "one plum", "isError": False}},
        {"text": "A plum."},
        FAIL,
    )
    script["message"]["parts"] = [{"text": json.dumps(script["message"]["parts"][0]["data"])}]
    settings = build_tracing_settings(collector, captureContent=captures, compat=["langfuse"]) | {
        "auth": {"keys": {"ci": SECRET}}
    }
    host = create_scripted_host(tmp_path, settings | {"agentCard": {"name": "A"}})
    (host.data / "default.key").write_text(SECRET)
    with host.running():
        assert get_state(send(host, script)) == "FAILED"

    task, turn, tool = map(collector.get_span, ["a2a.task.execute", "invoke_agent A", "execute_tool get <redacted>"])
    assert task["attributes"]["a2a.task.state"] == "TASK_STATE_FAILED"
    assert task["attributes"]["error.type"] == turn["attributes"]["error.type"] == "unavailable"
    assert tool["attributes"]["langfuse.observation.type"] == "tool"
    exported = collector.file.read_text()
    assert ("plum" in exported, SECRET in exported, "hunter2" in exported) == (captures, False, False)
    assert task["error"] == ("No answer to plum." if captures else "")
    if captures:
        (input_message,), (output_message,) = (
            json.loads(turn["attributes"][f"gen_ai.{item}.messages"]) for item in ["input", "output"]
        )
        assert (input_message["role"], "one plum" in input_message["parts"][0]["content"]) == ("user", True)
        assert output_message["parts"] == [{"type": "text", "content": "A plum."}]
        assert json.loads(tool["attributes"]["gen_ai.tool.call.arguments"])["fruit"] == "plum <redacted>"
        assert tool["attributes"]["gen_ai.tool.call.result"] == "one plum"


def test_trace_continues_after_restart_and_delegation(tmp_path, collector):
    host = create_scripted_host(tmp_path, build_tracing_settings(collector) | {"agentCard": {"name": "A"}})
    with host.running():
        paused = send(host, build_script_request(ASK, {"delegate": "helper"}, metadata={"traceparent": PARENT}))
    with host.running():
        task = send(host, build_request("yes", taskId=paused["id"]), traceparent=f"00-{OTHER_TRACE}-{CALLER}-01")
    assert get_state(task) == "COMPLETED"

    ancestry = [CALLER, "a2a.task.execute", "a2a.task.execute", "invoke_agent A", "invoke_agent helper"]
    assert collector.get_ancestry(collector.get_span("invoke_agent helper")) == ancestry
    before, after = collector.list_spans("a2a.task.execute")
    assert (before["attributes"]["a2a.task.state"], after["links"]) == ("TASK_STATE_INPUT_REQUIRED", [OTHER_TRACE])
    states = [event["a2a.task.state"].removeprefix("TASK_STATE_") for event in after["events"]]
    assert states == ["WORKING", "INPUT_REQUIRED", "WORKING", "COMPLETED"]


def test_posted_events_have_span_id(tmp_path, collector):
    with run_mock_server() as receiver:
        events = {"transport": "http", "httpUrl": receiver.url, "lifecycle": True}
        with Host(
            tmp_path, build_tracing_settings(collector) | {"backend": "echo", "events": events}, {}
        ).running() as host:
            send(host, build_request("Hello."), traceparent=PARENT)
    named = {(post.body["otelTraceId"], post.body["otelSpanId"]) for post in receiver.requests}
    assert named == {(TRACE, collector.get_span("a2a.task.execute")["id"])}


def test_inbound_propagation_follows_settings(tmp_path, collector, model):
    def get_outbound_traceparent(traceparent):
        model.enqueue("Yes.")
        assert get_answer(send(host, build_request("Well?"), traceparent=traceparent)) == "Yes."
        return model.server.requests[-1].headers["traceparent"]

    def reload(otel):
        reloads = host.log.read_text().count("Reloaded")
        host.configure(settings | otel)
        wait_until(lambda: host.log.read_text().count("Reloaded") > reloads, "the reload")

    settings = {"backends": {"llm": build_model_backend(model)}}
    with Host(tmp_path, settings, {}).running() as host:
        assert get_outbound_traceparent(PARENT) is None
        reload(build_tracing_settings(collector))
        assert get_outbound_traceparent(PARENT[:-1] + "0").split("-")[1::2] == [TRACE, "00"]
        after_bad_parent = get_outbound_traceparent(PARENT.upper())
        reload(build_tracing_settings(collector, propagation={"inbound": "restart"}))
        restarted = get_outbound_traceparent(PARENT)
        wait_until(collector.list_spans, "the replaced exporter to send what it had")

    tasks = {span["trace"]: (span["parent"], span["links"]) for span in collector.list_spans("a2a.task.execute")}
    assert tasks == {after_bad_parent.split("-")[1]: ("", []), restarted.split("-")[1]: ("", [TRACE])}


def test_export_failure_is_logged_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }
        with Host(tmp_path, {"backend": "echo"}, variables).running() as host:
            assert get_answer(send(host, build_request("One."))) == "One."
            wait_until(lambda: "Cannot export traces" in host.log.read_text(), "the warning")
            assert get_answer(send(host, build_request("Two."))) == "Two."
    assert host.log.read_text().count("Cannot export traces") == 1
