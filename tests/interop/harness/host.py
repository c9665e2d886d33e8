"""The built binary, serving one settings file."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from harness import TIMEOUT_SECONDS, Json

BINARY = os.environ["A2A_HOST_BINARY"]
PLUGINS = Path(os.environ["A2A_INTEROP_PLUGINS"])
# Shared by all hosts, so that each plugin is compiled once. The home is the run's temporary directory.
COMPILE_CACHE = Path.home() / "compiled"


class Host:
    #: Additional arguments for `serve`.
    flags: tuple[str, ...] = ()
    #: A command that runs `serve`, which is appended to it.
    wrapper: tuple[str, ...] = ()

    def __init__(self, directory: Path, settings: Json, environment: dict[str, str]) -> None:
        self.data = directory / "data"
        self.config = directory / "agent.json"
        self.log = directory / "host.log"
        self.environment = os.environ | environment
        self.configure(settings)
        COMPILE_CACHE.mkdir(exist_ok=True)
        if not self.data.exists():
            self.data.mkdir(mode=0o700, parents=True)
            (self.data / "cache").symlink_to(COMPILE_CACHE)

    def configure(self, settings: Json) -> None:
        """Writes the settings atomically. A running host reloads them."""
        temporary_path = self.config.with_suffix(".draft")
        temporary_path.write_text(json.dumps(settings))
        temporary_path.replace(self.config)

    def copy_plugin(self, plugin: str) -> None:
        (self.data / "plugins").mkdir(parents=True, exist_ok=True)
        shutil.copy(PLUGINS / f"a2a_host_test_{plugin}.wasm", self.data / "plugins" / f"{plugin}.wasm")

    def start(self) -> None:
        command: list[str | Path] = [BINARY, "serve", "--config", self.config, "--data-dir", self.data, "--port", "0"]
        command = [*self.wrapper, *command, *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith("Listening on "), self.log.read_text()
        self.url = line.split()[-1]
        self.port = urlsplit(self.url).port
        self.key = (self.data / "default.key").read_text().strip()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate(timeout=TIMEOUT_SECONDS)

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate(timeout=TIMEOUT_SECONDS)
        print(self.log.read_text())
        assert self.process.returncode == 0

    @contextmanager
    def running(self) -> Iterator["Host"]:
        self.start()
        try:
            yield self
        finally:
            self.stop()
