"""Times the start of a new conversation just after an edit of the original, against `git worktree add`.

tests/interop/run bench_clones.py --quiet
"""

import time
from statistics import median

import pytest

from harness.repositories import commit_all, run_shell

ROUNDS = 5
FILES_PER_DIRECTORY = 50
#: In seconds. The target is this or half the time of `git worktree add`, whichever is more.
MIN_TARGET = 0.3


def time_conversation(agent, edited_file, content):
    """Edits the file. Returns the seconds until a new conversation's command runs, and until its task ends."""
    edited_file.write_text(content)
    start = time.time()
    command_time, seen = agent.start_conversation().get_output(f"date +%s.%N; cat {edited_file.parent.name}/0").split()
    assert seen == content
    return float(command_time) - start, time.time() - start


@pytest.mark.parametrize("file_count", [1_000, 50_000])
@pytest.mark.timeout(1200)
def test_start_after_an_edit(serve, workspace, file_count, capsys):
    for index in range(file_count):
        file = workspace / f"module{index // FILES_PER_DIRECTORY}/{index % FILES_PER_DIRECTORY}"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"line of file {index}\n" * 100)
    # Git would keep rereading files that are from the same second as its index.
    time.sleep(1)
    run_shell(workspace, "git init --quiet --initial-branch=main; git config gc.auto 0")
    commit_all(workspace)
    run_shell(workspace, "git gc --quiet")

    worktree_times = []
    for index in range(ROUNDS):
        start = time.perf_counter()
        run_shell(workspace, f"git worktree add --quiet --detach ../worktree{index}")
        worktree_times.append(time.perf_counter() - start)

    agent, edited_file, rounds = serve(workspace, session={}), workspace / "module0/0", []
    for index in range(ROUNDS):
        agent.wait_for_spare(index + 1)
        rounds.append(time_conversation(agent, edited_file, f"edit{index}"))
    # The next spare is made only after a second without a new turn.
    agent.wait_for_spare(ROUNDS + 1)
    agent.start_conversation().run("true")
    without_spare, _ = time_conversation(agent, edited_file, "last")

    worktree, (started, ended) = median(worktree_times), map(median, zip(*rounds, strict=True))
    with capsys.disabled():
        print(f"\n{file_count} files, median seconds of {ROUNDS} rounds")
        print(f"  git worktree add            {worktree:6.3f}")
        print(f"  until the command runs      {started:6.3f}  target: {max(worktree / 2, MIN_TARGET):.3f}")
        print(f"  until the task ends         {ended:6.3f}")
        print(f"  with the spare taken, once  {without_spare:6.3f}")
