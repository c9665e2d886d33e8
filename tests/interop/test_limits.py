"""Resource limits on a coding agent's commands. Each runaway is bounded, and the limits are small."""

import pytest

from harness.conversation import Conversation
from harness.messages import get_answer, get_state, list_notices, list_traces
from harness.repositories import apply_patch, commit_all, list_changed_files

#: Each one sleeps after it has exceeded its limit, and fails the test by finishing.
RUNAWAYS = {
    "processMemoryMb": "python3 -c 'import time; data = b\"x\" * (750 << 20); time.sleep(25)'",
    "processCount": "for index in $(seq 100); do sleep 25 & done; wait",
    "diskMb": "head -c 330M /dev/zero > runaway.bin; sleep 25",
}


@pytest.fixture
def limited_repository(settings, workspace, notes):
    # `diskMb` is above the 256 MB from which a patch omits files, so the runaway file is omitted whenever it is killed.
    settings["backends"]["agent"]["limits"] = {"processMemoryMb": 700, "processCount": 60, "diskMb": 280}
    commit_all(workspace)
    return workspace


@pytest.mark.only("claude", "codex")
def test_runaway_commands_are_killed(limited_repository, conversation, model, agent, host):
    for limit, command in RUNAWAYS.items():
        model.enqueue(agent.build_shell_call(f"{command}; echo finished >> unreachable"))
        if limit == "diskMb":
            model.enqueue(agent.build_shell_call("sed -i s/green/blue/ notes.txt"))
    model.enqueue("Fixed.")
    task = conversation.send_and_approve("Fix the notes.")

    assert (get_state(task), list_changed_files(task)) == ("COMPLETED", ["notes.txt"])
    apply_patch(limited_repository, task)
    assert (limited_repository / "notes.txt").read_text() == "The sky is blue.\n"
    violations = [trace for trace in list_traces(conversation.events, "decision") if trace["kind"] == "limit_exceeded"]
    assert list(dict.fromkeys(violation["limit"] for violation in violations)) == list(RUNAWAYS)
    for violation in violations:
        assert violation["message"].startswith("Killed the command")
        assert violation["message"] in model.get_prompt()
        assert violation["message"] in list_notices(conversation.events)
        assert f"limits.{violation['limit']} is" in host.log.read_text()

    model.enqueue(agent.build_shell_call("echo $((6 * 7000))"), "Unaffected.")
    assert get_answer(Conversation(conversation.client).send_and_approve("Multiply.")) == "Unaffected."
    assert "42000" in model.get_prompt()
