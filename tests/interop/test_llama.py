"""The `model` plugin with a real model, served by llama.cpp."""

import socket
import subprocess
from urllib.request import urlopen

import pytest

import peers
from harness import wait_until
from harness.clients import Client
from harness.conversation import Conversation
from harness.host import Host
from harness.messages import get_answer, get_data, get_state, list_deltas
from harness.scripted_model import KEY


@pytest.fixture(scope="module")
def llama():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --parallel 1 --threads 1 --temp 0 --n-predict 32"
    command = [peers.LLAMA.path("bin/llama-server"), "--model", peers.SMOL.path("model.gguf"), *options.split()]

    def is_ready():
        assert server.poll() is None
        try:
            return urlopen(f"{url}/health").status == 200
        except OSError:
            return False

    with subprocess.Popen(command) as server:
        try:
            wait_until(is_ready, "llama.cpp to load the model")
            yield url
        finally:
            server.kill()


@pytest.fixture(params=[("openai", "/v1"), ("anthropic", "")], ids=lambda param: param[0])
def host(request, tmp_path, llama):
    api, path = request.param
    backend = {"plugin": "model", "config": {"api": api, "baseUrl": llama + path, "model": "smol"}}
    with Host(tmp_path, {"backend": "local", "backends": {"local": backend}}, {}).running() as host:
        yield host


def test_real_model_streams_and_follows_up(conversation):
    task = conversation.send("What is the capital of France?")
    assert get_state(task) == "COMPLETED", task
    assert "Paris" in get_answer(task)
    chunks = list_deltas(conversation.events)
    assert len(chunks) > 1
    assert "".join(chunks) == get_answer(task)
    usage = task["metadata"]["x-usage"]
    assert usage["inputTokens"] > 0
    assert usage["outputTokens"] >= len(chunks)

    assert "Berlin" in get_answer(conversation.send("And of Germany?"))


def test_routing_falls_back_to_real_model(tmp_path, llama, model, driver):
    model.failure_status = 500
    backends = {
        "paid": {"plugin": "model", "config": {"baseUrl": model.server.url, "model": "gpt-4o", "apiKey": KEY}},
        "local": {
            "plugin": "model",
            "config": {"baseUrl": llama, "model": "smol"},
            "provider": {"prices": {"input": 1, "output": 2}},
        },
    }
    routing = {"config": {"combos": {"both": {"backends": ["paid", "local"]}}}}
    settings = {"backend": "paid", "backends": backends, "skills": {"smart-routing": routing, "cost-analysis": {}}}
    with Host(tmp_path, settings, {}).running() as host:
        conversation = Conversation(Client(driver("python-1.0"), host))
        metadata = {"skill": "smart-routing", "combo": "both", "budget": 0.5, "maxTokens": 12}
        task = conversation.send("What is the capital of France?", metadata=metadata)
        assert "Paris" in get_answer(task), task
        assert len(list_deltas(conversation.events)) > 1
        (decision,) = (get_data(artifact) for artifact in task["artifacts"] if artifact["name"] == "decision")
        assert decision["providerSelected"] == "local"
        assert [fallback["provider"] for fallback in decision["fallbacksTriggered"]] == ["paid"]
        usage = task["metadata"]["x-usage"]
        assert 0 < usage["outputTokens"] <= 12
        cost = (usage["inputTokens"] + usage["cacheReadTokens"] + 2 * usage["outputTokens"]) / 1e6
        spend = conversation.send("today", metadata={"skill": "cost-analysis"})["metadata"]
        assert decision["cost"] == spend["totalCost"] == cost
