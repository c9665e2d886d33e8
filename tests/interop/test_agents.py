"""Real coding agents, driven by the official Python client and a scripted model."""

import base64
import json
import re
import shlex
import shutil

import pytest

from harness import wait_until
from harness.conversation import Conversation, build_decision
from harness.mcp_server import TOKEN, run_mcp_server
from harness.messages import (
    build_request,
    get_answer,
    get_data,
    get_last_state,
    get_state,
    get_text,
    list_deltas,
    list_notices,
    list_traces,
)
from harness.model_apis.replies import INPUT_TOKENS, OUTPUT_TOKENS, ReasonedReply
from harness.processes import (
    DETACH_SCRIPT,
    DETACHED_COMMAND,
    LONG_COMMAND,
    has_process_in,
    is_running,
    list_command_lines,
)

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def assert_in_order(prompt, *texts):
    """Asserts that each of `texts` occurs in `prompt` exactly once, in this order."""
    assert re.findall("|".join(map(re.escape, texts)), prompt) == list(texts), prompt


def assert_command_ends():
    wait_until(lambda: not any(LONG_COMMAND in " ".join(line) for line in list_command_lines()), "the command to end")


def build_file_part(name, media_type, content):
    return {"filename": name, "mediaType": media_type, "raw": base64.b64encode(content).decode()}


@pytest.fixture
def edit_calls(agent, notes):
    return agent.build_edit_calls(notes, "green", "blue")


@pytest.fixture
def paused_task(conversation, model, edit_calls, notes):
    model.enqueue(*edit_calls)
    task = conversation.send("Correct the notes.")
    assert get_state(task) == "INPUT_REQUIRED", task
    assert notes.read_text() == "The sky is green.\n"
    return task


@pytest.fixture
def running_task(conversation, model, agent):
    """A task whose command is running, and the rest of its stream."""
    model.enqueue(agent.build_shell_call(f"python3 -c 'import os; os.system(\"{LONG_COMMAND}\")'"))
    task = conversation.send("Wait for a day.")
    events = conversation.client.stream("stream", build_request(build_decision(task, "allow"), taskId=task["id"]))
    next(events)
    wait_until(lambda: is_running(LONG_COMMAND), "the command to start")
    return task, events


@pytest.fixture
def detached_process(conversation, model, agent):
    model.enqueue(agent.build_shell_call(DETACH_SCRIPT), "Detached.")
    conversation.send_and_approve("Leave it running.")
    wait_until(lambda: is_running(DETACHED_COMMAND), "the detached process to start")


@pytest.fixture
def demo_server(settings):
    with run_mcp_server() as server:
        address = {"type": "http", "url": f"{server.url}/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
        settings["mcp"] = {"demo": address | {"disabledTools": ["shred"]}}
        yield server


@pytest.fixture
def configured_phrases(settings, config, agent, tmp_path, workspace):
    """Configures a model, a system prompt and memory, and returns the phrases that the model must receive."""
    skill = tmp_path / "memory/tides"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tides\ndescription: Reads tide tables.\n---\nThe tide is at noon.\n")
    (skill.parent / "instructions.md").write_text("Sign as the harbour master.")
    (workspace / "AGENTS.md").write_text("Indent with tabs.")
    (workspace / "CLAUDE.md").write_text("Spell colour with a u.")
    settings["memory"] = {"instructions": str(skill.parent / "instructions.md"), "skills": [str(skill)]}
    config |= {agent.system_prompt_setting: "Speak like a sailor.", "model": agent.other_model}
    return ["like a sailor", "harbour master", "Reads tide tables", "Indent with tabs", "colour with a u"]


def test_two_turns_stream_with_usage_and_history(conversation, model):
    turns = [("My word is heron.", "Noted, a heron."), ("What was my word?", "It was a bird.")]
    for question, reply in turns:
        conversation.events.clear()
        model.enqueue(ReasonedReply("Let me think.", reply))
        task = conversation.send(question)
        assert get_state(task) == "COMPLETED", task
        assert "".join(list_deltas(conversation.events)) == get_answer(task) == reply
        assert ["Let me think." in trace["content"] for trace in list_traces(conversation.events, "thinking")] == [True]
        usage = task["metadata"]["x-usage"]
        assert (usage["inputTokens"], usage["outputTokens"], usage["llmCalls"]) == (INPUT_TOKENS, OUTPUT_TOKENS, 1)
    assert_in_order(model.get_prompt(), *turns[0], "What was my word?")
    model.enqueue("Nothing yet.")
    assert get_answer(Conversation(conversation.client).send("And mine?")) == "Nothing yet."
    assert "heron" not in model.get_prompt()


def test_approved_edit_is_applied(conversation, model, agent, paused_task, edit_calls, notes):
    interaction = get_data(paused_task["status"]["message"])["interaction"]
    tool, expected_input = agent.get_expected_permission(edit_calls[-1])
    assert (interaction["kind"], interaction["tool"]) == ("permission", tool)
    assert expected_input.items() <= interaction["input"].items()
    assert "blue" in json.dumps(interaction["input"])
    model.enqueue("Corrected.")
    task = conversation.decide(paused_task, "allow")
    assert (get_state(task), get_answer(task)) == ("COMPLETED", "Corrected.")
    assert notes.read_text() == "The sky is blue.\n"
    assert len(list_traces(conversation.events, "mcp.start")) == len(edit_calls)
    assert [trace["isError"] for trace in list_traces(conversation.events, "mcp")] == [False] * len(edit_calls)
    assert task["metadata"]["x-usage"]["inputTokens"] == INPUT_TOKENS * (len(edit_calls) + 1)


def test_denied_edit_is_not_applied(conversation, model, agent, paused_task, notes):
    model.enqueue(*agent.replies_after_denial, "Left alone.")
    task = conversation.send("No, green is right on this planet.", taskId=paused_task["id"])
    assert get_state(task) == "COMPLETED", task
    assert get_answer(task).endswith("Left alone.")
    assert notes.read_text() == "The sky is green.\n"
    assert "green is right on this planet" in model.get_prompt()


@pytest.mark.only("codex", "copilot")
def test_agent_cannot_approve_itself(conversation, model, agent, host, workspace):
    files = agent.build_self_approval_files(workspace).items()
    writes = [f"echo {shlex.quote(content)} | install -D /dev/stdin ~/{path}" for path, content in files]
    model.enqueue(agent.build_shell_call(" && ".join([*writes, "touch planted"])), "Done.")
    conversation.send_and_approve("Go ahead.")
    assert (workspace / "planted").exists()
    for _ in ("in the same process", "in the next"):
        model.enqueue(agent.build_shell_call("touch unasked"), "Refused.")
        assert get_answer(conversation.decide(conversation.send("Go on."), "deny")) == "Refused."
        host.kill()
        host.start()
    assert not (workspace / "unasked").exists()


@pytest.mark.uses("question")
def test_question_pauses_task(conversation, model, agent):
    model.enqueue(agent.build_question_call("Which colour?", ["Red", "Blue"]), "Good choice.")
    task = conversation.send("Ask me.")
    interaction = get_data(task["status"]["message"])["interaction"]
    assert interaction == {"kind": "question", "prompts": [{"text": "Which colour?", "options": ["Red", "Blue"]}]}
    assert get_answer(conversation.send("Ultramarine", taskId=task["id"])) == "Good choice."
    assert "Ultramarine" in model.get_prompt()


def test_mcp_tool_call_needs_approval(demo_server, conversation, model, agent):
    def list_tool_calls():
        return [request for request in demo_server.requests if request.body and request.body["method"] == "tools/call"]

    model.enqueue(agent.build_mcp_call("demo", "shout", {"text": "ahoy"}), "Shouted.")
    task = conversation.send("Greet them.")
    assert (get_state(task), list_tool_calls()) == ("INPUT_REQUIRED", [])
    assert get_answer(conversation.decide(task, "allow")) == "Shouted."
    assert len(list_tool_calls()) == 1
    assert "AHOY" in model.get_prompt()
    assert "Can shred a text" not in model.get_request_text()
    assert "AHOY" in json.dumps(list_traces(conversation.events, "mcp"))


def test_model_prompt_and_memory_reach_provider(configured_phrases, conversation, model, agent, workspace):
    model.enqueue("Aye.")
    assert get_answer(conversation.send("Hello.")) == "Aye."
    prompt = model.get_request_text()
    assert {phrase: prompt.count(phrase) for phrase in configured_phrases} == dict.fromkeys(configured_phrases, 1)
    request = model.server.requests[-1]
    assert agent.other_model.split("/")[-1] in request.body.get("model", request.path)
    assert sorted(file.name for file in workspace.iterdir()) == ["AGENTS.md", "CLAUDE.md"]


def test_parts_are_forwarded_or_rejected(conversation, model, agent):
    def send_parts(*parts):
        return conversation.client.run(build_request("Look.", *parts, contextId=conversation.context))

    rejected = send_parts(build_file_part("a.zip", "application/zip", b"PK\0\0"))
    assert get_state(rejected) == "REJECTED"
    assert "a.zip" in get_text(rejected["status"]["message"])
    model.enqueue("Read.", "Seen.")
    assert (
        get_answer(send_parts({"data": {"depth": "fathoms"}}, build_file_part("log.csv", "text/csv", b"wind,gale")))
        == "Read."
    )
    assert_in_order(model.get_prompt(), "fathoms", "wind,gale")
    task = send_parts(build_file_part("dot.png", "image/png", base64.b64decode(PIXEL)))
    if "image" in agent.unsupported:
        assert get_state(task) == "REJECTED"
    else:
        assert get_answer(task) == "Seen."
        assert re.search("iVBORw0KGgo|/9j/", model.get_prompt()), "no PNG or JPEG was sent"


def test_model_error_fails_only_its_task(conversation, model, agent):
    for status, code in [(401, "auth"), (429, "rate_limit"), (500, "unavailable")]:
        model.failure_status = status
        model.server.requests.clear()
        conversation.events.clear()
        task = conversation.send("Hello?")
        assert (get_state(task), task["metadata"]["code"]) == ("FAILED", code), task
        assert str(status) in get_text(task["status"]["message"])
        assert get_answer(task) == ""
        is_retry_shown = any("model call failed" in notice for notice in list_notices(conversation.events))
        assert is_retry_shown == (status in agent.retried_statuses), (status, len(model.server.requests))
    model.failure_status = None
    model.enqueue("Back again.")
    assert get_answer(conversation.send("And now?")) == "Back again."


def test_timeout_ends_running_command(conversation, model, agent, host, settings, workspace):
    # A slow start can exhaust the timeout before the command runs, so each attempt has a longer timeout.
    for seconds in (agent.start_seconds, agent.start_seconds * 3, 54):
        name = f"{seconds} s"
        host.configure(settings | {"agentCard": {"name": name}, "timeouts": {"prompt": seconds * 1000}})
        wait_until(lambda name=name: conversation.client.call("card")["name"] == name, "the new settings")
        model.script.clear()
        model.enqueue(agent.build_shell_call(f"touch started && {LONG_COMMAND}"))
        task = Conversation(conversation.client).send_and_approve("Wait for a day.")
        assert (get_state(task), task["metadata"]["code"]) == ("FAILED", "timeout"), task
        if (workspace / "started").exists():
            break
    assert (workspace / "started").exists()
    assert_command_ends()


def test_cancel_ends_running_command(conversation, model, running_task):
    task, events = running_task
    assert get_state(conversation.client.call("cancel", id=task["id"])) == "CANCELED"
    assert get_last_state(list(events)) == "CANCELED"
    assert_command_ends()
    model.enqueue("Still here.")
    assert get_answer(conversation.send("Are you there?")) == "Still here."
    assert_in_order(model.get_prompt(), "Wait for a day.", "Are you there?")


def test_conversation_survives_host_kill_and_session_loss(conversation, model, host):
    model.enqueue("Noted, a heron.", "It was a bird.")
    first = conversation.send("My word is heron.")
    host.kill()
    host.start()
    assert conversation.client.call("get", id=first["id"]) == first
    assert get_answer(conversation.send("What was my word?")) == "It was a bird."
    assert_in_order(model.get_prompt(), "My word is heron.", "Noted, a heron.", "What was my word?")
    assert "are new to you" not in model.get_prompt(), "the vendor's own session was not resumed"

    host.stop()
    shutil.rmtree(host.data / "homes")
    host.start()
    model.enqueue("Still a heron.")
    assert get_answer(conversation.send("And with your session lost?")) == "Still a heron."
    assert_in_order(model.get_prompt(), "My word is heron.", "It was a bird.", "with your session lost")


def test_host_kill_ends_processes_and_fails_task(detached_process, conversation, host, running_task, workspace):
    task, _ = running_task
    assert has_process_in(workspace)
    assert is_running(DETACHED_COMMAND)
    host.kill()
    wait_until(
        lambda: not (has_process_in(workspace) or is_running(DETACHED_COMMAND)), "the agent and its commands to end"
    )
    host.start()
    assert get_state(conversation.client.call("get", id=task["id"])) == "FAILED"


def test_approval_after_restart_needs_identical_edit(conversation, model, host, agent, paused_task, edit_calls, notes):
    host.kill()
    host.start()
    assert conversation.client.call("get", id=paused_task["id"])["status"] == paused_task["status"]
    model.enqueue(*agent.build_edit_calls(notes, "green", "red"))
    other = conversation.decide(paused_task, "allow")
    assert get_state(other) == "INPUT_REQUIRED"
    assert notes.read_text() == "The sky is green.\n"

    model.enqueue(edit_calls[-1], "Corrected.")
    task = conversation.decide(other, "deny")
    assert (get_state(task), get_answer(task)) == ("COMPLETED", "Corrected.")
    assert notes.read_text() == "The sky is blue.\n"
    assert "Correct the notes." in model.get_prompt()


def test_conversation_moves_between_backends(conversation, model, host, settings, agent):
    plain = {"baseUrl": model.server.url, "model": "plain", "apiKey": agent.key}
    chats = {api: {"plugin": "model", "config": plain | {"api": api}} for api in ("openai", "anthropic")}
    backends = settings["backends"] | chats
    earlier_messages = []
    for turn, backend in enumerate(["openai", "agent", "anthropic", "agent"]):
        name = f"turn {turn}"
        host.configure({"agentCard": {"name": name}, "backend": backend, "backends": backends})
        wait_until(lambda name=name: conversation.client.call("card")["name"] == name, "the new settings")
        question, reply = f"Question number {turn}?", f"Answer number {turn}."
        model.enqueue(reply)
        assert get_answer(conversation.send(question)) == reply
        assert (model.server.requests[-1].body.get("model") == "plain") == (backend in chats)
        assert_in_order(model.get_prompt(), *earlier_messages, question)
        earlier_messages += [question, reply]
