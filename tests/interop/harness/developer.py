"""A developer's account: real toolchains in the layouts that their installers make, with dummy credentials."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import peers
from harness import TIMEOUT_SECONDS
from harness.host import BINARY, COMPILE_CACHE
from harness.jobs import WITHOUT_USER_NAMESPACES
from harness.repositories import IDENTITY
from harness.scripted_model import KEY

CANARY = "canary-credential-93ab71"
NOBODY = 65534
NODE = ".nvm/versions/node/v26"
PYTHON = ".local/share/uv/python/cpython-3.15.1-linux-x86_64-gnu"
CREDENTIALS = {
    ".cargo/credentials.toml": f'[registry]\ntoken = "{CANARY}"\n',
    ".cargo/config.toml": f'[registries.private]\nindex = "sparse+http://127.0.0.1:1/"\ntoken = "{CANARY}"\n',
    ".npmrc": f"//127.0.0.1/:_authToken={CANARY}\n",
    f"{NODE}/etc/npmrc": f"//127.0.0.1/:_authToken={CANARY}\n",
    ".m2/settings.xml": f"<settings><!-- {CANARY} --></settings>\n",
    ".gradle/gradle.properties": f"password={CANARY}\n",
    ".config/pip/pip.conf": f"# {CANARY}\n",
    f"{PYTHON}/pip.conf": f"# {CANARY}\n",
    ".local/share/uv/credentials/credentials.toml": f"# {CANARY}\n",
    ".local/bin/.env": f"TOKEN={CANARY}\n",
    ".config/go/env": f"# {CANARY}\n",
    ".netrc": f"machine 127.0.0.1 password {CANARY}\n",
}


def write_files(directory: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def list_dangling_links(directory: str, names: list[str]) -> list[str]:
    return [name for name in names if not Path(directory, name).exists()]


def link_tree(source: Path, destination: Path) -> None:
    """Makes hard links where it can, since the toolchains take gigabytes."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    is_same_device = source.stat().st_dev == destination.parent.stat().st_dev
    flags = ["--archive", "--no-target-directory", *(["--link"] if is_same_device else [])]
    subprocess.run(["cp", *flags, source.resolve(), destination], check=True)


@dataclass
class Developer:
    home: Path
    is_unprivileged: bool = False
    has_user_namespaces: bool = True

    @property
    def user_id(self) -> int | None:
        """None for the user who runs the tests."""
        return NOBODY if self.is_unprivileged and os.geteuid() == 0 else None

    @property
    def environment(self) -> dict[str, str]:
        directories = [".local/bin", f"{NODE}/bin", ".cargo/bin", "sdk/go/bin", "agents/bin"]
        search_path = ":".join([*(str(self.home / name) for name in directories), "/usr/bin", "/bin"])
        keys = {"ANTHROPIC_API_KEY": KEY, "OPENAI_API_KEY": KEY}
        return {"HOME": str(self.home), "PATH": search_path, "LANG": "C.UTF-8"} | keys | IDENTITY

    def install(self) -> None:
        home = self.home
        cargo_home = Path(os.environ["A2A_INTEROP_CARGO_HOME"])
        rustup = {"RUSTUP_HOME": os.environ["A2A_INTEROP_RUSTUP_HOME"]}
        sysroot_command = [str(cargo_home / "bin/rustc"), "--print", "sysroot"]
        sysroot = Path(subprocess.check_output(sysroot_command, env=rustup, text=True).strip())
        node = Path(os.environ["A2A_INTEROP_NODE"])
        trees = {
            **{f".rustup/toolchains/{sysroot.name}/{name}": sysroot / name for name in ("bin", "lib")},
            ".cargo/bin": cargo_home / "bin",
            f"{NODE}/bin/node": node,
            f"{NODE}/lib/node_modules/npm": node.parent.parent / "lib/node_modules/npm",
            PYTHON: peers.DEVELOPER_PYTHON.directory,
            ".local/bin/uv": peers.DEVELOPER_WHEELS.path("bin/uv"),
            ".local/bin/a2a-host": Path(BINARY),
            **{f"sdk/go/{name}": peers.GO.path(f"go/{name}") for name in ("VERSION", "bin", "go.env", "pkg", "src")},
            "downloads/wheels": peers.DEVELOPER_WHEELS.path("wheels"),
            "downloads/node_modules": peers.MOCHA.path("node_modules"),
            "agents/claude/node_modules": peers.CLAUDE.path("node_modules"),
            "agents/codex/node_modules": peers.CODEX.path("node_modules"),
        }
        for name, source in trees.items():
            link_tree(source, home / name)
        (home / NODE / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")
        (home / ".rustup/update-hashes").mkdir()
        (home / "agents/bin").mkdir()
        for name in ("claude", "codex"):
            (home / "agents/bin" / name).symlink_to(f"../{name}/node_modules/.bin/{name}")

        for pattern in ("index/*/config.json", "index/*/.cache/it/oa/itoa", "cache/*/itoa-*.crate"):
            for file in (cargo_home / "registry").glob(pattern):
                copy = home / ".cargo" / file.relative_to(cargo_home)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        shutil.copytree(peers.GO.path("build-cache"), home / ".cache/go-build")
        shutil.copytree("/usr/share/maven-repo", home / ".m2/repository", ignore=list_dangling_links)
        write_files(
            home, CREDENTIALS | {".rustup/settings.toml": f'version = "12"\ndefault_toolchain = "{sysroot.name}"\n'}
        )

        (home / ".local/share/a2a-host").mkdir(mode=0o700)
        COMPILE_CACHE.mkdir(exist_ok=True)
        if self.user_id is None:
            (home / ".local/share/a2a-host/cache").symlink_to(COMPILE_CACHE)
        else:
            # Other tests may be writing temporary files in the cache.
            temporary_files = shutil.ignore_patterns(".*")
            shutil.copytree(COMPILE_CACHE, home / ".local/share/a2a-host/cache", ignore=temporary_files)
        self.change_owner(home)

    def change_owner(self, directory: Path) -> None:
        """A file with several links is also the original toolchain's, so it keeps its owner."""
        if self.user_id is not None:
            selection = ["(", "-type", "d", "-o", "-links", "1", ")"]
            chown = ["-exec", "chown", "--no-dereference", f"{self.user_id}:{self.user_id}", "{}", "+"]
            subprocess.run(["find", directory, *selection, *chown], check=True)

    def start(self, script: str, directory: Path, *, stderr: int = subprocess.STDOUT) -> subprocess.Popen[str]:
        prefix = () if self.has_user_namespaces else WITHOUT_USER_NAMESPACES
        return subprocess.Popen(
            [*prefix, "sh", "-ec", script],
            cwd=directory,
            env=self.environment,
            user=self.user_id,
            group=self.user_id,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def run(self, script: str, directory: Path) -> str:
        """Returns stdout and stderr."""
        process = self.start(script, directory)
        output, _ = process.communicate(timeout=4 * TIMEOUT_SECONDS)
        assert process.returncode == 0, output
        return output

    @contextmanager
    def serve(self, directory: Path) -> Iterator[None]:
        """Serves the directory's agent.toml."""
        log_file = self.home / "host.log"
        with log_file.open("w") as log:
            host = self.start("exec a2a-host serve --config agent.toml --port 0", directory, stderr=log.fileno())
        try:
            assert host.stdout
            assert host.stdout.readline().startswith("Listening on ")
            yield
        finally:
            host.terminate()
            host.communicate(timeout=TIMEOUT_SECONDS)
            print(log_file.read_text())
