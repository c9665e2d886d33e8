"""`--record`: saves scenarios as the cases in plugins/NAME/cases, which `cargo test` replays."""

import json
import os
import re
import socket
import subprocess
import tempfile
import tomllib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness.host import BINARY, Host
from harness.mcp_server import TOKEN
from harness.scripted_model import KEY

ROOT = Path(__file__).parents[3]
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
PEER_CACHE = os.environ["A2A_INTEROP_CACHE"]

MODULES = ("test_agents.py", "test_model.py")
#: Maps the prefix of a test's name to the name of its case.
SCENARIOS = {
    "test_two_turns": "two-turns",
    "test_approved_edit": "approved",
    "test_denied_edit": "denied",
    "test_question_pauses": "question",
    "test_mcp_tool_call": "mcp",
    "test_model_error": "failures",
    "test_cancel_ends": "cancel",
    "test_timeout_ends": "timeout",
    "test_conversation_survives": "resume",
}
#: Longer strings and lists are a vendor's prompts and catalogs, and are truncated.
MAX_INPUT_CHARACTERS = 240
MAX_ITEMS = 5
PREFIX_CHARACTERS = 40
#: Longer output is a script that the plugin forwards. It is truncated, so that editing the script does not invalidate
#: the cases.
MAX_OUTPUT_CHARACTERS = 2000
#: The kind of a notification, such as `session.idle` or `turn/started`.
KIND = re.compile(r'"(?:method|type)":"(\w+[./][\w./]+)"')
PASSED = pytest.StashKey[bool]()


def get_scenario(test: pytest.Item) -> str | None:
    return next((name for prefix, name in SCENARIOS.items() if test.name.startswith(prefix)), None)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record", action="store_true", help="record the bundled plugins' cases again")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("record"):
        items[:] = [test for test in items if test.path.name in MODULES and get_scenario(test)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    item.stash[PASSED] = True


@pytest.fixture(autouse=True)
def recording(request: pytest.FixtureRequest) -> Iterator[None]:
    if not request.config.getoption("record"):
        yield
        return
    directory: Path = request.getfixturevalue("tmp_path")
    request.getfixturevalue("monkeypatch").setattr(Host, "flags", ("--record", str(directory / "recordings")))
    yield
    if PASSED in request.node.stash:
        api = request.node.callspec.params.get("api")
        save_cases(directory, "-".join(filter(None, [api, get_scenario(request.node)])))


def save_cases(directory: Path, scenario: str) -> None:
    """Replaces a scenario's cases, once the new ones have replayed."""
    files = sorted((directory / "recordings").iterdir())
    (plugin,) = {file.stem.rpartition("-")[0] for file in files}
    for file in files:
        file.write_text(sanitize_recording(file.read_text(), plugin, scenario))
    subprocess.run([BINARY, "plugin", "test", plugin, *files, "--data-dir", directory / "data"], check=True)
    cases = ROOT / "plugins" / plugin / "cases"
    cases.mkdir(exist_ok=True)
    for old in cases.glob(f"{scenario}-[0-9]*.jsonl"):
        old.unlink()
    for number, file in enumerate(files, 1):
        (cases / f"{scenario}-{number}.jsonl").write_text(file.read_text())


def sanitize_recording(recording: str, plugin: str, scenario: str) -> str:
    header, *lines = recording.replace(PEER_CACHE, "/peers").splitlines()
    sources = [*(ROOT / "plugins" / plugin / "src").glob("*.rs"), *(ROOT / "sdk/acp/src").glob("*.rs")]
    trimmer = Trimmer("".join(file.read_text() for file in sources), retains_samples=scenario == "approved")
    events = [
        trimmer.truncate(json.loads(line), line.startswith('{"read"')) for line in lines if trimmer.should_retain(line)
    ]
    text = "\n".join([header, *(json.dumps(event, ensure_ascii=False, separators=(",", ":")) for event in events), ""])
    for private in (KEY, TOKEN, str(ROOT), str(Path.home()), f"{tempfile.gettempdir()}/pytest"):
        assert private not in text, f"the recording holds {private}"
    return text


@dataclass
class Trimmer:
    """Reduces the size of one recording. In the plugin's expected output, an ellipsis matches any text."""

    #: The plugin's source code. A notification kind that does not appear in it is unhandled.
    source: str
    #: Whether to retain one notification of each unhandled kind, to show that the plugin ignores it.
    retains_samples: bool
    streams: set[str] = field(default_factory=set)
    unhandled_kinds: set[str] = field(default_factory=set)
    truncated_prefixes: set[str] = field(default_factory=set)

    def should_retain(self, line: str) -> bool:
        if not line.startswith('{"read"'):
            return True
        # The first message of a stream, whatever its kind, signals to the plugin that the stream is open.
        if (stream := line.partition(",")[0]) not in self.streams:
            self.streams.add(stream)
            return True
        kinds = [] if '"result":' in line else KIND.findall(line)
        # The second match, if any, is the kind of an event nested in the notification.
        if not kinds or (kind := kinds[:2][-1]) in self.source:
            return True
        is_first = kind not in self.unhandled_kinds
        self.unhandled_kinds.add(kind)
        return is_first and self.retains_samples

    def truncate(self, value: object, is_input: bool) -> object:
        match value:
            case str():
                return self.truncate_input(value) if is_input else self.truncate_output(value)
            case list():
                is_catalog = len(value) > MAX_ITEMS and all(isinstance(item, str) or is_named(item) for item in value)
                return [self.truncate(item, is_input) for item in (value[:1] if is_input and is_catalog else value)]
            case dict():
                return {key: self.truncate(item, is_input) for key, item in value.items()}
            case _:
                return value

    def truncate_input(self, text: str) -> str:
        if len(text) <= MAX_INPUT_CHARACTERS:
            return "machine" if text == socket.gethostname() else text
        self.truncated_prefixes.add(text[:PREFIX_CHARACTERS])
        return text[:PREFIX_CHARACTERS] + "…"

    def truncate_output(self, text: str) -> str:
        quotes_truncated_input = len(text) > MAX_INPUT_CHARACTERS and any(
            prefix in text for prefix in self.truncated_prefixes
        )
        if quotes_truncated_input or len(text) > MAX_OUTPUT_CHARACTERS:
            return text[:PREFIX_CHARACTERS] + "…"
        return "…" if text == VERSION else text


def is_named(item: object) -> bool:
    return isinstance(item, dict) and "name" in item
