"""Ordinary projects, each with one failing test: `add` subtracts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Project:
    files: dict[str, str]
    #: The command that installs the dependencies after a clone.
    install: str
    #: Needs no network, given the developer's caches.
    test: str
    #: The file with `a - b`.
    source: str
    #: A substring of the failing test's output.
    failure: str
    caches: list[str]


PYTHON_FILES = {
    ".gitignore": ".venv/\n*.egg-info/\n__pycache__/\n",
    "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
    "src/calc/__init__.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>calc</groupId><artifactId>calc</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target>
  </properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
</project>
"""

#: Publishes one module in a directory, and downloads it into the module cache.
GO_INSTALL = """
mkdir -p ~/downloads/go/example.test/five/@v /tmp/$$/example.test/five@v1.0.0
cd /tmp/$$
echo 'module example.test/five' | tee ~/downloads/go/example.test/five/@v/v1.0.0.mod > example.test/five@v1.0.0/go.mod
printf 'package five\\nconst Value = 5\\n' > example.test/five@v1.0.0/five.go
python3 -c 'import sys, zipfile, pathlib
with zipfile.ZipFile(sys.argv[1], "w") as archive:
    for file in pathlib.Path().rglob("*.*o*"): archive.write(file)' ~/downloads/go/example.test/five/@v/v1.0.0.zip
cd -
rm -r /tmp/$$
GOPROXY=file://$HOME/downloads/go GOSUMDB=off go mod tidy
"""

PROJECTS = {
    "rust": Project(
        files={
            ".gitignore": "/target\n",
            "Cargo.toml": '[package]\nname = "calc"\nedition = "2024"\n\n[dependencies]\nitoa = "1"\n',
            "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n"
            '#[test]\nfn adds() { assert_eq!(itoa::Buffer::new().format(add(2, 3)), "5") }\n',
        },
        install="cargo generate-lockfile --offline",
        test="cargo test --offline --lib",
        source="src/lib.rs",
        failure="test adds ... FAILED",
        caches=["cargo"],
    ),
    "node": Project(
        files={
            ".gitignore": "node_modules/\n",
            "package.json": '{"scripts": {"test": "mocha"}, "devDependencies": {"mocha": "*"}}\n',
            "calc.js": "exports.add = (a, b) => a - b;\n",
            "test/calc.js": 'const assert = require("assert");\n'
            'it("adds", () => assert.equal(require("../calc").add(2, 3), 5));\n'
            'it("runs under nvm", () => assert.match(process.execPath, /\\.nvm/));\n',
        },
        install="cp -R ~/downloads/node_modules .",
        test="npm test",
        source="calc.js",
        failure="1 failing",
        caches=["npm"],
    ),
    "python": Project(
        files=PYTHON_FILES,
        install="uv venv --offline --python 3.15; uv pip install --offline -f ~/downloads/wheels pytest -e .",
        test=".venv/bin/pytest",
        source="src/calc/__init__.py",
        failure="assert -1 == 5",
        caches=["pip"],
    ),
    "java": Project(
        files={
            ".gitignore": "target/\n",
            "pom.xml": POM,
            "src/main/java/Calc.java": "class Calc { static int add(int a, int b) { return a - b; } }\n",
            "src/test/java/CalcTest.java": "public class CalcTest {\n"
            "  @org.junit.Test public void adds() { org.junit.Assert.assertEquals(5, Calc.add(2, 3)); }\n}\n",
        },
        install="true",
        test="mvn --offline --batch-mode --quiet test",
        source="src/main/java/Calc.java",
        failure="expected:<5> but was:<-1>",
        caches=["maven"],
    ),
    "go": Project(
        files={
            "go.mod": "module calc\n\ngo 1.26\n\nrequire example.test/five v1.0.0\n",
            "calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
            "calc_test.go": 'package calc\n\nimport (\n\t"testing"\n\n\t"example.test/five"\n)\n\n'
            "func TestAdd(t *testing.T) {\n\tif Add(2, 3) != five.Value {\n\t\tt.Fail()\n\t}\n}\n",
        },
        install=GO_INSTALL,
        test="GOPROXY=off go test -vet=off",
        source="calc.go",
        failure="--- FAIL: TestAdd",
        caches=["go"],
    ),
    "c": Project(
        files={
            ".gitignore": "/calc\n",
            "Makefile": ".PHONY: test\ntest:\n\t$(CC) -o calc calc.c\n\t./calc\n",
            "calc.c": "#include <assert.h>\nint add(int a, int b) { return a - b; }\n"
            "int main(void) { assert(add(2, 3) == 5); }\n",
        },
        install="true",
        test="make test",
        source="calc.c",
        failure="Assertion `add(2, 3) == 5' failed",
        caches=[],
    ),
}
