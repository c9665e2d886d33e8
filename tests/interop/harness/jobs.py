"""Fixtures for tests of clones and patches, in which the probe plugin runs shell scripts."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harness import Json, wait_until
from harness.clients import Client
from harness.conversation import Conversation
from harness.host import BINARY, Host
from harness.messages import build_request, get_answer, get_state, get_text
from harness.processes import LONG_COMMAND, is_running
from harness.repositories import commit_all, run_shell

SECRET = "sk-jobs-0123456789"

#: A wrapper for a command that must be unable to create user namespaces.
WITHOUT_USER_NAMESPACES = (
    *("unshare", "--map-current-user", "--keep-caps", "sh", "-ec"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --ambient-caps=-all --inh-caps=-all "$@"',
    "sh",
)

#: Lists a working tree in a way that shows every difference that a patch can carry.
DESCRIBE_TREE_SCRIPT = """
find . -name .git -prune -o -type l -printf '%p -> %l\\n' -o -type f -perm -u+x -printf '%p runs\\n' | sort | cat -v
find . -name .git -prune -o -type f -exec sha256sum {} + | sort | cat -v
"""


def create_script_part(script: str) -> Json:
    return {"data": {"action": {"run": {"program": "sh", "args": ["-ec", f"exec 2>&1; {script}"]}}}}


def get_omission(task: Json) -> str:
    (artifact,) = (artifact for artifact in task["artifacts"] if artifact["name"] == "patch.omitted")
    return get_text(artifact)


def create_probe_settings(directory: Path, entry: Json | None = None, **settings: Any) -> Json:
    needs = {"programs": [{"name": "sh"}], "workspace": {"path": str(directory), "access": "write"}}
    grants = {"programs": ["sh"], "folders": {"write": [str(directory)]}}
    # `usual` is the action for a message without one, such as the text that `send` sends.
    config = {"needs": needs, "apiKey": SECRET, "usual": create_script_part("true")["data"]["action"]}
    probe = {"config": config, "grants": grants} | (entry or {})
    return {"backends": {"probe": probe}, "session": {"spare": False}} | settings


@dataclass
class ProbeShell:
    """A conversation with the probe."""

    conversation: Conversation
    host: Host

    def run(self, script: str, **fields: Any) -> Json:
        task = self.conversation.send(create_script_part(script), **fields)
        assert (get_state(task), get_answer(task)[-6:]) == ("COMPLETED", "exit 0"), task
        return task

    def get_output(self, script: str) -> str:
        return get_answer(self.run(script)).removesuffix("exit 0")

    def submit(self, script: str) -> Json:
        part, configuration = create_script_part(script), {"returnImmediately": True}
        return self.conversation.client.run(
            build_request(part, contextId=self.conversation.context, configuration=configuration)
        )

    def start_hanging_task(self, script: str) -> Json:
        """Starts a task that runs the script and then hangs."""
        task = self.submit(f"{script}; {LONG_COMMAND}")
        wait_until(lambda: is_running(LONG_COMMAND), "the script to finish")
        return task

    def get_task(self, task: Json) -> Json:
        return self.conversation.client.call("get", id=task["id"])

    def wait_for_end(self, task: Json) -> Json:
        wait_until(lambda: get_state(self.get_task(task)) not in ("SUBMITTED", "WORKING"), "the task to end")
        return self.get_task(task)

    def cancel(self, task: Json) -> Json:
        return self.conversation.client.call("cancel", id=task["id"])

    def start_conversation(self) -> "ProbeShell":
        return ProbeShell(Conversation(self.conversation.client), self.host)

    def wait_for_spare(self, count: int) -> None:
        wait_until(lambda: self.host.log.read_text().count("a spare is ready") >= count, f"spare {count}")

    def is_spare(self) -> bool:
        return '"spare":true' in get_answer(self.conversation.send({"data": {"action": "know"}}))

    def find_job_directory(self) -> Path:
        """The host's directory for this conversation's clone."""
        return Path(self.get_output("cat .git/objects/info/alternates")).parents[1]

    def run_command(self, directory: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Runs `a2a-host` against this host, in `directory`."""
        command: list[str | Path] = [BINARY, *arguments, "--data-dir", self.host.data]
        return subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True)


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """One data directory for a module's tests, so that its store and key are made once."""
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture
def serve(module_directory: Path, driver: Callable[[str], Any]) -> Iterator[Callable[..., ProbeShell]]:
    with ExitStack() as stack:

        def start_host(
            directory: Path, config: Path | None = None, wrapper: tuple[str, ...] = (), **settings: Any
        ) -> ProbeShell:
            host = Host(module_directory, {}, {})
            host.log.unlink(missing_ok=True)
            host.config, host.wrapper = config or host.config, wrapper
            host.configure(create_probe_settings(directory, **settings))
            host.copy_plugin("probe")
            return ProbeShell(Conversation(Client(driver("python-1.0"), stack.enter_context(host.running()))), host)

        yield start_host


@pytest.fixture
def repository(workspace: Path) -> Path:
    run_shell(workspace, "mkdir src; echo one > src/a; echo two > b; echo '/built/' > .gitignore")
    commit_all(workspace)
    return workspace
