"""The pinned external programs that the tests run, and their installers."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLIENTS = HERE.parent / "clients"
TEMPLATES = HERE.parents[2] / "host/cli/templates"
CACHE = Path(os.environ["A2A_INTEROP_CACHE"])

Pin = str | Path


@dataclass(frozen=True)
class Peer:
    """A directory in the cache. It is reinstalled when a pin or a pinned file changes."""

    name: str
    recipe: Callable[..., None]
    pins: tuple[Pin, ...]

    @property
    def directory(self) -> Path:
        return CACHE / self.name

    def path(self, relative: str) -> Path:
        path = self.directory / relative
        if not path.exists():
            raise FileNotFoundError(f"{path} is missing: remove {self.directory} and use tests/interop/run")
        return path

    def install(self) -> None:
        pinned = b"\0".join(pin.read_bytes() if isinstance(pin, Path) else pin.encode() for pin in self.pins)
        digest = hashlib.sha256(pinned).hexdigest()
        stamp = self.directory / ".installed"
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / f"{self.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if stamp.exists() and stamp.read_text() == digest:
                return
            print(f"Installing {self.name} in {self.directory}", file=sys.stderr)
            if self.directory.exists():
                shutil.rmtree(self.directory)
            self.recipe(self.directory, *self.pins)
            stamp.write_text(digest)


def run_command(*command: Pin) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def install_pip(directory: Path, requirements: Path) -> None:
    run_command(sys.executable, "-m", "venv", directory)
    run_command(directory / "bin/pip", "install", "--quiet", "--requirement", requirements)


def install_pip_with_wheels(directory: Path, requirements: Path) -> None:
    """The wheels are for a test that installs them again, with no network."""
    install_pip(directory, requirements)
    run_command(
        directory / "bin/pip", "download", "--quiet", "--requirement", requirements, "--dest", directory / "wheels"
    )


def install_npm_project(directory: Path, manifest: Path) -> None:
    directory.mkdir()
    shutil.copy(manifest, directory)
    run_command("npm", "install", "--no-audit", "--no-fund", "--prefix", directory)


def install_npm(directory: Path, package: str) -> None:
    run_command("npm", "install", "--no-audit", "--no-fund", "--prefix", directory, package)


def install_npm_locked(directory: Path, *manifests: Path) -> None:
    directory.mkdir()
    for manifest in manifests:
        shutil.copy(manifest, directory)
    run_command("npm", "ci", "--no-audit", "--no-fund", "--prefix", directory)


def install_crate(directory: Path, *crate: str) -> None:
    run_command(
        "cargo",
        "install",
        "--quiet",
        "--locked",
        "--debug",
        "--config=profile.dev.debug=false",
        "--root",
        directory,
        *crate,
    )


def install_conda(directory: Path, package: str) -> None:
    channel = ("--override-channels", "--channel=conda-forge")
    run_command("micromamba", "create", "--yes", "--quiet", *channel, "--prefix", directory, package)


def install_go(directory: Path, package: str, *libraries: str) -> None:
    install_conda(directory, package)
    run_command("env", f"GOCACHE={directory}/build-cache", directory / "go/bin/go", "build", *libraries)


def convert_to_gguf(directory: Path, model: str, converter: Path) -> None:
    GGUF_TOOLS.install()
    directory.mkdir()
    with tempfile.TemporaryDirectory() as download:
        run_command(GGUF_TOOLS.path("bin/python"), "-P", converter, model, download, directory / "model.gguf")


PYTEST = Peer("pytest", install_pip, (HERE / "pytest.txt",))
GGUF_TOOLS = Peer("gguf", install_pip, (HERE / "gguf.txt",))
PYTHON_1_0 = Peer("python-1.0", install_pip, (HERE / "python-1.0.txt",))
PYTHON_0_3 = Peer("python-0.3", install_pip, (HERE / "python-0.3.txt",))
JAVASCRIPT = Peer("javascript", install_npm_locked, (CLIENTS / "package.json", CLIENTS / "package-lock.json"))
# Its one default feature is TLS, which no test uses and which is slow to build.
A2A_CLI = Peer("a2a-cli", install_crate, ("a2a-cli@0.4.5", "--no-default-features"))
CLAUDE = Peer("claude", install_npm, ("@anthropic-ai/claude-code@2.1.361",))
CODEX = Peer("codex", install_npm, ("@openai/codex@0.182.0",))
COPILOT_CLI = Peer("copilot-cli", install_npm, ("@github/copilot@1.0.102",))
COPILOT = Peer("copilot", install_npm, ("@github/copilot-sdk@1.0.34",))
OPENCODE = Peer("opencode", install_npm, ("opencode-linux-x64@1.19.6",))
GEMINI = Peer("gemini", install_npm, ("@google/gemini-cli@0.72.0",))
ANTIGRAVITY = Peer("antigravity", install_pip, (HERE.parents[2] / "plugins/antigravity/requirements.txt",))
OTLP = Peer("otlp", install_pip, (HERE / "otlp.txt",))
CARGO_DENY = Peer("cargo-deny", install_conda, ("cargo-deny=0.19.0",))
COMPONENTIZE_PY = Peer("componentize-py", install_pip_with_wheels, (TEMPLATES / "python/requirements.txt",))
JCO = Peer("jco", install_npm_project, (TEMPLATES / "js/package.json",))
LLAMA = Peer("llama.cpp", install_conda, ("llama.cpp=9222=cpu*",))
GO = Peer("go", install_go, ("go-nocgo=1.26.3", "testing", "testing/internal/testdeps"))
# For features that Debian's git lacks, such as reftable.
GIT = Peer("git", install_conda, ("git=2.56.0",))
MOCHA = Peer("mocha", install_npm, ("mocha@12.0.3",))
DEVELOPER_PYTHON = Peer("developer-python", install_conda, ("python=3.15.1",))
DEVELOPER_WHEELS = Peer("developer-wheels", install_pip_with_wheels, (HERE / "developer-python.txt",))
SMOL = Peer("smollm2", convert_to_gguf, ("HuggingFaceTB/SmolLM2-135M-Instruct", HERE / "to_gguf.py"))

ALL = (
    PYTEST,
    PYTHON_1_0,
    PYTHON_0_3,
    JAVASCRIPT,
    CLAUDE,
    CODEX,
    COPILOT,
    COPILOT_CLI,
    OPENCODE,
    GEMINI,
    ANTIGRAVITY,
    OTLP,
    CARGO_DENY,
    COMPONENTIZE_PY,
    JCO,
    LLAMA,
    SMOL,
    A2A_CLI,
    GO,
    GIT,
    MOCHA,
    DEVELOPER_PYTHON,
    DEVELOPER_WHEELS,
)
