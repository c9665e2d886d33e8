"""Times what a 200 MB node_modules adds to a new conversation, against copying it.

tests/interop/run bench_dependencies.py --quiet
"""

import os
import shutil
import subprocess
import time
from statistics import median

import pytest

from harness.clients import Client
from harness.conversation import Conversation
from harness.host import Host
from harness.messages import get_state
from harness.repositories import commit_all

PACKAGE_COUNT, FILES_PER_PACKAGE, FILE_BYTES = 800, 32, 8192
ROUNDS = 25


def create_repository(directory, package_count):
    (directory / "node_modules").mkdir(parents=True)
    (directory / ".gitignore").write_text("node_modules/\n")
    for package_index in range(package_count):
        package = directory / f"node_modules/package-{package_index}"
        package.mkdir()
        for file_index in range(FILES_PER_PACKAGE):
            (package / f"{file_index}.js").write_bytes(os.urandom(FILE_BYTES))
    if not package_count:
        (directory / "node_modules").rmdir()
    commit_all(directory)


def measure_seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


@pytest.mark.only("codex")
@pytest.mark.timeout(900)
def test_node_modules_overhead(tmp_path, agent, model, driver, capsys):
    hosts = {}
    for name, package_count in (("with", PACKAGE_COUNT), ("without", 0)):
        create_repository(tmp_path / name / "repository", package_count)
        backend = agent.build_backend(model.server.url, tmp_path / name / "repository")
        # With no spare, each conversation waits for its clone and its mounts.
        settings = {"backend": "agent", "backends": {"agent": backend}, "session": {"spare": False, "maxProcesses": 1}}
        hosts[name] = Host(tmp_path / name, settings, agent.environment)

    def run_conversation(host, *calls):
        model.enqueue(*calls, "Done.")
        assert get_state(Conversation(Client(driver("python-1.0"), host)).send_and_approve("Hello.")) == "COMPLETED"

    differences, copy_times = [], []
    with hosts["with"].running(), hosts["without"].running():
        run_conversation(hosts["without"])
        run_conversation(hosts["with"], agent.build_shell_call("echo packages=$(ls node_modules | wc -l)"))
        assert f"packages={PACKAGE_COUNT}" in model.get_prompt()
        for _ in range(ROUNDS):
            times = {name: measure_seconds(run_conversation, host) for name, host in hosts.items()}
            differences.append(times["with"] - times["without"])
    for _ in range(5):
        copy_command = ["cp", "-a", tmp_path / "with/repository/node_modules", tmp_path / "copy"]
        copy_times.append(measure_seconds(subprocess.check_call, copy_command))
        shutil.rmtree(tmp_path / "copy")

    added, copying = median(differences), median(copy_times)
    with capsys.disabled():
        print(f"\nAdds {added * 1000:.0f} ms; cp -a takes {copying * 1000:.0f} ms; ratio {added / copying:.3f}")
