"""A plugin author's shell, with the binary on the PATH, and each language's tools and offline dependencies."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import peers
from harness.clients import NODE
from harness.host import BINARY, PLUGINS


class AuthorShell:
    def __init__(self, directory: Path, data: Path) -> None:
        """Runs commands in a new, empty subdirectory of `directory`."""
        programs = directory / "bin"
        self.directory = directory / "work"
        for created in (programs, self.directory):
            created.mkdir()
        (programs / "a2a-host").symlink_to(BINARY)
        (programs / "node").symlink_to(NODE)
        path = [programs, Path(os.environ["A2A_INTEROP_CARGO"]).parent, Path(sys.executable).parent]
        self.environment = os.environ | {
            "PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
            "A2A_HOST_DATA_DIR": str(data),
            "CARGO_HOME": os.environ["A2A_INTEROP_CARGO_HOME"],
            "RUSTUP_HOME": os.environ["A2A_INTEROP_RUSTUP_HOME"],
            "CARGO_NET_OFFLINE": "true",
            # The SDK's dependencies have been built there already.
            "CARGO_TARGET_DIR": str(PLUGINS.parents[1]),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(peers.COMPONENTIZE_PY.path("wheels")),
        }

    def try_run(self, command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["sh", "-c", command],
            cwd=self.directory,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def run(self, command: str) -> str:
        """Asserts that `command` succeeds, and returns its stdout."""
        if command.startswith("cd "):
            self.directory /= command.removeprefix("cd ")
            return ""
        result = self.try_run(command)
        assert result.returncode == 0, f"$ {command}\n{result.stdout}{result.stderr}"
        return result.stdout

    @contextmanager
    def running(self, command: str) -> Iterator[Iterator[str]]:
        """Runs `command` in the background, and yields the lines of its stdout."""
        with subprocess.Popen(
            ["sh", "-c", f"exec {command}"], cwd=self.directory, env=self.environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                assert process.stdout
                yield process.stdout
            finally:
                process.terminate()
