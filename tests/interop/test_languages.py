"""A plugin in each language, from an empty directory to a running host.

A Python or JavaScript component is slow to build and to compile, so each language has one project, built twice.
"""

import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

import peers
from harness import wait_until
from harness.author import AuthorShell
from harness.clients import Client
from harness.conversation import Conversation
from harness.host import Host
from harness.messages import (
    build_request,
    get_answer,
    get_data,
    get_state,
    get_text,
    list_deltas,
    list_notices,
    list_traces,
)
from harness.mock_server import Response, run_mock_server
from harness.processes import is_running

PLUGINS = Path(__file__).with_name("plugins")
MANUAL = Path(__file__).parents[2] / "docs/sdk-python-js.md"
KEY = "probe-key-0123456789"
POEM = "roses are red\nviolets are blue\n"
SOURCES = {"rust": "src/lib.rs", "python": "plugin.py", "js": "plugin.js"}
TOOLS = {"python": (".venv", peers.COMPONENTIZE_PY, "."), "js": ("node_modules", peers.JCO, "node_modules")}
TYPE_CHECKS = {"python": "mypy", "js": "node_modules/.bin/tsc"}

each_language = pytest.mark.parametrize("language", SOURCES)
each_layer = pytest.mark.parametrize("language", TOOLS)


def respond(request):
    if request.path == "/events":
        body = f"\ufeffevent: count\r\n: hi\ndata: {len(request.body)}\r\n\r\ndata:a\rdata: b\n\ndata: cut"
        return Response(body, "text/event-stream")
    if request.path == "/poem":
        return Response(POEM, "text/plain")
    kind, _, number = request.path[1:].partition("/")
    if kind == "bytes":
        return Response("x" * int(number), "text/plain")
    if kind == "count":
        # Padded, so that the events arrive in many chunks.
        return Response("".join(f":{'x' * 1000}\ndata: {n}\n\n" for n in range(int(number))), "text/event-stream")
    return Response("slow down", status=int(request.path[1:]), headers={"Retry-After": "7"})


@dataclass
class Project:
    author: AuthorShell
    host: Host
    source: Path
    template: str
    report: list


@pytest.fixture(scope="module")
def service():
    with run_mock_server(respond) as server:
        yield server


@pytest.fixture(scope="module")
def projects(tmp_path_factory, service, driver):
    def create_project(language):
        directory = tmp_path_factory.mktemp(language)
        host = stack.enter_context(Host(directory, {}, {"PROBE_KEY": KEY}).running())
        author = AuthorShell(directory, host.data)
        author.run(f"a2a-host plugin new probe --lang {language}")
        author.run("cd probe")
        if language in TOOLS:
            name, peer, inner = TOOLS[language]
            (author.directory / name).symlink_to(peer.path(inner))
        source = author.directory / SOURCES[language]
        template = source.read_text()
        probe = (PLUGINS / "probe").with_suffix(source.suffix).read_text()
        source.write_text(probe.replace("http://service.test", service.url))
        author.run("a2a-host plugin build")
        report = json.loads(author.try_run(f"a2a-host plugin test plugin.wasm {PLUGINS}/shout.jsonl --json").stdout)
        author.run("a2a-host plugin install plugin.wasm --yes")
        author.run("a2a-host plugin grant probe")
        host.configure({"backend": "probe"})
        client = Client(driver("python-1.0"), host)
        wait_until(
            lambda: get_answer(client.run(build_request("shout poem"))) != "shout poem", "the plugin to be loaded"
        )
        return Project(author, host, source, template, report)

    with ExitStack() as stack:
        yield cache(create_project)


@pytest.fixture
def project(projects, language):
    return projects(language)


@pytest.fixture
def conversation(driver, project):
    return Conversation(Client(driver("python-1.0"), project.host))


def send_and_expect_answer(conversation, prompt):
    task = conversation.send(prompt)
    assert get_state(task) == "COMPLETED", task
    return get_answer(task)


@each_language
def test_streamed_answer_uses_http_and_subprocess(conversation):
    assert send_and_expect_answer(conversation, "shout poem") == "ROSES ARE RED!\nVIOLETS ARE BLUE!\n"
    assert "".join(list_deltas(conversation.events)) == "ROSES ARE RED!\nVIOLETS ARE BLUE!\n"


@each_language
def test_contract_and_shared_case_pass(project):
    assert [result for result in project.report if result["problem"]] == []
    assert project.report[-1]["name"].endswith("shout.jsonl")


@each_layer
def test_layer_and_templates_type_check(project, language, tmp_path):
    project.author.run(TYPE_CHECKS[language])
    for name, flag in (("backend", ""), ("skill", "--skill")):
        project.author.run(f"(cd {tmp_path} && a2a-host plugin new {name} --lang {language} {flag})")
        shutil.copytree(project.author.directory / ".a2a-sdk/types", tmp_path / name / ".a2a-sdk/types")
        check = TYPE_CHECKS[language].replace("node_modules", str(project.author.directory / "node_modules"))
        project.author.run(f"(cd {tmp_path / name} && MYPY_CACHE_DIR={project.author.directory}/.mypy_cache {check})")


@each_layer
def test_manual_example_type_checks(project, language):
    example = MANUAL.read_text().split(f"```{language}\n")[1].split("```")[0]
    project.source.write_text(example)
    project.author.run(TYPE_CHECKS[language])


@each_layer
def test_settings_have_schema(project):
    manifest = json.loads(project.author.run("a2a-host plugin inspect probe --json"))["manifest"]
    properties = manifest["settings"]["properties"]
    assert (properties["url"]["description"], properties["apiKey"]["writeOnly"]) == ("The service", True)


@each_layer
def test_large_post_sends_key_and_reads_events(conversation, service):
    assert json.loads(send_and_expect_answer(conversation, "post 200000")) == [["count", "200000"], ["", "a\nb"]]
    assert service.requests[-1].headers["Authorization"] == f"Bearer {KEY}"


@each_layer
def test_requests_release_handles(conversation):
    assert send_and_expect_answer(conversation, "many 300") == str(300 * len(POEM))


@pytest.mark.parametrize("language", ["js"])
def test_body_chunks_release_handles(conversation):
    assert send_and_expect_answer(conversation, "events 5000").split() == [str(n) for n in range(5000)]
    assert send_and_expect_answer(conversation, "size 20000000") == "20000000"


@pytest.mark.parametrize("language", ["js"])
def test_abandoned_response_is_closed(conversation):
    assert send_and_expect_answer(conversation, "abandon 150") == "AbortError"


@each_layer
def test_http_status_and_missing_grant_become_errors(conversation, service, project):
    assert get_state(conversation.send(f"get {service.url}/422")) == "REJECTED"
    limited = conversation.send(f"get {service.url}/429")
    assert get_state(limited) == "FAILED"
    assert "HTTP 429: slow down" in get_text(limited["status"]["message"])
    with run_mock_server() as other:
        assert get_state(conversation.send(f"get {other.url}/")) == "FAILED"
        assert other.requests == []
        wait_until(lambda: f"denied http={other.url}" in project.host.log.read_text(), "the denial")


@each_layer
def test_lines_are_reassembled(conversation):
    script = r"printf 'a\r'; sleep 0.05; printf '\n\n\303'; sleep 0.05; printf '\251\rlast'"
    assert json.loads(send_and_expect_answer(conversation, f"lines {script}")) == ["a", "", "é", "last"]
    endless = conversation.send("lines head -c 40000000 /dev/zero")
    assert "longer than 32 MB" in get_text(endless["status"]["message"])


@each_layer
def test_large_input_and_exit_code(conversation):
    assert send_and_expect_answer(conversation, "pipe 1000000") == "1000000"
    assert send_and_expect_answer(conversation, "count 10000000").strip() == "20000000"
    assert "sh exited with code 3" in get_text(conversation.send("run exit 3")["status"]["message"])


@each_layer
def test_only_persistent_child_outlives_turn(conversation):
    assert [
        send_and_expect_answer(conversation, "keep"),
        send_and_expect_answer(conversation, "leave sleep 987"),
        send_and_expect_answer(conversation, "keep"),
    ] == ["1", "", "2"]
    assert not is_running("sleep 987")


@each_layer
def test_cancel_ends_wait_and_child(conversation):
    request = build_request(
        "run exec sleep 986", contextId=conversation.context, configuration={"returnImmediately": True}
    )
    task = conversation.client.run(request)
    wait_until(lambda: is_running("sleep 986"), "the child")
    assert get_state(conversation.client.call("cancel", id=task["id"])) == "CANCELED"
    wait_until(lambda: not is_running("sleep 986"), "the child's end")


@each_layer
def test_permission_request(conversation):
    assert get_answer(conversation.decide(conversation.send("ask notes.txt"), "allow")) == "allowed"
    assert (
        get_answer(conversation.send("keep it", taskId=conversation.send("ask notes.txt")["id"])) == "refused: keep it"
    )


@each_layer
def test_history_and_saved_state(conversation):
    first = send_and_expect_answer(conversation, "recall one")
    assert json.loads(first) == [None, []]
    assert json.loads(send_and_expect_answer(conversation, "recall two")) == ["one", ["recall one", first]]


@each_layer
def test_all_part_and_output_kinds(conversation):
    parts = [{"raw": "AP8=", "filename": "a.bin", "mediaType": "a/b"}, {"url": "https://x.test/"}, {"data": {"n": 1}}]
    events = list(conversation.client.stream("stream", build_request("parts", *parts)))
    task = conversation.client.call("get", id=events[0]["task"]["id"])
    (copy,) = (artifact for artifact in task["artifacts"] if artifact["name"] == "copy")
    assert copy["parts"][:3] == parts
    assert get_data({"parts": copy["parts"][3:]}) == {"task": task["id"]}
    assert (list_notices(events), get_text(task["status"]["message"])) == (["copying"], "copied")
    assert [trace["toolName"] for trace in list_traces(events, "mcp.start")] == ["copy"]
    assert "tiny" in json.dumps(task["metadata"])


@each_layer
def test_exception_is_logged_without_crash(conversation, project):
    send_and_expect_answer(conversation, "keep")
    assert get_state(conversation.send("nonsense")) == "REJECTED"
    assert get_state(conversation.send("mistake")) == "FAILED"
    wait_until(lambda: "TypeError: expected a str" in project.host.log.read_text(), "the error")
    assert project.source.name in project.host.log.read_text()
    assert send_and_expect_answer(conversation, "surrogate") in ("a?b", "a\ufffdb")
    assert send_and_expect_answer(conversation, "keep") == "2"


@each_layer
def test_snapshot_instances_have_distinct_seeds(conversation):
    assert get_answer(conversation.client.run(build_request("random"))) != get_answer(
        conversation.client.run(build_request("random"))
    )


@each_language
def test_rebuild_reloads_without_restart(conversation, project):
    """The edit restores the template, so this test must run last."""
    project.source.write_text("not a program (")
    with project.author.running("a2a-host plugin build --watch --json") as builds:
        assert "failed" in json.loads(next(builds))["error"]
        assert send_and_expect_answer(conversation, "shout poem").startswith("ROSES")
        project.source.write_text(project.template)
        assert json.loads(next(builds))["manifest"]["name"] == "probe"
    wait_until(lambda: get_answer(conversation.send("shout poem")) == "You said: shout poem", "the new answer")
    assert project.host.process.poll() is None
    assert "cases/hello.jsonl" in project.author.run("a2a-host plugin test plugin.wasm")
