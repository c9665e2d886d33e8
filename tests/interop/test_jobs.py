"""Clones and patches, against the real git. Most tests use the probe plugin, which runs a shell script."""

import os
import pty
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import TIMEOUT_SECONDS, wait_until
from harness.clients import Client
from harness.conversation import Conversation
from harness.host import BINARY, Host
from harness.jobs import DESCRIBE_TREE_SCRIPT, SECRET, create_probe_settings, create_script_part, get_omission
from harness.messages import get_answer, get_state, list_notices
from harness.repositories import apply_patch, commit_all, get_patch, list_changed_files, run_shell, snapshot_files


def test_clone_matches_and_isolates_original(serve, repository):
    run_shell(
        repository,
        """mkdir built; echo kept > built/tracked; git add --force built; git commit --quiet --message=Second
        echo staged >> src/a; git add src/a; echo unstaged >> src/a; rm b; echo new > untracked; echo x > built/output
        mkdir node_modules; echo module > node_modules/index.js; ln -s "$PWD/src/a" node_modules/link
        echo node_modules > .git/info/exclude""",
    )
    status_script = (
        "git status --short -- . ':!node_modules'; git log --format=%s; git branch --show-current; cat src/a"
    )
    expected, before = run_shell(repository, status_script), snapshot_files(repository)
    agent = serve(repository, workspace={"carry": ["node_modules", "absent"]})

    assert agent.get_output(status_script) == expected
    assert agent.get_output("ls built; cat node_modules/index.js") == "tracked\nmodule\n"
    attempts = ["node_modules/link", f"{repository}/src/a", f"{repository}/.git/objects/planted"]
    assert get_patch(agent.run("echo > node_modules/index.js")) == b""
    # The clone is mounted at the original's path, so these paths lead into it.
    assert list_changed_files(agent.run("; ".join(f"echo >> {path}" for path in attempts))) == ["src/a"]
    assert snapshot_files(repository) == before


def test_patch_has_all_change_kinds(serve, repository):
    run_shell(
        repository,
        """mkdir folder; for name in gone file folder/inner tool; do echo $name > $name; done
        head -c 3000 /dev/urandom > binary; printf 'caf\\351\\n' > latin; ln -s b link""",
    )
    commit_all(repository)
    agent = serve(repository)
    task = agent.run(
        """sed -i s/one/uno/ src/a; git commit --quiet --all --message=Mine; git checkout --quiet -b other
        rm gone file; mkdir file; echo inner > file/inner; rm -r folder; ln -s src folder; ln -sf src/a link
        chmod +x tool; head -c 99 /dev/urandom >> binary; printf 'd\\351j\\340\\n' >> latin; mv b moved; touch empty
        for name in 'with space' -dash 'quo"te' 'é*' ':(top)' "$(printf 'two\\nlines\\377')"; do
            printf end > "./$name"
        done
        git init --quiet nested; git init --quiet nested/deeper; echo a > nested/a; echo b > nested/deeper/b"""
    )
    apply_patch(repository, task)
    assert run_shell(repository, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)


def test_patches_are_per_task_across_restart(serve, repository):
    agent = serve(repository)
    first = agent.run("echo three >> b")
    assert get_patch(agent.run("cat b; mkdir built; touch built/output")) == b""
    assert agent.start_conversation().get_output("cat b") == "two\n"
    agent.host.kill()
    agent.host.start()
    second = agent.run("echo four >> b")
    apply_patch(repository, first)
    apply_patch(repository, second)
    assert (repository / "b").read_text() == "two\nthree\nfour\n"


def test_read_only_turn_runs_no_git(serve, repository):
    agent = serve(repository)
    agent.run("echo three >> b")
    snapshot_repository = agent.find_job_directory() / "ledger"
    shutil.move(snapshot_repository, f"{snapshot_repository}.away")
    agent.run("cat b; git status")

    failed = agent.conversation.send(create_script_part("echo four >> b"))
    assert get_state(failed) == "FAILED"
    assert "could not be made into a patch" in get_omission(failed)
    shutil.move(f"{snapshot_repository}.away", snapshot_repository)
    assert b"+four" in get_patch(agent.run("true"))


def test_agent_git_settings_are_ignored(serve, repository):
    agent = serve(repository)
    task = agent.run(
        """echo hidden >> b; echo new > c; git update-index --assume-unchanged b; mkdir -p .git/info .git/hooks
        echo c > .git/info/exclude; echo b >> .gitignore; echo '* filter=x diff=x text eol=crlf' > .gitattributes
        for key in filter.x.clean diff.x.command diff.x.textconv diff.external core.fsmonitor; do
            git config $key "touch $PWD/ran; false"
        done
        printf '#!/bin/sh\\ntouch ran' > .git/hooks/post-index-change; chmod +x .git/hooks/*"""
    )
    assert list_changed_files(task) == [".gitattributes", ".gitignore", "b", "c"]
    assert b"+hidden\n" in get_patch(task)
    assert list_changed_files(agent.run("test ! -e ran; rm -rf .git; echo more >> c")) == ["c"]


@pytest.mark.parametrize("rule", ["git config core.autocrlf true", "echo '* text eol=crlf' > .git/info/attributes"])
def test_crlf_checkout_accepts_patch(serve, repository, rule):
    run_shell(repository, f"{rule}; rm b; git checkout --quiet b")
    agent = serve(repository)
    assert agent.get_output("git status --short") == ""
    apply_patch(repository, agent.run("printf 'three\\r\\n' >> b"))
    assert (repository / "b").read_bytes() == b"two\r\nthree\r\n"


@pytest.mark.parametrize(
    ("setup_script", "log"),
    [
        ("git init --quiet other; cp b other", ""),
        ("git worktree add --quiet -b side other", "First\n"),
        ("git clone --quiet --depth=1 file://$PWD other", "First\n"),
        ("git init --quiet --object-format=sha256 other; cp b other", ""),
        ("mkdir other; cp b other; echo gitdir: $PWD/.git > other/.git", "The workspace as it was\n"),
    ],
    ids=["no commit", "linked worktree", "shallow", "sha256", "pointing at another repository"],
)
def test_other_repository_kinds(serve, repository, setup_script, log):
    run_shell(repository, setup_script)
    other = repository / "other"
    agent = serve(other)
    assert agent.get_output("git log --format=%s --all") == log
    apply_patch(
        other, agent.run("echo three >> b; printf '\\0' > binary; git add .; git commit --quiet --message=Mine")
    )
    assert ((other / "b").read_text(), (other / "binary").read_text()) == ("two\nthree\n", "\0")


def test_subdirectory_hides_parent_and_inherits_ignores(serve, repository):
    run_shell(repository, "echo '*.log' >> .gitignore; touch src/old.log")
    agent = serve(repository / "src")
    assert agent.get_output("ls; git log --all --name-only --format=; test ! -e ../b") == "a\na\n"
    task = agent.run("echo uno > a; touch new new.log")
    assert list_changed_files(task) == ["src/a", "src/new"]
    apply_patch(repository / "src", task)
    assert (repository / "src/a").read_text() == "uno\n"


@pytest.mark.parametrize("mode", ["clone", "in-place"])
def test_submodule_changes_are_in_patch(serve, repository, tmp_path, mode):
    shutil.copytree(repository, tmp_path / "library")
    run_shell(repository, "git -c protocol.file.allow=always submodule --quiet add ../library; git commit -qm Second")
    shutil.copytree(repository, tmp_path / "copy")
    task = serve(repository, workspace={"mode": mode}).run("echo three >> library/b; touch library/new")
    assert list_changed_files(task) == ["library/b", "library/new"]
    apply_patch(tmp_path / "copy", task)
    assert (tmp_path / "copy/library/b").read_text() == "two\nthree\n"


@pytest.mark.parametrize(("is_committed", "log"), [(False, "First\n"), (True, "The workspace as it was\n")])
def test_config_is_excluded_from_clone_and_patch(serve, repository, is_committed, log):
    (repository / "agent.json").write_text(SECRET)
    run_shell(repository, "git add agent.json" + ("; git commit --quiet --message=Second" if is_committed else ""))
    agent = serve(repository, config=repository / "agent.json")
    assert agent.get_output("ls; git status --short; git log --format=%s") == "b\nsrc\n" + log
    assert "redacted" not in agent.get_output("git cat-file --batch-all-objects --batch | cat -v")
    assert list_changed_files(agent.run("touch agent.json new")) == ["new"]


@pytest.mark.parametrize("mode", ["clone", "in-place"])
def test_repository_with_config_needs_clone_mode(repository, tmp_path, mode):
    host = Host(tmp_path, {}, {})
    host.config = repository / "agent.json"
    host.configure(create_probe_settings(repository, {"grants": {"programs": ["sh"]}}, workspace={"mode": mode}))
    host.copy_plugin("probe")
    path_flags = ["--config", host.config, "--data-dir", host.data]
    result = subprocess.run(
        [BINARY, "plugin", "grant", "probe", f"write={repository}", *path_flags], capture_output=True, text=True
    )
    assert (result.returncode == 0, f"contains {host.config}" in result.stderr) == (
        mode == "clone",
        mode == "in-place",
    ), result.stderr
    if mode == "clone":
        subprocess.run([BINARY, "check", *path_flags], check=True)


@pytest.mark.parametrize("mode", ["clone", "in-place"])
def test_canceled_and_crashed_tasks_return_patches(serve, repository, mode):
    agent = serve(repository, workspace={"mode": mode})
    canceled = agent.cancel(agent.start_hanging_task("touch first"))
    assert (get_state(canceled), list_changed_files(canceled)) == ("CANCELED", ["first"])

    task = agent.start_hanging_task("touch second")
    agent.host.kill()
    agent.host.start()
    assert (get_state(agent.get_task(task)), list_changed_files(agent.get_task(task))) == ("FAILED", ["second"])
    assert list_changed_files(agent.run("touch third")) == ["third"]


def test_secret_or_oversized_patch_is_omitted_and_saved(serve, repository):
    (repository / ".env").write_text(f"KEY={SECRET}\n")
    agent = serve(repository, entry={"limits": {"outputMb": 1}})
    task = agent.run("echo MORE=1 >> .env; echo three >> b")
    assert list_changed_files(task) == ["b"]
    assert "show a secret:\ndiff --git a/.env b/.env\n" in get_omission(task)
    large = agent.run("seq 500000 > numbers; echo four >> b")
    assert list_changed_files(large) == ["b"]
    assert "(limits.outputMb):\ndiff --git a/numbers b/numbers\n" in get_omission(large)

    run_shell(repository, "; ".join(f"git apply {get_omission(item).split()[-1]}" for item in (task, large)))
    assert run_shell(repository, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)


def test_expired_clone_is_rebuilt(serve, repository):
    session = {"spare": False, "idleTtl": 40, "keepMs": 0}
    agent = serve(repository, workspace={"keepMs": 0}, session=session)
    apply_patch(repository, agent.run("echo three >> b"))
    directories = agent.get_output("echo four >> b; touch new; echo $HOME; cat .git/objects/info/alternates").split()
    wait_until(lambda: not any(map(os.path.exists, directories)), "the clone and the home to go")
    task = agent.run("cat b new; echo five >> b")
    assert (get_answer(task), list_changed_files(task)) == ("two\nthree\nfour\nexit 0", ["b"])


def test_changes_move_between_machines(serve, repository, tmp_path):
    agent = serve(repository, store={"url": f"sqlite:{tmp_path}/tasks.db"})
    clones = agent.host.data / "clones"
    clones.mkdir(exist_ok=True)
    other_clones = tmp_path / "clones"
    other_clones.mkdir()
    tasks = []
    for script in ("echo 1 > log", "echo 2 >> log", "echo 3 >> log", "cat log; rm log", "test ! -e log; touch last"):
        tasks.append(agent.run(script))
        agent.host.stop()
        run_shell(tmp_path, f"mv {clones} aside; mv {other_clones} {clones}; mv aside {other_clones}")
        agent.host.start()
    assert get_answer(tasks[3]) == "1\n2\n3\nexit 0"
    for task in tasks:
        apply_patch(repository, task)
    assert run_shell(repository, "git status --short") == "?? last\n"


def test_in_place_conversations_are_serialized(serve, repository):
    agent = serve(repository, workspace={"mode": "in-place"})
    first = agent.start_hanging_task("touch first")
    second = agent.start_conversation().submit("touch second")
    assert get_state(agent.get_task(second)) == "SUBMITTED"
    assert list_changed_files(agent.cancel(first)) == ["first"]
    assert list_changed_files(agent.wait_for_end(second)) == ["second"]
    (repository / "src/mine").touch()
    assert list_changed_files(agent.run("touch third")) == ["third"]
    assert run_shell(repository, "git status --short") == "?? first\n?? second\n?? src/mine\n?? third\n"


def test_new_conversation_adopts_spare(serve, repository):
    agent = serve(repository, session={})
    agent.wait_for_spare(1)
    assert agent.is_spare()
    assert list_changed_files(agent.run("touch new $HOME/note")) == ["new"]

    agent.host.stop()
    agent.host.log.unlink()
    agent.host.start()
    agent.wait_for_spare(1)
    assert not agent.is_spare()
    agent.run("test -e new -a -e $HOME/note")


@pytest.mark.parametrize(
    ("edit", "is_spare"),
    [
        ("echo uno > src/a", True),
        ("rm b; mkdir -p new/deep; echo new > new/deep/file; chmod +x src/a; ln -s src link", True),
        ("echo uno > src/a; git add src/a; mkdir built; touch built/forced built/not; git add -f built/forced", True),
        ("echo Instructions > AGENTS.md", True),
        ("git checkout --quiet -b side; echo uno > src/a; git commit --quiet --all --message=Second", True),
        ("echo untracked >> .git/info/exclude", True),
        ("echo untracked >> .gitignore", False),
    ],
    ids=["edit", "add and delete", "stage", "instructions", "commit", "exclude", "ignore"],
)
def test_spare_tracks_original(serve, repository, edit, is_spare):
    (repository / "untracked").touch()
    agent = serve(repository, session={})
    agent.wait_for_spare(1)
    run_shell(repository, edit)
    assert agent.is_spare() == is_spare
    status_script = "git status --short --branch; git log --format=%s; git diff HEAD; git diff --cached"
    assert agent.get_output(status_script) == run_shell(repository, status_script)
    assert agent.get_output("git status --short --ignored | grep '^!!' || true") == ""
    assert list_changed_files(agent.run("echo more >> src/a; mkdir -p new/deep; touch new/deep/more")) == [
        "new/deep/more",
        "src/a",
    ]


def test_oversized_file_is_omitted(serve, repository):
    agent = serve(repository)
    task = agent.run("truncate --size=2G runaway; echo three >> b")
    assert list_changed_files(task) == ["b"]
    assert get_omission(task).endswith(f"\nrunaway ({2 << 30} bytes)")
    follow_up = agent.run("echo four >> b")
    assert [artifact["name"] for artifact in follow_up["artifacts"]] == ["response", "patch"]
    assert list_changed_files(agent.run("echo small > runaway")) == ["runaway"]


def test_follow_up_reports_upstream_changes(serve, repository):
    agent = serve(repository)
    apply_patch(repository, agent.run("echo three >> b"))
    agent.run("echo four >> b")
    run_shell(repository, "mkdir built; touch built/ignored")
    agent.run("true")
    assert list_notices(agent.conversation.events) == []

    run_shell(repository, "echo uno > src/a")
    assert agent.get_output("cat src/a") == "one\n"
    (notice,) = list_notices(agent.conversation.events)
    assert "has changed since this conversation's clone was made: src/a. " in notice


def test_catch_up_returns_cumulative_patch(serve, repository):
    run_shell(repository, "seq 9 > numbers; git add numbers; git commit --quiet --message=Second")
    agent = serve(repository)
    agent.run("sed -i s/1/first/ numbers; echo new > new")
    run_shell(repository, "sed -i s/9/last/ numbers; git rm --quiet b; git commit --quiet --all --message=Third")
    task = agent.run("git log -1 --format=%s; git status --short; ls", metadata={"catchUp": True})
    assert get_answer(task) == "Third\n M numbers\n?? new\nnew\nnumbers\nsrc\nexit 0"
    assert list_notices(agent.conversation.events) == [
        "The original's latest changes were merged into the workspace: b, numbers."
    ]
    apply_patch(repository, task)
    assert run_shell(repository, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)
    assert len(list_notices(agent.conversation.events)) == 1


def test_clone_is_rebuilt_from_paginated_patches(serve, repository):
    agent = serve(repository)
    for index in range(10):
        agent.run(f"echo {index} >> log")
    agent.host.stop()
    shutil.rmtree(agent.host.data / "clones")
    agent.host.start()
    assert agent.get_output("cat log").split() == list("0123456789")


@pytest.fixture
def failing_repository(workspace):
    (workspace / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (workspace / "test_sums.py").write_text("from sums import add\n\nassert add(2, 3) == 5\n")
    (workspace / ".gitignore").write_text("__pycache__\n")
    commit_all(workspace)
    return workspace


def build_fix_call(agent, expression):
    return agent.build_shell_call(f"sed -i 's/a - b/{expression}/' sums.py && python3 -B test_sums.py")


@pytest.fixture
def conversation_with_committed_config(failing_repository, tmp_path, agent, settings, config, driver):
    """A conversation with a host whose configuration and memory files are committed in its workspace."""
    (failing_repository / "tides").mkdir()
    (failing_repository / "tides/SKILL.md").write_text("---\nname: tides\ndescription: Reads tide tables.\n---\n")
    config |= {key: "." for key, value in config.items() if value == str(failing_repository)}
    host = Host(tmp_path, {}, agent.environment)
    host.config = failing_repository / "agent.json"
    host.configure(settings | {"memory": {"skills": ["tides"]}, "session": {"maxProcesses": 1}})
    commit_all(failing_repository)
    with host.running():
        yield Conversation(Client(driver("python-1.0"), host))


def test_spare_runs_job_in_repository_with_config(conversation_with_committed_config, failing_repository, model, agent):
    conversation, before = conversation_with_committed_config, snapshot_files(failing_repository)
    host = conversation.client.target
    wait_until(lambda: "a spare is ready" in host.log.read_text(), "a spare")
    (spare,) = (host.data / "clones").iterdir()
    model.enqueue(
        build_fix_call(agent, "a + b"),
        agent.build_shell_call(f"ls > listed; cat {host.config} >> listed || true"),
        "Fixed.",
    )
    task = conversation.send_and_approve("Fix the failing test")
    assert (get_state(task), list_changed_files(task)) == ("COMPLETED", ["listed", "sums.py"]), task
    assert "Reads tide tables" in model.get_request_text()
    assert (spare / "tree/listed").read_text().split() == ["listed", "sums.py", "test_sums.py", "tides"]
    assert snapshot_files(failing_repository) == before
    apply_patch(failing_repository, task)
    run_shell(failing_repository, "python3 test_sums.py")


@pytest.mark.only("claude")
def test_concurrent_jobs_return_independent_patches(failing_repository, conversation, model, agent, tmp_path):
    before, expressions = snapshot_files(failing_repository), ["a + b", "b + a"]
    jobs = [conversation, Conversation(conversation.client)]
    model.enqueue(*(build_fix_call(agent, expression) for expression in expressions), "Fixed.", "Fixed.")
    with ThreadPoolExecutor() as pool:
        paused = list(pool.map(lambda job: job.send("Fix the failing test"), jobs))
        tasks = list(pool.map(lambda job, task: job.decide(task, "allow"), jobs, paused))

    assert snapshot_files(failing_repository) == before
    fixes = []
    for task in tasks:
        assert (get_state(task), list_changed_files(task)) == ("COMPLETED", ["sums.py"])
        copy = shutil.copytree(failing_repository, tmp_path / task["id"])
        apply_patch(copy, task)
        fixes.append(run_shell(copy, "python3 test_sums.py; tail -n 1 sums.py").strip())
    assert sorted(fixes) == [f"return {expression}" for expression in expressions]


@pytest.mark.only("claude")
def test_send_shows_and_applies_patch(failing_repository, conversation, host, model, agent):
    def build_command(*flags):
        model.enqueue("Fixed.")
        return [BINARY, "send", "--data-dir", host.data, *flags]

    def start_paused_task():
        model.enqueue(build_fix_call(agent, "a + b"))
        return Conversation(conversation.client).send("Fix the failing test")["id"]

    def send(*flags):
        return subprocess.run(
            build_command("--task", start_paused_task(), *flags, "yes"),
            cwd=failing_repository,
            capture_output=True,
            text=True,
        )

    assert "-    return a - b\n+    return a + b\n" in send().stdout
    assert run_shell(failing_repository, "git status --short") == ""
    assert send("--apply").returncode == 0
    run_shell(failing_repository, "python3 test_sums.py; git checkout --quiet sums.py")

    master_fd, slave_fd = pty.openpty()
    at_terminal = ["setsid", "--ctty", *build_command("--task", start_paused_task(), "yes")]
    with subprocess.Popen(
        at_terminal, cwd=failing_repository, stdin=slave_fd, stdout=slave_fd, stderr=slave_fd
    ) as sending:
        os.close(slave_fd)
        output = b""
        while b"Apply the patch" not in output:
            output += os.read(master_fd, 4096)
        os.write(master_fd, b"y\n")
        assert sending.wait(TIMEOUT_SECONDS) == 0
    os.close(master_fd)
    run_shell(failing_repository, "python3 test_sums.py")
