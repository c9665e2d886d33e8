"""`send --apply`, `task apply` and `task patch`."""

import json
import random
import subprocess

import pytest

from harness.jobs import DESCRIBE_TREE_SCRIPT
from harness.messages import get_answer
from harness.repositories import commit_all, run_shell, snapshot_files


def apply_task(agent, directory, task, *flags):
    """Returns the exit code and the standard error."""
    result = agent.run_command(directory, "task", "apply", task["id"], *flags)
    return result.returncode, result.stderr.decode()


@pytest.fixture(params=["committed", "uncommitted"])
def numbers_file(request, repository):
    """Git has the base of a three-way merge only if the file is committed."""
    run_shell(repository, "seq 20 > numbers")
    if request.param == "committed":
        run_shell(repository, "git add numbers; git commit --quiet --message=Second")
    return repository / "numbers"


def test_send_applies_earlier_turns(serve, repository):
    agent = serve(repository)
    agent.run("echo fixed > src/a")
    agent.cancel(agent.start_hanging_task("echo three >> b"))
    result = agent.run_command(repository / "src", "send", "--context", agent.conversation.context, "--apply", "Hello")
    assert result.returncode == 0, result.stderr
    assert run_shell(repository, "cat src/a b; git status --short") == "fixed\ntwo\nthree\n M b\n M src/a\n"


def test_all_change_kinds_are_applied_once(serve, repository):
    run_shell(repository, "mkdir dir; for name in gone file dir/inner tool; do echo $name > $name; done; ln -s b link")
    agent = serve(repository)
    agent.run(
        """rm gone file; mkdir file; echo inner > file/inner; rm -r dir; ln -s src dir; rm link; echo text > link
        chmod +x tool; head -c 99 /dev/urandom > binary; touch empty; echo temporary > temporary
        for name in 'with space' -dash 'quo"te' "$(printf 'two\\nlines\\377')"; do printf end > "./$name"; done"""
    )
    task = agent.run("rm temporary b; ln -s src/a b; printf '\\0' >> binary; echo more >> tool; echo more >> ./-dash")
    assert apply_task(agent, repository, task) == (0, f"Applied the patch to {repository}.\n")
    assert run_shell(repository, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)
    assert apply_task(agent, repository, task) == (0, f"{repository} has these changes already.\n")


def test_adjacent_edit_is_merged(serve, repository, numbers_file):
    agent = serve(repository)
    task = agent.run("sed -i s/^5$/agent/ numbers")
    run_shell(repository, "sed -i s/^7$/user/ numbers")
    assert apply_task(agent, repository, task)[0] == 0
    assert numbers_file.read_text().split()[3:8] == ["4", "agent", "6", "user", "8"]

    task = agent.run("sed -i s/^agent$/again/ numbers")
    assert apply_task(agent, repository, task)[0] == 0
    assert numbers_file.read_text().split()[3:8] == ["4", "again", "6", "user", "8"]


def test_user_edit_of_applied_line_is_preserved(serve, repository, numbers_file):
    agent = serve(repository)
    assert apply_task(agent, repository, agent.run("sed -i s/^2$/agent/ numbers"))[0] == 0
    run_shell(repository, "sed -i s/^agent$/edited/ numbers")
    assert apply_task(agent, repository, agent.run("sed -i s/^19$/later/ numbers"))[0] == 0
    assert [word for word in numbers_file.read_text().split() if not word.isdigit()] == ["edited", "later"]


def test_random_turns_and_edits_are_merged(serve, repository, numbers_file):
    """The agent edits lines 1 to 9 and the user lines 11 to 20, and some turns are applied."""
    generator, agent, expected = random.Random(14), serve(repository), numbers_file.read_text().split()
    for turn in range(8):
        agent_line, user_line = generator.choice([1, 3, 8, 9]), generator.randint(11, 20)
        task = agent.run(f"sed -i '{agent_line}c agent{turn}' numbers")
        run_shell(repository, f"sed -i '{user_line}c user{turn}' numbers")
        expected[agent_line - 1], expected[user_line - 1] = f"agent{turn}", f"user{turn}"
        if turn == 7 or generator.random() < 0.5:
            assert apply_task(agent, repository, task)[0] == 0
            assert numbers_file.read_text().split() == expected


def test_conflict_blocks_apply_until_resolved(serve, repository, numbers_file):
    agent = serve(repository)
    task = agent.run("sed -i s/^5$/agent/ numbers; echo three >> b")
    run_shell(repository, "sed -i s/^5$/user/ numbers")
    before = snapshot_files(repository)
    code, error = apply_task(agent, repository, task)
    assert (code, "conflict with yours in numbers." in error) == (1, True), error

    result = agent.run_command(
        repository, "send", "--context", agent.conversation.context, "--catch-up", "--apply", "Go"
    )
    assert b"markers if both sides are text: numbers." in result.stderr
    assert (result.returncode, b"numbers still has the conflict markers" in result.stderr) == (1, True), result.stderr
    assert snapshot_files(repository) == before

    task = agent.run("sed -i '/^[<=>]/d' numbers")
    assert apply_task(agent, repository, task)[0] == 0
    assert run_shell(repository, "sed -n 4,7p numbers; cat b").split() == ["4", "agent", "user", "6", "two", "three"]


@pytest.mark.only("claude")
def test_agent_prompt_reports_conflicts(repository, conversation, model, agent):
    model.enqueue(agent.build_shell_call("echo agent > b"), "Done.", "Resolved.")
    conversation.send_and_approve("Change b.")
    (repository / "b").write_text("user\n")
    assert get_answer(conversation.send("Go on.", metadata={"catchUp": True})) == "Resolved."
    assert "are text: b. A binary file has the original's version. Resolve the conflicts." in model.get_prompt()


def test_write_error_restores_every_file(serve, repository):
    agent = serve(repository)
    task = agent.run("echo three >> b; rm src/a; mkdir new; touch new/file z")
    run_shell(repository, "mkdir z; touch z/mine")
    before = snapshot_files(repository)
    code, error = apply_task(agent, repository, task)
    assert (code, "nothing was applied" in error, "cannot write z" in error) == (1, True, True), error
    assert (snapshot_files(repository), (repository / "new").exists()) == (before, False)


def test_patch_applies_only_to_related_repository(serve, repository, tmp_path):
    run_shell(tmp_path, "git clone --quiet workspace clone; mkdir -p unrelated/workspace plain")
    unrelated = tmp_path / "unrelated/workspace"
    run_shell(unrelated, "echo two > b")
    commit_all(unrelated)
    agent = serve(repository)
    task = agent.run("echo three >> b")
    for directory in (unrelated, tmp_path / "plain"):
        before = snapshot_files(directory)
        code, error = apply_task(agent, directory, task)
        assert (code, "is in no such repository" in error, snapshot_files(directory)) == (1, True, before), error
    assert apply_task(agent, tmp_path / "clone", task)[0] == 0
    assert (tmp_path / "clone/b").read_text() == "two\nthree\n"


def test_directory_patch_applies_only_to_origin(serve, workspace, tmp_path):
    agent = serve(workspace)
    code, error = apply_task(agent, tmp_path, agent.run("touch new"))
    assert (code, f"belongs to {workspace}, not to {tmp_path}" in error) == (1, True), error


def test_incomplete_patch_needs_partial_flag(serve, repository):
    agent = serve(repository)
    agent.run("truncate --size=2G runaway; echo three >> b")
    task = agent.run("echo four >> b")
    code, error = apply_task(agent, repository, task)
    assert (code, "runaway" in error, run_shell(repository, "git status --short")) == (1, True, ""), error
    assert apply_task(agent, repository, task, "--partial")[0] == 0
    assert run_shell(repository, "git status --short; cat b") == " M b\ntwo\nthree\nfour\n"


def test_task_patch_is_cumulative(serve, repository):
    agent = serve(repository)
    agent.run("printf 'caf\\351\\r\\n' >> b")
    task = agent.run("echo four >> b")
    agent.run("echo later >> b")
    patch = agent.run_command(repository, "task", "patch", task["id"]).stdout
    subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=repository, input=patch, check=True)
    assert (repository / "b").read_bytes() == b"two\ncaf\xe9\r\nfour\n"

    key = agent.run_command(repository, "key", "create", "other", "--json").stdout
    denied = agent.run_command(repository, "task", "patch", task["id"], "--key", json.loads(key)["key"])
    assert (denied.returncode, denied.stdout) == (1, b""), denied.stderr


def test_conflict_on_other_branch_is_reported(serve, repository):
    agent = serve(repository)
    task = agent.run("echo agent > b")
    assert apply_task(agent, repository, task)[0] == 0
    run_shell(repository, "git stash --quiet; git switch --quiet --create other; echo user > b")
    assert apply_task(agent, repository, task)[0] == 1


def test_user_mode_change_is_preserved(serve, repository):
    agent = serve(repository)
    assert apply_task(agent, repository, agent.run("echo one > run.sh"))[0] == 0
    run_shell(repository, "chmod +x run.sh")
    assert apply_task(agent, repository, agent.run("echo two >> run.sh"))[0] == 0
    assert run_shell(repository, "test -x run.sh; cat run.sh") == "one\ntwo\n"


def test_catch_up_preserves_conflicting_binary_file(serve, repository):
    run_shell(repository, "printf 'base\\0' > logo")
    agent = serve(repository)
    agent.run("printf 'agent\\0' > logo; echo fixed > b")
    run_shell(repository, "printf 'user\\0' > logo")
    context = agent.conversation.context
    result = agent.run_command(repository, "send", "--context", context, "--catch-up", "--apply", "Hello")
    assert result.returncode == 0, result.stderr
    assert run_shell(repository, "cat logo b") == "user\0fixed\n"
