"""Inspects the test run's processes, which are the only ones in its PID namespace."""

import os
from contextlib import suppress
from pathlib import Path

#: Unique for each pytest worker, so that a worker does not match another worker's process.
LONG_COMMAND = f"sleep 86400.{os.getpid():07}"
DETACHED_COMMAND = f"sleep 86401.{os.getpid():07}"
#: Some agents kill a command's process group when the command returns, so this script waits until `DETACHED_COMMAND`
#: has left the group.
DETACH_SCRIPT = (
    f"setsid --fork sh -c 'touch detached; exec {DETACHED_COMMAND}' </dev/null >/dev/null 2>&1; "
    "until test -e detached; do sleep 0.05; done"
)


def list_command_lines() -> list[list[str]]:
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(FileNotFoundError, ProcessLookupError):
            found.append(file.read_text().split("\0")[:-1])
    return found


def is_running(command: str) -> bool:
    return command.split() in list_command_lines()


def has_process_in(directory: Path) -> bool:
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if link.readlink() == directory:
                return True
    return False
