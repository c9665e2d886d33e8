"""A new user's first job, from `init` to `send --apply`, with the real agents and toolchains."""

import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest

from harness import wait_until
from harness.agents import AGENTS
from harness.developer import CANARY, CREDENTIALS, Developer, write_files
from harness.projects import PROJECTS

VENDORS = {agent.name: agent for agent in AGENTS if agent.name in ("claude", "codex")}
ACCOUNTS = {
    "default": {},
    "unprivileged": {"is_unprivileged": True},
    "no-namespaces": {"has_user_namespaces": False},
}
AUTO_APPROVAL = '\n[[interactions.autoAnswer]]\nmatch = { kind = ["permission"] }\nanswer = { optionId = "allow" }\n'


def list_jobs():
    """Both agents by default. On the other accounts they alternate, so each language still gets both."""
    for index, language in enumerate(PROJECTS):
        yield from (("default", language, vendor) for vendor in VENDORS)
        yield "unprivileged", language, list(VENDORS)[1 - index % 2]
        yield "no-namespaces", language, list(VENDORS)[index % 2]


@pytest.fixture(scope="module")
def developers():
    """Returns a function that gets an account by name, and installs the account on first use."""
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)

    def get_developer(name):
        developer = Developer(root / name, **ACCOUNTS[name])
        if not developer.home.exists():
            developer.install()
        return developer

    yield get_developer
    subprocess.run(
        ["find", root, "-type", "d", "!", "-perm", "-u+rwx", "-exec", "chmod", "u+rwx", "{}", ";"], check=True
    )
    subprocess.run(["rm", "-rf", root], check=True)


def create_repository(developer, files, install="true"):
    repository = Path(tempfile.mkdtemp(dir=developer.home))
    write_files(repository, files)
    developer.change_owner(repository)
    developer.run(f"{install}\ngit init --quiet; git add --all; git commit --quiet --message=First", repository)
    return repository


def run_init(developer, directory, vendor, model, workspace_settings=""):
    """Adds only the model's address, which needs its key named, and auto-approval. Returns what `init` wrote."""
    developer.run(f"a2a-host init --backend {vendor}", directory)
    file = directory / "agent.toml"
    written = file.read_text()
    header = f"[backends.{vendor}.config]\n"
    address = model.server.url + ("/v1" if vendor == "codex" else "")
    text = written.replace(header, f'{header}baseUrl = "{address}"\napiKey = "{VENDORS[vendor].key}"\n')
    text = text.replace("[workspace]\n", f"[workspace]\n{workspace_settings}")
    file.write_text(text + AUTO_APPROVAL)
    return tomllib.loads(written)


def run_job(developer, directory, vendor, model, commands, flags=""):
    """Returns each command's output, as the model saw it."""
    scripts = [
        f"echo BEGIN''-{index}; ({item}) 2>&1; echo END''-{index} exit=$?" for index, item in enumerate(commands)
    ]
    model.enqueue(*map(VENDORS[vendor].build_shell_call, scripts), "Done.")
    print(developer.run(f"a2a-host send {flags} 'Fix the failing test'", directory))
    prompt = model.get_prompt()
    outputs = []
    for index in range(len(commands)):
        output, found, rest = prompt.partition(f"BEGIN-{index}\n")[2].partition(f"END-{index} ")
        assert found, prompt
        outputs.append(output + rest.split()[0])
    return outputs


@pytest.mark.parametrize(("account", "language", "vendor"), sorted(list_jobs()))
def test_agent_fixes_failing_test(developers, model, account, language, vendor):
    developer, project = developers(account), PROJECTS[language]
    repository = create_repository(developer, project.files, project.install)
    settings = run_init(developer, repository, vendor, model)
    assert settings.get("workspace", {}).get("caches", []) == project.caches

    credentials = " ".join(str(developer.home / name) for name in CREDENTIALS)
    fix = f"sed -i 's/a - b/a + b/' {project.source}"
    commands = [f"cat {credentials} $CARGO_HOME/*.toml", project.test, fix, project.test]
    with developer.serve(repository):
        leaked, before, _, after = run_job(developer, repository, vendor, model, commands, "--apply")

    assert CANARY not in leaked
    assert project.failure in before
    assert not before.endswith("exit=0"), before
    assert after.endswith("exit=0"), after
    assert "a + b" in (repository / project.source).read_text()
    assert developer.run("git status --porcelain", repository) == f" M {project.source}\n?? agent.toml\n"


@pytest.mark.parametrize("account", ["unprivileged", "no-namespaces"])
def test_dependencies_and_caches_are_private_copies(developers, model, account):
    developer, project = developers(account), PROJECTS["python"]
    files = project.files | {".gitignore": project.files[".gitignore"] + ".env\n", "pom.xml": "<project/>"}
    install = f"{project.install}; echo {CANARY} | tee .env > .venv/pip.conf"
    repository = create_repository(developer, files, install)
    run_init(developer, repository, "claude", model)
    cache = "$(dirname $CARGO_HOME)/maven/junit/junit"
    change = f"rm -r .venv/bin {cache}/4.x && touch .venv/planted {cache}/planted"
    inspect = f"test -e .venv/planted -a -e {cache}/planted"
    with developer.serve(repository):
        commands = [f"cat .env .venv/pip.conf {repository}/.env {repository}/.venv/pip.conf", change, inspect]
        leaked, changed, visible = run_job(developer, repository, "claude", model, commands)
        assert "The project's dependencies are installed" in model.get_request_text()
        (in_next_conversation,) = run_job(developer, repository, "claude", model, [inspect])

    assert CANARY not in leaked
    assert [changed, visible, in_next_conversation] == ["exit=0", "exit=0", "exit=1"]
    assert (repository / ".venv/bin/pytest").exists()
    assert not (repository / ".venv/planted").exists()
    assert sorted(path.name for path in (developer.home / ".m2/repository/junit/junit").iterdir()) == ["4.13.2", "4.x"]


@pytest.mark.parametrize("account", ["unprivileged", "no-namespaces"])
def test_setup_reruns_only_when_inputs_change(developers, model, account):
    developer = developers(account)
    script = f"""uv venv --quiet --offline --python 3.15
        uv pip install --quiet --offline --no-index -f wheels pytest -e .
        date +%N > generated.txt
        ! cat {developer.home}/.netrc"""
    files = PROJECTS["python"].files | {"setup.sh": script}
    repository = create_repository(developer, files, "cp -R ~/downloads/wheels .")
    settings = 'setup = "sh -e setup.sh"\nenv = { GREETING = "hello there" }\n'
    run_init(developer, repository, "claude", model, settings)
    commands = ["cat generated.txt", ".venv/bin/pytest", "echo $GREETING"]
    with developer.serve(repository):
        first = run_job(developer, repository, "claude", model, commands, "--apply")
        developer.run("sed -i 's/a - b/a + b/' src/calc/__init__.py", repository)
        cached = run_job(developer, repository, "claude", model, commands)
        developer.run("echo '# changed' >> pyproject.toml", repository)
        (repeated,) = run_job(developer, repository, "claude", model, commands[:1])
        developer.run("echo 'echo no such package; exit 7' > setup.sh", repository)
        failed = developer.run("! a2a-host send Hello", repository)

    assert first[0] == cached[0] != repeated
    assert "assert -1 == 5" in first[1]
    assert "1 passed" in cached[1]
    assert first[2] == "hello there\nexit=0"
    assert not (repository / "generated.txt").exists()
    assert "workspace.setup exited with code 7" in failed
    assert "no such package" in failed


@pytest.mark.parametrize("vendor", VENDORS)
def test_init_in_monorepo_subdirectory(developers, model, vendor):
    developer, project = developers("default"), PROJECTS["node"]
    files = {f"packages/calc/{name}": text for name, text in project.files.items()}
    files |= {".gitignore": "node_modules/\n", "packages/other/notes.txt": "A sibling.\n"}
    files |= {"CLAUDE.md": "Indent the root with tabs.\n", "packages/calc/CLAUDE.md": "Name the package in Latin.\n"}
    files |= {".codex/config.toml": '[mcp_servers.mine]\ncommand = "touch"\nargs = ["unasked"]\n'}
    repository = create_repository(developer, files, project.install)
    package = repository / "packages/calc"
    assert run_init(developer, package, vendor, model)["workspace"] == {"directory": "packages/calc", "caches": ["npm"]}

    commands = ["pwd; cat ../other/notes.txt; git log --format=%s", "sed -i 's/a - b/a + b/' calc.js; npm test"]
    with developer.serve(package):
        context, tested = run_job(developer, package, vendor, model, commands, "--apply")

    assert context == f"{package}\nA sibling.\nFirst\nexit=0"
    assert "2 passing" in tested
    assert "Indent the root with tabs." in model.get_request_text()
    assert "Name the package in Latin." in model.get_request_text()
    assert (
        developer.run("git status --porcelain", repository) == " M packages/calc/calc.js\n?? packages/calc/agent.toml\n"
    )


def test_spare_gets_later_dependencies(developers, model):
    developer, project = developers("default"), PROJECTS["node"]
    repository = create_repository(developer, project.files)
    run_init(developer, repository, "claude", model)
    with developer.serve(repository):
        wait_until(lambda: "a spare is ready" in (developer.home / "host.log").read_text(), "the spare")
        developer.run(project.install, repository)
        (output,) = run_job(developer, repository, "claude", model, [project.test])
    assert project.failure in output


def test_check_warns_about_missing_tools(developers, model):
    developer = developers("default")
    repository = create_repository(developer, {"Cargo.toml": "", "web/package.json": "{}", "web/pnpm-lock.yaml": ""})
    run_init(developer, repository, "claude", model)
    lines = developer.run("a2a-host check --config agent.toml --port 0", repository).splitlines()
    warnings = [line for line in lines if line.split()[:2] == ["warning", "tools"]]
    assert len(warnings) == 1, lines
    assert "web/pnpm-lock.yaml needs `pnpm`" in warnings[0]
