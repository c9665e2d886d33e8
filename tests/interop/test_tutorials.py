"""Follows each tutorial: writes its files, runs its commands and looks for their output."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.author import AuthorShell
from harness.host import Host

DOCS = Path(__file__).parents[2] / "docs"
# A file's block comes after a line that ends in its name and a colon.
BLOCK = re.compile(r"(?:`(?P<file>[^`\n]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<body>.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", ["tutorial-skill.md", "tutorial-backend.md"])
def test_tutorial(page, tmp_path):
    author = AuthorShell(tmp_path, Host(tmp_path, {}, {}).data)
    output, outputs_checked = "", 0
    with ExitStack() as terminals:
        for block in BLOCK.finditer((DOCS / page).read_text()):
            if block["kind"] == "text":
                assert block["body"].strip() in output
                outputs_checked += 1
            elif block["kind"] != "sh":
                (author.directory / block["file"]).write_text(block["body"])
            elif block["body"].startswith("a2a-host serve"):
                assert next(terminals.enter_context(author.running(block["body"]))).startswith("Listening on")
            else:
                output = "".join(map(author.run, block["body"].splitlines()))
    assert outputs_checked >= 2
