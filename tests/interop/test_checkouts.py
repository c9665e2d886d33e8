"""Each kind of checkout that git offers, and directories outside git, against the real git and git-lfs."""

import os
import shutil
from pathlib import Path

import pytest

from harness.jobs import DESCRIBE_TREE_SCRIPT, WITHOUT_USER_NAMESPACES
from harness.repositories import get_patch, list_changed_files, run_shell, snapshot_files
from peers import GIT

#: Has every kind of entry that `git status` shows for ordinary files.
MAKE_CHANGES = """echo staged >> b; git add b; echo unstaged >> b; echo new > added; git add added
echo intended > intended; git add --intent-to-add intended; echo untracked > untracked"""
SHOW_STATUS = "git status --porcelain=v2 --branch; git diff; git diff --cached; git log --format='%H %D'"
ADD_SUBMODULE = """git clone --quiet . ../library; git clone --quiet . ../other; cd ../other
git -c protocol.file.allow=always submodule --quiet add $PWD/../library; git commit --quiet --message=Submodule"""
ALLOW_FILTER = "git config uploadpack.allowFilter true"

#: Each script runs in a repository, and makes `../other`.
CHECKOUTS = {
    "plain": "git clone --quiet . ../other; git -C ../other commit --quiet --allow-empty --message=Ahead",
    "detached": "git clone --quiet . ../other; git -C ../other checkout --quiet --detach HEAD~",
    "blobless": f"{ALLOW_FILTER}; git clone --quiet --filter=blob:none file://$PWD ../other",
    "treeless": f"{ALLOW_FILTER}; git clone --quiet --filter=tree:0 file://$PWD ../other",
    "shallow": "git clone --quiet --depth=1 file://$PWD ../other",
    "sparse": "git clone --quiet --sparse . ../other",
    "sparse index, blobless": f"""{ALLOW_FILTER}; git clone --quiet --sparse --filter=blob:none file://$PWD ../other
        git -C ../other sparse-checkout reapply --sparse-index""",
    "split index": "git clone --quiet . ../other; git -C ../other update-index --split-index --index-version=4",
    "linked worktree": "git worktree add --quiet -b side ../other",
    "worktree of a bare repository": "git clone --quiet --bare . ../bare; git -C ../bare worktree add -q ../other main",
    "sha256": """git init --quiet --object-format=sha256 ../other; cp b ../other; cd ../other
        git add b; git commit --quiet --message=First""",
    "reftable": "git clone --quiet --ref-format=reftable . ../other",
    "reftable worktree": """git clone --quiet --ref-format=reftable . ../main
        git -C ../main worktree add --quiet -b side ../other""",
    "includeIf": """git clone --quiet . ../other; printf '[http]\\nextraheader = dummy\\n' > ../included
        git -C ../other config "includeIf.gitdir:$(realpath ../other)/.git.path" "$(realpath ../included)" """,
    "submodule": f"{ADD_SUBMODULE}; echo edited >> library/b",
    "submodule not checked out": f"{ADD_SUBMODULE}; git submodule --quiet deinit library",
    "inside a submodule": """git clone --quiet . ../super; cd ../super
        git -c protocol.file.allow=always submodule --quiet add $PWD/../workspace; ln -s super/workspace ../other""",
}


@pytest.fixture
def two_commits(repository):
    run_shell(repository, "echo uno > src/a; git commit --quiet --all --message=Second; git tag --message=Tag v1")
    return repository


@pytest.mark.parametrize("wrapper", [(), WITHOUT_USER_NAMESPACES], ids=["namespaces", "no namespaces"])
@pytest.mark.parametrize("script", CHECKOUTS.values(), ids=CHECKOUTS)
def test_checkout_preserves_status_and_accepts_patch(serve, two_commits, monkeypatch, script, wrapper):
    if "reftable" in script:
        monkeypatch.setenv("PATH", f"{GIT.path('bin')}:{os.environ['PATH']}")
    run_shell(two_commits, script)
    checkout = (two_commits.parent / "other").resolve()
    run_shell(checkout, MAKE_CHANGES)
    expected, before = run_shell(checkout, SHOW_STATUS), snapshot_files(checkout)
    agent = serve(checkout, wrapper=wrapper)

    assert agent.get_output(SHOW_STATUS) == expected
    task = agent.run("echo fixed >> b; printf '\\0' > binary; git add .; git commit -qm Mine; git fsck; git gc -q")
    assert list_changed_files(task) == ["b", "binary"]
    assert snapshot_files(checkout) == before
    assert agent.run_command(checkout, "task", "apply", task["id"]).returncode == 0
    assert run_shell(checkout, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)


def test_blobless_clone_containing_config(serve, two_commits):
    run_shell(two_commits, CHECKOUTS["blobless"])
    checkout = two_commits.parent / "other"
    agent = serve(checkout, config=checkout / "agent.json")
    assert agent.get_output("git status --short; git log --format=%s") == "Second\nFirst\n"


def test_merge_in_progress_can_be_finished(serve, two_commits):
    run_shell(
        two_commits, "git checkout -qb side HEAD~; echo eins > src/a; git commit -qam Side; git merge main || true"
    )
    agent = serve(two_commits)
    assert agent.get_output("git status; git diff") == run_shell(two_commits, "git status; git diff")
    assert len(agent.get_output("echo both > src/a; git commit -qam Merge; git log -1 --format=%P").split()) == 2


def test_subdirectory_shows_uncommitted_changes(serve, repository):
    run_shell(repository, "echo staged > src/new; git add src/new; echo unstaged >> src/a; touch src/untracked")
    assert serve(repository / "src").get_output("git status --short") == " M a\nA  new\n?? untracked\n"


def test_submodule_edit_shows_in_status(serve, repository):
    run_shell(repository, ADD_SUBMODULE)
    agent = serve(repository.parent / "other")
    script = "git status --short; echo three >> library/b; git status --short; git -C library status --short"
    assert agent.get_output(script) == " m library\n M b\n"


@pytest.mark.parametrize("wrapper", [(), WITHOUT_USER_NAMESPACES], ids=["namespaces", "no namespaces"])
def test_lfs_files_are_restored_and_patched(serve, repository, wrapper):
    run_shell(
        repository,
        """git lfs install --local; git lfs track '*.bin'; seq 9 > text.bin; head -c 999 /dev/urandom > data.bin
        echo committed > edited.bin; git add .; git commit --quiet --message=LFS; echo edited > edited.bin""",
    )
    agent = serve(repository, wrapper=wrapper)
    assert agent.get_output("git status --short; touch *.bin; git status --short") == " M edited.bin\n" * 2
    assert agent.get_output("rm *.bin; git checkout -q -- .; cat edited.bin; head -1 text.bin") == "committed\n1\n"
    task = agent.run("sed -i s/1/one/ text.bin; printf '\\0more' >> data.bin")
    run_shell(repository, "sed -i s/3/three/ text.bin")
    assert agent.run_command(repository, "task", "apply", task["id"]).returncode == 0
    agent.run("sed -i s/3/three/ text.bin")
    assert run_shell(repository, DESCRIBE_TREE_SCRIPT) == agent.get_output(DESCRIBE_TREE_SCRIPT)


@pytest.mark.parametrize("mode", ["clone", "in-place"])
def test_repository_settings_run_no_program(serve, repository, tmp_path, mode):
    """Unconfined, so that a program that ran could write its marker."""
    program = f"touch {tmp_path}/ran"
    run_shell(
        repository,
        f"""echo '*.txt filter=upper' > .gitattributes; git config filter.upper.clean '{program}; tr a-z A-Z'
        echo lower > filtered.txt; touch -d yesterday filtered.txt; git add .; git commit --quiet --message=Filter
        touch b; git config core.fsmonitor '{program}; false'; git config filter.upper.smudge '{program}; cat'
        printf '#!/bin/sh\\n{program}' > .git/hooks/post-index-change; chmod +x .git/hooks/*; rm {tmp_path}/ran""",
    )
    agent = serve(repository, workspace={"mode": mode}, children={"confinement": "none"})
    if mode == "clone":
        assert agent.get_output("git status --short; cat filtered.txt") == "lower\n"
    task = agent.run("echo more >> filtered.txt")
    assert agent.run_command(repository, "task", "apply", task["id"]).returncode == 0
    assert (repository / "filtered.txt").read_text() == "lower\nmore\n"
    assert not (tmp_path / "ran").exists()


def test_stashes_and_unreachable_objects_cannot_be_read(serve, repository):
    run_shell(
        repository,
        """echo private-stash >> b; echo private-untracked > u; git stash --quiet --include-untracked
        echo private-dangling | git hash-object -w --stdin; git gc --quiet
        echo private-amended > c; git add c; git commit --quiet --message=Oops""",
    )
    list_private = "git cat-file --batch-all-objects --batch | grep --text --only-matching 'private-[a-z]*' || true"
    agent = serve(repository)
    assert agent.get_output(f"git stash list; {list_private}") == "private-amended\n"
    agent.run(f"! ls {repository}/.git/objects/pack/*.pack; ! touch $(cat .git/objects/info/alternates)/new")

    run_shell(repository, "git rm --quiet c; git commit --quiet --amend --allow-empty --message=Fixed")
    assert agent.start_conversation().get_output(f"git log --format=%s; {list_private}") == "Fixed\nFirst\n"
    run_shell(repository, "git reflog expire --expire=now --all; git gc --quiet --prune=now")
    assert agent.get_output("git show HEAD:c") == "private-amended\n"


def test_global_ignore_file_applies(serve, repository):
    ignore_file = Path.home() / ".config/git/ignore"
    ignore_file.parent.mkdir(parents=True, exist_ok=True)
    ignore_file.write_text("*.globally-ignored\n")
    (repository / "key.globally-ignored").touch()
    task = serve(repository).run("test ! -e key.globally-ignored; touch new.globally-ignored; test -z $(git status -s)")
    assert get_patch(task) == b""


def test_version_0_1_clone_is_migrated(serve, repository):
    agent = serve(repository)
    job_directory = agent.find_job_directory()
    agent.run("echo three >> b; git commit --quiet --all --message=Mine")
    agent.host.stop()
    shutil.rmtree(job_directory / "history")
    run_shell(job_directory, "rm origin.json last-task ledger/source-index ledger/info/exclude")
    (job_directory / "tree/.git/objects/info/alternates").write_text(f"{repository}/.git/objects\n")
    agent.host.start()
    assert agent.get_output("git log --format=%s; git status --short") == "Mine\nFirst\n"
    assert list_changed_files(agent.run("touch new")) == ["new"]


@pytest.mark.parametrize("is_ignored_by_repository", [False, True])
def test_non_git_directory_is_copied_without_dependencies(serve, workspace, is_ignored_by_repository):
    if is_ignored_by_repository:
        run_shell(workspace, "git init --quiet; echo project > .gitignore")
    run_shell(workspace, "mkdir -p project/empty; echo one > project/a")
    project = workspace / "project"
    before = snapshot_files(project)
    agent = serve(project)
    task = agent.run(
        """test -d empty -a ! -e .git; echo two >> a; mkdir -p web/node_modules env/lib
        touch new web/node_modules/module.js env/pyvenv.cfg env/lib/module.py"""
    )
    assert list_changed_files(task) == ["a", "new"]
    assert agent.start_conversation().get_output("ls; cat a") == "a\nempty\none\n"
    assert snapshot_files(project) == before
    assert agent.run_command(project / "empty", "task", "apply", task["id"]).returncode == 0
    assert run_shell(project, "ls; cat a") == "a\nempty\nnew\none\ntwo\n"


def test_non_git_directory_has_no_patch_in_place(serve, workspace):
    assert get_patch(serve(workspace, workspace={"mode": "in-place"}).run("touch output")) == b""
    assert (workspace / "output").exists()
