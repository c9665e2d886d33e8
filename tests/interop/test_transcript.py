"""What `send` and `task watch` show of a real coding agent's work."""

import json
import re
import subprocess

import pytest

from harness import TIMEOUT_SECONDS
from harness.host import BINARY
from harness.repositories import commit_all


@pytest.fixture
def approved_repository(settings, workspace, notes):
    settings["interactions"] = {"autoAnswer": [{"match": {"kind": "permission"}, "answer": "allow"}]}
    commit_all(workspace)
    return workspace


def run_command(host, *arguments):
    command = [BINARY, *arguments, "--data-dir", host.data]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True, timeout=2 * TIMEOUT_SECONDS
    )


@pytest.mark.only("claude", "codex")
def test_send_shows_diffs_output_tails_and_summary(approved_repository, host, model, agent, notes):
    model.enqueue(agent.build_shell_call("pwd"), "Noted.")
    context = re.search(r"--context (\S+)", run_command(host, "send", "Where are you?").stderr)[1]
    directory = re.findall(r"^/\S+/(?:workspace|tree)$", model.get_prompt(), re.MULTILINE)[-1]
    calls = agent.build_edit_calls(notes, "green", "blue")
    for call in calls:
        call.input.update({key: value.replace(str(notes.parent), directory) for key, value in call.input.items()})
    model.enqueue(*calls, agent.build_shell_call("seq 100001 102000"), "Fixed.")
    sent = run_command(host, "send", "--context", context, "Fix the notes.")

    assert re.search(r"\] notes\.txt\n(@@.*\n)?-.*green.*\n\+.*blue", sent.stderr), sent.stderr
    assert " done]\n  …\n" + "".join(f"  {number}\n" for number in range(101991, 102001)) in sent.stderr
    assert re.search(r"Changed 1 file:\n  notes\.txt \(\+1 -1\)\nTook .* s; \d+ tokens in, \d+ out; cost", sent.stderr)

    task_id = json.loads(run_command(host, "task", "list", "--json").stdout)["tasks"][0]["id"]
    watched = run_command(host, "task", "watch", task_id)
    assert (watched.stdout, watched.stderr) == (sent.stdout, sent.stderr.rpartition("To continue")[0])
