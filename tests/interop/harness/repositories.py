"""Helpers for test repositories and for the patches that tasks return."""

import base64
import os
import subprocess
from pathlib import Path

from harness import Json

IDENTITY = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}


def run_shell(directory: Path, script: str) -> str:
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, env=os.environ | IDENTITY, text=True)


def commit_all(directory: Path) -> None:
    run_shell(directory, "git init --quiet --initial-branch=main; git add --all; git commit --quiet --message=First")


def get_patch(task: Json) -> bytes:
    parts = [
        part for artifact in task.get("artifacts", []) if artifact["name"] == "patch" for part in artifact["parts"]
    ]
    return b"".join(part["text"].encode() if "text" in part else base64.b64decode(part["raw"]) for part in parts)


def apply_patch(directory: Path, task: Json) -> None:
    subprocess.run(["git", "apply", "--whitespace=nowarn"], cwd=directory, input=get_patch(task), check=True)


def list_changed_files(task: Json) -> list[str]:
    """The files in a task's patch."""
    headers = [line for line in get_patch(task).splitlines() if line.startswith(b"diff --git ")]
    return [header.decode().rpartition(" b/")[2] for header in headers]


def snapshot_files(directory: Path) -> dict[Path, tuple[int, bytes]]:
    """The mode and content of every file under `directory`, including `.git`."""
    return {
        path.relative_to(directory): (
            path.lstat().st_mode,
            bytes(path.readlink()) if path.is_symlink() else path.read_bytes(),
        )
        for path in directory.rglob("*")
        if path.is_symlink() or path.is_file()
    }
