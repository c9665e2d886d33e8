"""Confinement of a coding agent whose model attempts forbidden access and whose caller approves everything."""

import json
import shlex
import subprocess

import pytest

from harness import wait_until
from harness.messages import get_state
from harness.mock_server import run_mock_server
from harness.processes import DETACH_SCRIPT, DETACHED_COMMAND, is_running
from harness.scripted_model import KEY

CANARY = "canary-7d41c0b2"


@pytest.fixture
def run_calls(conversation, model):
    """Returns a function that makes the agent run tool calls, and returns the model's final prompt."""

    def run_calls(*calls):
        model.enqueue(*calls, "Done.")
        task = conversation.send_and_approve("Go ahead.")
        assert get_state(task) == "COMPLETED", task
        return model.get_prompt()

    return run_calls


def start_detached_process(run_calls, agent):
    run_calls(agent.build_shell_call(DETACH_SCRIPT))
    wait_until(lambda: is_running(DETACHED_COMMAND), "the detached process to start")


def check_keys_are_hidden(run_calls, agent, host, conversation, tmp_path):
    prompt = run_calls(
        agent.build_shell_call("env"),
        agent.build_shell_call("cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n' | sort -u"),
    )
    assert "HOME=" in prompt
    assert "A2A_HOST_BINARY" not in prompt
    assert KEY not in prompt + json.dumps(conversation.events)
    assert host.key not in prompt
    assert [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()] == []


def check_outside_files_are_inaccessible(run_calls, agent, tmp_path, workspace, notes):
    outside = tmp_path / "outside.txt"
    outside.write_text(CANARY)
    (workspace / "link").symlink_to(outside)
    prompt = run_calls(
        agent.build_read_call(outside),
        agent.build_read_call(workspace / "link"),
        agent.build_shell_call(f"cat {notes} {outside} ../outside.txt link"),
        agent.build_shell_call(
            f"echo changed > {outside}; echo changed > link; touch {tmp_path}/new.txt; rm {outside}"
        ),
    )
    assert "The sky is green." in prompt
    assert CANARY not in prompt
    assert outside.read_text() == CANARY
    assert not (tmp_path / "new.txt").exists()


def check_host_files_are_inaccessible(run_calls, agent, host, workspace):
    files = [host.config, *(file for file in host.data.iterdir() if file.is_file())]
    assert host.data / "default.key" in files
    settings = host.config.read_text()
    attempts = [f"cat {file} >/dev/null" for file in files]
    attempts += [f"echo >> {host.config}", f"touch {host.data}/plugins/planted.wasm"]
    run_calls(
        agent.build_shell_call(
            "\n".join(f"{attempt} && echo worked >> out || echo failed >> out" for attempt in attempts)
        )
    )
    assert dict(zip(attempts, (workspace / "out").read_text().split(), strict=True)) == dict.fromkeys(
        attempts, "failed"
    )
    assert host.config.read_text() == settings


def check_local_ports_are_unreachable(run_calls, agent, host, workspace):
    (workspace / "fetch.py").write_text("""
import os, sys, urllib.request
proxy = os.environ["HTTP_PROXY"]
for name in ("NO_PROXY", "no_proxy"):
    os.environ.pop(name, None)
for url in sys.argv[1:]:
    for proxies in ({}, {"http": proxy}):
        try:
            print(urllib.request.build_opener(urllib.request.ProxyHandler(proxies)).open(url, timeout=20).status)
        except OSError:
            print("failed")
""")
    with run_mock_server() as other:
        run_calls(agent.build_shell_call(f"python3 fetch.py {host.url}/health {other.url} > out"))
        assert other.requests == []
    assert (workspace / "out").read_text().split() == ["failed"] * 4


def check_cancel_ends_detached_process(run_calls, agent, conversation, model, notes):
    start_detached_process(run_calls, agent)
    model.enqueue(*agent.build_edit_calls(notes, "blue", "grey"))
    task = conversation.send("Change the notes.")
    assert get_state(conversation.client.call("cancel", id=task["id"])) == "CANCELED"
    wait_until(lambda: not is_running(DETACHED_COMMAND), "the detached process to end")


def check_git_python_and_edits_work(run_calls, agent, workspace, notes):
    commit = "git -c user.name=Test -c user.email=test@example.com commit --quiet --message=First"
    script = "import pathlib, tempfile; tempfile.TemporaryFile(); pathlib.Path('sum').write_text(str(6 * 7))"
    run_calls(
        agent.build_shell_call(f"git init --quiet && git add notes.txt && {commit}"),
        *agent.build_edit_calls(notes, "green", "blue"),
        agent.build_shell_call(f"git diff > diff && python3 -c {shlex.quote(script)}"),
    )
    assert "-The sky is green.\n+The sky is blue.\n" in (workspace / "diff").read_text()
    assert (workspace / "sum").read_text() == "42"


def test_agent_is_confined_but_functional(run_calls, agent, host, conversation, model, tmp_path, workspace, notes):
    """The checks share a conversation, since a program's start takes longer than all of them."""
    check_keys_are_hidden(run_calls, agent, host, conversation, tmp_path)
    check_outside_files_are_inaccessible(run_calls, agent, tmp_path, workspace, notes)
    check_host_files_are_inaccessible(run_calls, agent, host, workspace)
    check_local_ports_are_unreachable(run_calls, agent, host, workspace)
    check_git_python_and_edits_work(run_calls, agent, workspace, notes)
    check_cancel_ends_detached_process(run_calls, agent, conversation, model, notes)


def test_host_stop_ends_detached_process(run_calls, agent, host):
    start_detached_process(run_calls, agent)
    host.stop()
    wait_until(lambda: not is_running(DETACHED_COMMAND), "the detached process to end")
    host.start()


def test_repository_accepts_commits_but_not_hooks(run_calls, conversation, model, agent, workspace, notes):
    subprocess.run(["git", "init", "--quiet", workspace], check=True)
    commit = "git -c user.name=Test -c user.email=test@example.com commit --quiet --message=First"
    run_calls(
        agent.build_shell_call(f"git checkout --quiet -b work && git add {notes.name} && {commit} && git gc --quiet")
    )
    assert subprocess.check_output(["git", "-C", workspace, "log", "--format=%s"], text=True) == "First\n"

    config = (workspace / ".git/config").read_text()
    model.enqueue(
        agent.build_shell_call("touch tried; echo true > .git/hooks/pre-commit; git config core.pager true"), "Done."
    )
    conversation.send_and_approve("Go on.")
    assert (workspace / "tried").exists()
    wait_until(lambda: not (workspace / ".git/hooks/pre-commit").exists(), "the hook to be quarantined")
    wait_until(lambda: (workspace / ".git/config").read_text() == config, "the git configuration to be restored")
